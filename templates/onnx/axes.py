"""What the mappings share: axes, host values, and reading a tensor at fixed positions along one axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.expr import cdiv
from kreg.core.size import same, whole
from kreg.graph.builder import Builder, Value

from ..movement.axes import axis_of

Integers = Value | Sequence[int] | None


def ints(value: Integers) -> list[int]:
    """Many lists were attributes in early opsets, and are inputs now."""
    if value is None:
        return []
    return [whole(item) for item in (value.array.ravel() if isinstance(value, Value) else value)]


def axes_of(value: Integers, rank: int) -> list[int]:
    axes = [axis_of(axis, rank) for axis in ints(value)]
    if len(set(axes)) != len(axes):
        raise KregError(f"the axes {axes} name one twice")
    return axes


def along(axis: int, rank: int, extent: int = -1) -> tuple[int, ...]:
    """The shape in which a vector broadcasts along one axis."""
    return (extent, *[1] * (rank - axis - 1))


def from_start(g: Builder, indices: Value, extents: int | Array) -> Value:
    """ONNX counts negative indices from the end."""
    return g.SelectV2(g.Less(indices, 0), indices + extents, indices)


def reduced(g: Builder, op: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """A reduction in the stored layout."""
    stored = sorted(x.perm[axis] for axis in axes)
    left = [axis for axis in x.perm if keep or axis not in stored]
    return g.call(op, x.stored, stored, keep_dims=keep).transpose([sorted(left).index(axis) for axis in left])


class Interval(NamedTuple):
    """As `range`, but its ends may be open sizes."""

    start: int
    stop: int
    step: int = 1

    @staticmethod
    def within(extent: int, start: int, end: int, step: int) -> "Interval":
        """What a slice takes of an axis. Unlike Python, ONNX moves a start before the beginning onto the first."""
        low, high = (0, extent) if step > 0 else (-1, extent - 1)
        start, end = (max(at + extent, low) if at < 0 else min(at, high) for at in (start, end))
        return Interval(max(start, 0) if extent else start, end, step)


def sliced(g: Builder, x: Value, ranges: Sequence[range | Interval]) -> Value:
    """One range of positions for each axis."""
    counts = [max(cdiv(each.stop - each.start, each.step), 0) for each in ranges]
    ranges = [each if count else Interval(0, 0) for each, count in zip(ranges, counts, strict=True)]
    if same(counts, x.shape) and all(each.step > 0 or n == 1 for each, n in zip(ranges, counts, strict=True)):
        return x
    ranges, counts = x.in_stored_order(ranges), x.in_stored_order(counts)
    if all(each.step == 1 for each in ranges):
        return g.Slice(x.stored, [each.start for each in ranges], counts).transpose(x.perm)
    begin, end, strides = zip(*((each.start, each.stop, each.step) for each in ranges), strict=True)
    to_first = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
    return g.StridedSlice(x.stored, begin, end, strides, end_mask=to_first).transpose(x.perm)


def padded(g: Builder, x: Value, amounts: Sequence[Sequence[int]], value: Value | float | None = None) -> Value:
    """Negative amounts crop."""
    pads = x.in_stored_order([[max(amount, 0) for amount in pair] for pair in amounts])
    if np.any(pads):
        x = (g.Pad(x.stored, pads) if value is None else g.PadV2(x.stored, value, pads)).transpose(x.perm)
    return sliced(g, x, [Interval(max(-a, 0), n - max(-b, 0)) for n, (a, b) in zip(x.shape, amounts, strict=True)])


def taken(g: Builder, x: Value, axis: int, positions: Array) -> Value:
    """x at a vector of positions along one axis."""
    if np.array_equal(positions, np.arange(x.shape[axis])):
        return x
    return g.GatherV2(x.stored, positions, x.perm[axis]).transpose(x.perm)


def combined(g: Builder, op: str, x: Value, axis: int, positions: Array, weights: Array | None = None) -> Value:
    """For each row of `positions`, a reduction of x at those places along one axis, weighted first if asked."""
    at = x.perm[axis]
    met = g.GatherV2(x.stored, positions, at)
    if weights is not None:
        met = met * weights.reshape(weights.shape + (1,) * (x.rank - at - 1))
    return g.call(op, met, [at + 1]).transpose(x.perm)
