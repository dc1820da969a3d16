"""ONNX's scatters. Each works out which rows of a reshaped tensor it updates."""

import math
from collections.abc import Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.window import window
from kreg.graph.builder import Builder, Value

from .axes import axis_of, from_start, ints
from .windows import Attribute, positions_of


def scattered(g: Builder, x: Value, leading: int, rows: Value, updates: Value, reduction: str = "none") -> Value:
    """`rows` count through the first `leading` axes of x."""
    inner = math.prod(x.shape[leading:])
    table, rows = x.reshape((math.prod(x.shape[:leading]), inner)), rows.reshape([rows.size])
    updates = updates.reshape((rows.size, inner))
    if reduction != "mean":
        replaced = "replace" if reduction == "none" else reduction
        return g.ScatterRows(table, rows, updates, reduction=replaced).reshape(x.shape)
    wide = "float32" if x.dtype in FLOATS else "int64"
    totals = g.ScatterRows(table.astype(wide), rows, updates.astype(wide), reduction="add")
    counts = g.ScatterRows(
        g.constant(np.ones((table.shape[0], 1)), wide), rows, np.ones((rows.size, 1)), reduction="add"
    )
    return (totals / counts if wide == "float32" else g.FloorDiv(totals, counts)).astype(x.dtype).reshape(x.shape)


def _inside(g: Builder, indices: Value, extents: int | Array) -> Value:
    """Constant indices outside their axes are an error. Computed ones are passed over."""
    inside = g.LogicalAnd(g.GreaterEqual(indices, 0), g.Less(indices, extents))
    if inside.const and not inside.array.all():
        raise KregError(f"an index is outside the extents {extents}")
    return inside


def flat_rows(g: Builder, indices: Value, shape: Sequence[int]) -> Value:
    """Each row of coordinates as one position in `shape`, or -1 outside it."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return g.SelectV2(g.All(_inside(g, indices, np.array(shape)), [-1]), g.Sum(indices * strides, [-1]), -1)


def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    extents = x.shape[: indices.shape[-1]]
    rows = flat_rows(g, from_start(g, indices, np.array(extents)), extents)
    return scattered(g, x, len(extents), rows, updates, reduction)


def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    axis = axis_of(axis, x.rank)
    strides, indices = [math.prod(x.shape[at + 1 :]) for at in range(x.rank)], from_start(g, indices, x.shape[axis])
    others = sum(grid * strides[at] for at, grid in enumerate(np.indices(indices.shape, sparse=True)) if at != axis)
    rows = g.SelectV2(_inside(g, indices, x.shape[axis]), indices * strides[axis] + others, -1)
    return scattered(g, x, x.rank, rows, updates, reduction)


def update_cache(
    g: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    axis, starts = axis_of(axis, cache.rank), starts or g.constant(np.zeros(cache.shape[0]), "int64")
    extent, places = cache.shape[axis], starts.reshape((-1, *[1] * axis)) + np.arange(update.shape[axis])
    places = g.FloorMod(places, extent) if mode == "circular" else places
    firsts = np.arange(math.prod(cache.shape[:axis])).reshape(*cache.shape[:axis], 1) * extent
    return scattered(g, cache, axis + 1, g.SelectV2(_inside(g, places, extent), places + firsts, -1), update)


def unpool(
    g: Builder,
    x: Value,
    indices: Value,
    sizes: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Attribute = None,
    pads: Attribute = None,
) -> Value:
    count = x.rank - 2
    walks = zip(x.shape[2:], strides or [1] * count, kernel_shape, strict=True)
    extents = [(n - 1) * step + taps - sum((pads or ())[at::count]) for at, (n, step, taps) in enumerate(walks)]
    zeros = g.constant(np.zeros(ints(sizes) or (*x.shape[:2], *extents)), x.dtype)
    return scattered(g, zeros, zeros.rank, indices, x)


def columns_to_image(
    g: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Attribute = None,
    pads: Attribute = None,
    dilations: Attribute = None,
) -> Value:
    extents, block = ints(image_shape), ints(block_shape)
    count, ones = len(extents), [1] * len(extents)
    rows, inside = np.zeros((), int), np.ones((), bool)  # by tap, and then by window
    for at, walk in enumerate(zip(extents, block, strides or ones, dilations or ones, strict=True)):
        places = positions_of(window(*walk, "EXPLICIT", (pads or [0] * 2 * count)[at::count])).T
        places = np.expand_dims(places, [other for other in range(2 * count) if other % count != at])
        rows, inside = rows * extents[at] + places, inside & (places >= 0) & (places < extents[at])
    planes = x.reshape((x.shape[0], x.shape[1] // math.prod(block), rows.size)).moveaxis(2, 0)
    zeros = g.constant(np.zeros((*extents, *planes.shape[1:])), x.dtype)
    y = scattered(g, zeros, count, g.constant(np.where(inside, rows, -1), "int32"), planes, "add")
    return y.transpose((count, count + 1, *range(count)))
