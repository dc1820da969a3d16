"""TensorFlow's ops that choose elements by their values, or by rows of coordinates."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import Unsupported
from kreg.core.window import window
from kreg.graph.builder import Builder, Value

from ..onnx import recurrent, selection
from ..onnx.axes import padded, sliced
from ..onnx.scatters import flat_rows, scattered
from ..onnx.windows import largest_positions


def where(g: Builder, x: Value) -> Value:
    return selection.coordinates(g, selection.found(g, x), x.shape)


def unique(g: Builder, x: Value, *, out_idx: str) -> list[Value]:
    values, _, *numbers = selection.unique(g, x, sorted=0)
    return [values, *(each.astype(out_idx) for each in numbers)]


def gather_nd(g: Builder, x: Value, indices: Value) -> Value:
    depth = indices.shape[-1]
    table = x.reshape((math.prod(x.shape[:depth]), *x.shape[depth:]))
    return g.GatherV2(table, flat_rows(g, indices, x.shape[:depth]), 0)


def scatter(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    depth, subtracts = indices.shape[-1], reduction == "sub"
    rows = flat_rows(g, indices, x.shape[:depth])
    return scattered(g, x, depth, rows, g.Neg(updates) if subtracts else updates, "add" if subtracts else reduction)


def scatter_into_zeros(g: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    return scatter(g, g.constant(np.zeros(shape.array), updates.dtype), indices, updates, reduction="add")


def segments(g: Builder, x: Value, ids: Value, count: Value, *, reduction: str) -> Value:
    """A segment that no row falls in keeps the value that the reduction starts from."""
    limits = (ml_dtypes.iinfo if "int" in x.dtype else ml_dtypes.finfo)(numpy_dtype(x.dtype))
    start = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    return g.ScatterRows(
        g.filled((count.array.item(), *x.shape[ids.rank :]), start, x.dtype), ids, x, reduction=reduction
    )


def reverse_sequence(g: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    return recurrent.reverse_sequence(g, x, lengths, batch_axis=batch_dim % x.rank, time_axis=seq_dim % x.rank)


def pool_with_positions(
    g: Builder,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool,
    Targmax: str,
) -> list[Value]:
    axes = [window(x.shape[axis], ksize[axis], strides[axis], 1, padding) for axis in (1, 2)]
    firsts = np.arange(x.shape[0]).reshape(-1, 1, 1, 1) * math.prod(x.shape[1:]) * include_batch_in_index
    places = largest_positions(g, x, axes) * x.shape[3] + (firsts + np.arange(x.shape[3]))
    return [g.MaxPool(x, ksize=ksize, strides=strides, padding=padding), places.astype(Targmax)]


def suppress(
    g: Builder, boxes: Value, scores: Value, limit: Value, *thresholds: Value, pad_to_max_output_size: bool = False
) -> list[Value]:
    """The chosen boxes' numbers, their scores if there is a sigma among the thresholds, and their count."""
    if thresholds[2:] and thresholds[2].array.item():
        raise Unsupported("soft suppression is not supported")
    rows = boxes.reshape((1, scores.size, 4)), scores.reshape((1, 1, scores.size))
    most = limit.array.item() if pad_to_max_output_size else min(limit.array.item(), scores.size)
    chosen, count = g.SuppressBoxes(*rows, *(each.astype("float32") for each in thresholds[:2]), limit=most)
    chosen = chosen.reshape([most])
    chosen = chosen if pad_to_max_output_size else sliced(g, chosen, [range(count.array.item())])
    return [g.Maximum(chosen, 0), *[g.GatherV2(scores, chosen, 0)] * len(thresholds[2:]), count.reshape(())]


def best_of_classes(g: Builder, boxes: Value, scores: Value, chosen: Value, total: int) -> list[Value]:
    """Each image's `total` best of what SuppressBoxes chose: boxes, scores and classes, then zeros; and the count."""
    images, classes, each = chosen.shape
    numbers = chosen.reshape((images, classes * each))
    found = g.GatherV2(scores, chosen, 2, batch_dims=2).reshape(numbers.shape)
    best, slots = g.TopKV2(g.SelectV2(g.Less(numbers, 0), -np.inf, found), min(total, classes * each))
    numbers = g.GatherV2(numbers, slots, 1, batch_dims=1)
    valid = g.GreaterEqual(numbers, 0)
    kinds = g.FloorDiv(slots, max(each, 1)).astype(scores.dtype)
    parts = [g.GatherV2(boxes, numbers, 1, batch_dims=1), g.SelectV2(valid, best, 0), g.SelectV2(valid, kinds, 0)]
    parts = [padded(g, x, [(0, 0), (0, total - x.shape[1]), (0, 0)][: x.rank]) for x in parts]
    return [*parts, g.Sum(valid.astype("int32"), [1])]


def suppress_by_class(
    g: Builder, boxes: Value, scores: Value, *settings: Value, pad_per_class: bool, clip_boxes: bool
) -> list[Value]:
    if boxes.shape[2] != 1:
        raise Unsupported("a box for each class is not supported")
    each, total = (setting.array.item() for setting in settings[:2])
    boxes, scores = boxes.reshape((*boxes.shape[:2], 4)), g.dense(scores.moveaxis(2, 1))
    chosen, _ = g.SuppressBoxes(boxes, scores, *settings[2:], limit=min(each, scores.shape[2]))
    boxes = g.Minimum(g.Maximum(boxes, 0), 1) if clip_boxes else boxes
    return best_of_classes(g, boxes, scores, chosen, min(total, each * scores.shape[1]) if pad_per_class else total)
