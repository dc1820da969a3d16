"""Gradients of the ops that move or choose elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.problem import Shape
from kreg.graph.builder import Builder, Value
from kreg.passes.gradients import NoGradient
from kreg.registry import Op

from ..movement.axes import axis_of


def _added_at(g: Builder, like: Value, inner: int, rows: Value, values: Value) -> Value:
    """Zeros like `like`, seen as rows of `inner`, with each row of `values` added at its number."""
    table = g.Fill(g.constant(0, like.dtype), (like.size // max(inner, 1), inner))
    rows = rows.reshape([rows.size])
    return g.ScatterRows(table, rows, values.reshape((rows.size, inner)), reduction="add").reshape(like.shape)


def view(seed: Value, x: Value) -> Value:
    return seed.reshape(x.shape)


def broadcast(op: Op, seed: Value) -> dict[str, Value]:
    return dict.fromkeys(op.inputs, seed)


def by_tracing(g: Builder, op: Op, seed: Value, attrs: dict[str, Any], **names: Any) -> Value:
    """For any op that copies its one input: moving the elements' numbers shows where each result came from."""
    x = names[next(iter(op.inputs))]
    numbers = g.constant(np.arange(1, x.size + 1).reshape(x.shape), "int32")
    return _added_at(g, x, 1, g.call(op.name, numbers, **attrs) - 1, seed)


def transpose(seed: Value, perm: Shape) -> Value:
    return seed.transpose(np.argsort(np.mod(perm, max(len(perm), 1))).tolist())


def undone(g: Builder, op: Op, seed: Value, attrs: dict[str, Any]) -> Value:
    return g.call({"DepthToSpace": "SpaceToDepth", "SpaceToDepth": "DepthToSpace"}.get(op.name, op.name), seed, **attrs)


def pad(g: Builder, seed: Value, x: Value, paddings: Sequence[Shape], wanted: Sequence[str]) -> dict[str, Value]:
    gradients = {"x": g.Slice(seed, [before for before, _ in paddings], x.shape)}
    if "value" in wanted:
        margin = np.pad(np.zeros(x.shape, bool), paddings, constant_values=True)
        gradients["value"] = g.SelectV2(g.constant(margin), seed, 0)
    return gradients


def slice_(g: Builder, seed: Value, x: Value, begin: Shape) -> Value:
    return g.Pad(seed, [(at, n - at - taken) for at, n, taken in zip(begin, x.shape, seed.shape, strict=True)])


def strided_slice(g: Builder, seed: Value, x: Value, attrs: dict[str, Any]) -> Value:
    return g.StridedSliceGrad(seed, x.shape, **attrs)


def strided_slice_gradient(g: Builder, seed: Value, attrs: dict[str, Any]) -> Value:
    return g.StridedSlice(seed, **{name: value for name, value in attrs.items() if name != "shape"})


def concat(g: Builder, seed: Value, x: Sequence[Value], attrs: dict[str, Any]) -> list[Value]:
    axis = axis_of(attrs["axis"], seed.rank)
    return g.SplitV(seed, [part.shape[axis] for part in x], axis, num_split=len(x))


def split(g: Builder, seed: Sequence[Value], attrs: dict[str, Any]) -> Value:
    return g.ConcatV2(list(seed), attrs["axis"])


def pack(g: Builder, seed: Value, x: Sequence[Value], attrs: dict[str, Any]) -> list[Value]:
    return g.Unpack(seed, num=len(x), axis=attrs["axis"])


def unpack(g: Builder, seed: Sequence[Value], attrs: dict[str, Any]) -> Value:
    return g.Pack(list(seed), axis=attrs["axis"])


def gather(
    g: Builder, seed: Value, x: Value, indices: Value, batches: int, outer: int, extent: int, **op: Any
) -> Value:
    rows = indices.reshape((batches, 1, op["picks"]))
    if batches * outer > 1:
        firsts = g.constant(np.arange(batches * outer).reshape(batches, outer, 1) * extent, indices.dtype)
        rows = g.SelectV2(g.LogicalAnd(g.GreaterEqual(rows, 0), g.Less(rows, extent)), rows + firsts, -1)
    return _added_at(g, x, op["inner"], rows, seed)


def segment_sum(g: Builder, seed: Value, indices: Value) -> Value:
    return g.GatherV2(seed, indices, 0)


def scatter(g: Builder, seed: Value, indices: Value, updates: Value, reduction: str) -> dict[str, Value]:
    taken = g.GatherV2(seed, indices, 0)
    if reduction == "add":
        return {"x": seed, "updates": taken}
    if reduction != "replace":
        raise NoGradient(f'ScatterRows has no gradient with the reduction "{reduction}"')
    numbers = g.constant(np.arange(indices.size).reshape(indices.shape), "int32")
    last, ones = g.ScatterRows(g.constant(np.full(seed.shape[0], -1), "int32"), indices, numbers), [1] * (seed.rank - 1)
    won = g.Equal(g.GatherV2(last, indices, 0), numbers).reshape((*indices.shape, *ones))
    return {"x": g.SelectV2(g.Less(last, 0).reshape((last.size, *ones)), seed, 0), "updates": g.SelectV2(won, taken, 0)}


def top(g: Builder, seed: Value, x: Value, indices: Value) -> Value:
    firsts = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1) * x.shape[-1]
    return _added_at(g, x, 1, indices + g.constant(firsts, indices.dtype), seed)


def one_hot(g: Builder, seed: Value, indices: Value, attrs: dict[str, Any]) -> dict[str, Value]:
    hot = g.OneHot(indices, g.constant(True), g.constant(False), **attrs)
    return {"on": g.SelectV2(hot, seed, 0), "off": g.SelectV2(hot, 0, seed)}
