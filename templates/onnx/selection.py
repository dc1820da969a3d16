"""ONNX's ops that choose elements by their values. The host reads each length that depends on the data."""

import math

import numpy as np

from kreg.core.dtypes import FLOATS
from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value

from .axes import axis_of, sliced

_MOST_SORT_KEYS = 64


def _reversed_order(g: Builder, x: Value) -> Value:
    """Its own inverse."""
    return g.Neg(x) if x.dtype in FLOATS else g.Invert(x)


def _sortable(x: Value) -> Value:
    return x if x.dtype in (*FLOATS, "int32") else x.astype("int64")


def top(g: Builder, x: Value, count: Value | None = None, *, axis: int, k: int = 0, largest: int = 1) -> list[Value]:
    axis = axis_of(axis, x.rank)
    rows = _sortable(x).moveaxis(axis, -1)
    values, indices = g.TopKV2(
        rows if largest else _reversed_order(g, rows), count.array.item() if count else k, index_type="int64"
    )
    values = values if largest else _reversed_order(g, values)
    return [values.moveaxis(-1, axis).astype(x.dtype), indices.moveaxis(-1, axis)]


def found(g: Builder, x: Value) -> Value:
    """The flat positions of the elements that are not zero, and no more."""
    positions, count = g.NonZeroPositions(x if x.dtype in (*FLOATS, "bool") else g.NotEqual(x, 0))
    return sliced(g, positions, [range(int(count.array))])


def coordinates(g: Builder, positions: Value, shape: tuple[int, ...]) -> Value:
    """A row of int64 coordinates for each flat position."""
    strides = [max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    column = positions.astype("int64").reshape((positions.size, 1))
    return g.FloorMod(g.FloorDiv(column, strides), np.maximum(shape, 1)) if len(shape) != 1 else column


def non_zero(g: Builder, x: Value) -> Value:
    return coordinates(g, found(g, x), x.shape or (1,)).transpose((1, 0))


def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis_of(axis, x.rank))
    return g.GatherV2(x, found(g, sliced(g, condition, [range(min(condition.size, x.shape[axis]))])), axis)


def _ascending(g: Builder, keys: Value) -> Value:
    """The positions that sort a vector, with equal keys left in order."""
    return g.TopKV2(_reversed_order(g, keys), keys.size, index_type="int64")[1]


def _inverse(g: Builder, order: Value) -> Value:
    counting = g.constant(np.arange(order.size), "int64")
    return g.ScatterRows(counting, order, counting)


def unique(g: Builder, x: Value, *, sorted: int, axis: int | None = None) -> list[Value]:
    """Sorts the slices by one column after another, from the last, and finds where neighbours differ."""
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis_of(axis, x.rank))
    count, moved = x.shape[axis], _sortable(x).moveaxis(axis, 0)
    rows = moved.reshape((count, math.prod(moved.shape[1:])))
    if not count:
        return [x, *[g.constant([], "int64")] * 3]
    if rows.shape[1] > _MOST_SORT_KEYS:
        raise Unsupported(f"its slices have {rows.shape[1]} elements, and the limit is {_MOST_SORT_KEYS}")
    order = g.constant(np.arange(count), "int64")
    for column in reversed(range(rows.shape[1])):
        order = g.GatherV2(order, _ascending(g, g.GatherV2(g.GatherV2(rows, column, 1), order, 0)), 0)
    ranked = g.GatherV2(rows, order, 0)
    differs = g.Any(g.NotEqual(ranked, g.GatherV2(ranked, np.maximum(np.arange(count) - 1, 0), 0)), [1])
    is_first = g.LogicalOr(differs, np.arange(count) == 0)
    firsts = g.GatherV2(order, found(g, is_first), 0)
    groups = g.GatherV2(g.Cumsum(is_first.astype("int64"), 0) - 1, _inverse(g, order), 0)
    if not sorted:
        appearance = _ascending(g, firsts)
        firsts, groups = g.GatherV2(firsts, appearance, 0), g.GatherV2(_inverse(g, appearance), groups, 0)
    counts = g.ScatterRows(g.constant(np.zeros(firsts.size), "int64"), groups, np.ones(count), reduction="add")
    return [g.GatherV2(x, firsts, axis), firsts, groups, counts]


def suppress(g: Builder, boxes: Value, scores: Value, *settings: Value | None, center_point_box: int) -> Value:
    limit, overlap, least = (each if each and each.size else None for each in [*settings, None, None, None][:3])
    if center_point_box:
        centres, sizes = (sliced(g, boxes, [*map(range, boxes.shape[:2]), range(at, at + 2)]) for at in (0, 2))
        boxes = g.ConcatV2([centres - sizes * 0.5, centres + sizes * 0.5], 2)
    most = min(max(limit.array.item(), 0), scores.shape[-1]) if limit else 0
    chosen, _ = g.SuppressBoxes(boxes, scores, overlap or 0.0, *([least] if least else []), limit=most)
    slots = found(g, g.GreaterEqual(chosen, 0))
    indices = g.GatherV2(chosen.reshape([chosen.size]), slots, 0).astype("int64").reshape((slots.size, 1))
    return g.ConcatV2([coordinates(g, g.FloorDiv(slots, max(most, 1)), chosen.shape[:2]), indices], 1)
