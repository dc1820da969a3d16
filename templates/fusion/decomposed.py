"""Rewrites that put back together what frameworks spell as many ops."""

import math

from kreg.core.dtypes import FLOATS
from kreg.graph.builder import Builder, Value


def _axes(mean: Value, rank: int) -> tuple[int, ...]:
    axis = mean.attrs["axis"]
    return tuple(sorted({index % rank for index in (axis if isinstance(axis, tuple) else (axis,))}))


def layer_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value | None,
    mean_square: Value | None,
    residue: Value | None,
    epsilon: Value,
    gamma: Value | None,
    beta: Value | None,
) -> Value | None:
    axes = _axes(mean, x.rank)
    agree = all(_axes(other, x.rank) == axes for other in (variance, mean_square, residue) if other)
    if not (agree and axes and x.size) or epsilon.size != 1:
        return None
    y = g.LayerNorm(x, axes=axes, epsilon=float(epsilon.array.item()))
    y = g.Mul(y, gamma) if gamma else y
    return g.AddV2(y, beta) if beta else y


def rms_norm(g: Builder, x: Value, mean_square: Value, epsilon: Value) -> Value | None:
    axes = _axes(mean_square, x.rank)
    return (
        g.RMSNorm(x, axes=axes, epsilon=float(epsilon.array.item())) if axes and x.size and epsilon.size == 1 else None
    )


def norm_without_casts(g: Builder, result: Value, norm: Value, x: Value) -> Value | None:
    """The kernels compute in float32 whatever they read."""
    return g.call(str(norm.op), x, **norm.attrs) if x.dtype == result.dtype and x.dtype in FLOATS else None


def gelu(g: Builder, x: Value, approximate: Value | None) -> Value:
    return g.Gelu(x, approximate=approximate is not None)


def hard_swish(g: Builder, x: Value) -> Value:
    return g.HardSwish(x)


def merge_transposes(g: Builder, result: Value, inner: Value, x: Value) -> Value:
    return g.Transpose(x, [inner.attrs["perm"][axis] for axis in result.attrs["perm"]])


def transpose_as_reshape(g: Builder, result: Value, x: Value) -> Value | None:
    """Moving axes of length 1 moves no element."""
    order = [axis % x.rank for axis in result.attrs["perm"] if x.shape[axis] != 1]
    return g.Reshape(x, result.shape) if order == sorted(order) else None


def transpose_concat(g: Builder, result: Value, parts: list[Value]) -> Value | None:
    transposed = []
    for part in parts:
        while part.op == "Reshape":
            part = part.inputs["x"]
        transposed.append(part)
    if not all(part.op == "Transpose" and part.attrs == transposed[0].attrs and part.size for part in transposed):
        return None
    rows = math.prod(result.shape[: result.attrs["axis"] % result.rank])
    joined = g.TransposeConcat([part.inputs["x"] for part in transposed], perm=transposed[0].attrs["perm"], rows=rows)
    return g.Reshape(joined, result.shape)


def channel_shuffle(g: Builder, x: Value, split: Value, swapped: Value) -> Value | None:
    """`split` has the channel axis of x cut in two, and `swapped` exchanges the halves."""
    moved = [axis for axis, source in enumerate(swapped.attrs["perm"]) if source != axis]
    if len(moved) != 2 or moved[1] != moved[0] + 1 or not x.size:
        return None
    axis, groups = moved[0], split.shape[moved[0]]
    if split.shape[:axis] != x.shape[:axis] or x.shape[axis : axis + 1] != (groups * split.shape[axis + 1],):
        return None
    return g.ChannelShuffle(x, groups=groups, axis=axis)


def shuffle_into_concat(g: Builder, result: Value, joined: Value, parts: list[Value]) -> Value | None:
    """Shuffling equal parts, one group each, interleaves them."""
    axis = result.attrs["axis"] % result.rank
    if joined.attrs["axis"] % result.rank != axis or len(parts) != result.attrs["groups"]:
        return None
    if any(part.shape != parts[0].shape for part in parts):
        return None
    return g.Reshape(g.Pack(parts, axis=axis + 1), result.shape)


def shuffle_into_filter(g: Builder, result: Value, shuffled: Value, x: Value, w: Value) -> Value | None:
    """The filter's input channels are put in the order that x has them."""
    if shuffled.attrs["axis"] % 4 != 3 or w.shape[2] != x.shape[3]:
        return None
    return g.Conv2D(x, g.ChannelShuffle(w, groups=x.shape[3] // shuffled.attrs["groups"], axis=2), **result.attrs)
