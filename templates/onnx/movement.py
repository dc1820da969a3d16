"""ONNX's ops on shapes, and those that move elements. Each works in its input's stored layout where it can."""

import math
from collections.abc import Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.expr import cdiv
from kreg.core.size import broadcast_shapes, example, is_open, same
from kreg.frameworks.onnx_model import type_name
from kreg.graph.builder import Builder, Value

from .axes import Interval, along, axes_of, axis_of, from_start, ints, padded, sliced, taken
from .packed import blocks_behind

Attribute = Sequence[int] | None


def identity(g: Builder, x: Value) -> Value:
    return x


def shape_of(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.constant(x.shape[start:end], "int64")


def size_of(g: Builder, x: Value) -> Value:
    return g.constant(x.size, "int64")


def constant_of_shape(g: Builder, dims: Value, *, value: Array | None = None) -> Value:
    return g.filled(ints(dims), np.float32(0) if value is None else value.reshape(()))


def count(g: Builder, start: Value, limit: Value, delta: Value) -> Value:
    first, last, step = (x.array.item() for x in (start, limit, delta))
    steps = cdiv(last - first, step) if isinstance(step, int) else math.ceil((last - first) / step)
    return g.counted(max(steps, 0), first, step, start.dtype)


def eye_like(g: Builder, x: Value, *, k: int, dtype: int = 0) -> Value:
    rows, cols = x.shape
    return g.constant(np.eye(rows, cols, k), type_name(dtype) if dtype else x.dtype)


def reshape(g: Builder, x: Value, dims: Value | None = None, *, shape: Attribute = None, allowzero: int = 0) -> Value:
    return x.reshape([x.shape[axis] if not (n or allowzero) else n for axis, n in enumerate(ints(dims or shape))])


def flatten(g: Builder, x: Value, *, axis: int) -> Value:
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(g: Builder, x: Value, given: Value | None = None, *, axes: Attribute = None) -> Value:
    gone = axes_of(given or axes, x.rank) if given or axes else [axis for axis in range(x.rank) if x.shape[axis] == 1]
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in gone])


def unsqueeze(g: Builder, x: Value, given: Value | None = None, *, axes: Attribute = None) -> Value:
    rank, extents = x.rank + len(ints(given or axes)), iter(x.shape)
    new = axes_of(given or axes, rank)
    return x.reshape([1 if axis in new else next(extents) for axis in range(rank)])


def transpose(g: Builder, x: Value, *, perm: Attribute = None) -> Value:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


def concat(g: Builder, *inputs: Value, axis: int) -> Value:
    # An input of open length may be a cache, which must be extended as it lies.
    lead = max(inputs, key=lambda x: (not x.const, is_open(x.shape) and not x.layer, example(x.size)))
    if len(inputs) == 1:
        return lead
    parts = [x.transpose(np.argsort(lead.perm).tolist()) for x in inputs]
    return g.ConcatV2(parts, lead.perm[axis_of(axis, lead.rank)]).transpose(lead.perm)


def split(
    g: Builder, x: Value, sizes: Value | None = None, *, axis: int = 0, split: Attribute = None, outputs: int
) -> list[Value]:
    axis = axis_of(axis, x.rank)
    each = -(-x.shape[axis] // outputs)
    extents = ints(sizes or split) or [max(min(each, x.shape[axis] - each * index), 0) for index in range(outputs)]
    return [part.transpose(x.perm) for part in g.SplitV(x.stored, extents, x.perm[axis], num_split=len(extents))]


def slice_(
    g: Builder, x: Value, *given: Value | None, starts: Attribute = None, ends: Attribute = None, axes: Attribute = None
) -> Value:
    first, last, named, steps = map(ints, [*given, None, None][:4] if given else (starts, ends, axes, None))
    ranges = [Interval(0, extent) for extent in x.shape]
    entries = zip(axes_of(named or range(len(first)), x.rank), first, last, steps or [1] * len(first), strict=True)
    for axis, start, end, step in entries:
        if not step:
            raise KregError("a step is 0")
        ranges[axis] = Interval.within(x.shape[axis], start, end, step)
    return sliced(g, x, ranges)


def pad(
    g: Builder,
    x: Value,
    amounts: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
    pads: Attribute = None,
    value: float = 0,
) -> Value:
    flat, named = ints(amounts or pads), axes_of(axes or range(x.rank), x.rank)
    given = dict(zip(named, zip(flat[: len(named)], flat[len(named) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "constant":
        is_zero = not (fill.array.any() if fill and fill.const else fill or value)
        return padded(g, x, pairs, None if is_zero else fill.reshape(()) if fill else value)
    if mode not in ("reflect", "edge", "wrap"):
        raise Unsupported(f"the mode {mode} is not supported")
    x = padded(g, x, [(min(before, 0), min(after, 0)) for before, after in pairs])
    pairs = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if mode == "reflect" and all(max(pair) < extent for pair, extent in zip(pairs, x.shape, strict=True)):
        return g.MirrorPad(x.stored, x.in_stored_order(pairs), mode="REFLECT").transpose(x.perm)
    for axis, pair in enumerate(pairs):
        x = taken(g, x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))  # type: ignore[call-overload]
    return x


def expand(g: Builder, x: Value, dims: Value) -> Value:
    shape = broadcast_shapes(x.shape, tuple(ints(dims)))
    return x.reshape(shape) if same(math.prod(shape), x.size) else g.BroadcastTo(x, shape)


def tile(g: Builder, x: Value, repeats: Value) -> Value:
    return g.Tile(x.stored, x.in_stored_order(ints(repeats))).transpose(x.perm)


def gather(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(axis, x.rank)
    extent = x.shape[axis]
    if indices.const and ((indices.array < -extent) | (indices.array >= extent)).any():
        raise KregError(f"an index is outside an axis of {extent}")
    if axis == 0 and (blocks := blocks_behind(x)):
        return g.BlockLookup(blocks[0], indices, format=blocks[1], out_type=x.dtype)
    return g.GatherV2(x, from_start(g, indices, extent), axis)


def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_of(axis, x.rank)
    strides = [x.tensor.strides[stored] for stored in x.perm]
    grids = (g.counted(n, dtype=indices.dtype).reshape(along(each, x.rank)) for each, n in enumerate(indices.shape))
    others = sum(grid * strides[each] for each, grid in enumerate(grids) if each != axis)
    return g.GatherV2(x.stored.reshape([x.size]), from_start(g, indices, x.shape[axis]) * strides[axis] + others, 0)


def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + indices.shape[-1]
    extents = x.shape[batch_dims:end]
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    rows = g.Sum(from_start(g, indices, np.array(extents)) * strides, [-1])
    table = x.reshape((*x.shape[:batch_dims], math.prod(extents), *x.shape[end:]))
    return g.GatherV2(table, rows, batch_dims, batch_dims=batch_dims)


def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int, opset: int) -> Value:
    extent, indices = int(depth.array.item()), indices.astype("int64")
    off, on = (sliced(g, values, [range(at, at + 1)]).reshape(()) for at in (0, 1))
    return g.OneHot(from_start(g, indices, extent) if opset >= 11 else indices, on, off, extent, axis=axis)


def triangle(g: Builder, x: Value, k: Value | None = None, *, upper: int) -> Value:
    (rows, cols), offset = x.shape[-2:], k.array.item() if k else 0
    diagonal = g.counted(rows, offset).reshape((rows, 1))
    return g.SelectV2(g.call("GreaterEqual" if upper else "LessEqual", g.counted(cols), diagonal), x, 0)


def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, channels, h, w = x.shape
    if mode == "DCR" or channels == blocksize**2:
        return g.DepthToSpace(x.moveaxis(1, 3), block_size=blocksize).moveaxis(3, 1)
    blocks = x.reshape((n, -1, blocksize, blocksize, h, w)).transpose((0, 4, 2, 5, 3, 1))
    return g.dense(blocks).reshape((n, h * blocksize, w * blocksize, -1)).moveaxis(3, 1)


def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if mode == "DCR":
        return g.SpaceToDepth(x.moveaxis(1, 3), block_size=blocksize).moveaxis(3, 1)
    n, channels, h, w = x.shape
    blocks = x.reshape((n, channels, h // blocksize, blocksize, -1, blocksize)).transpose((0, 2, 4, 1, 3, 5))
    return g.dense(blocks).reshape((n, h // blocksize, w // blocksize, -1)).moveaxis(3, 1)
