"""A tensor that lies inside another one's buffer, so that no copy is needed between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kreg.core.dtypes import numpy_dtype
from kreg.core.expr import cdiv
from kreg.core.size import same

if TYPE_CHECKING:
    from kreg.core.case import Array

Axis = tuple[int, int]  # an extent and a stride


def joined_axes(shape: Sequence[int], strides: Sequence[int]) -> list[Axis]:
    """With neighbours that walk as one made one."""
    joined: list[Axis] = []
    for extent, stride in zip(shape, strides, strict=True):
        if extent != 1:
            continues = joined and same(joined[-1][1], extent * stride)
            joined.append((joined.pop()[0] * extent if continues else extent, stride))
    return joined


def traced(start: int, axes: Sequence[Axis], layout: Sequence[Axis]) -> tuple[int, list[list[Axis]]] | None:
    """Restates a walk over a tensor's elements as one over the memory in which `layout` puts them.

    Gives the first offset, and the pieces that each axis is cut into. None if the steps would be uneven.
    """
    units = [math.prod(extent for extent, _ in layout[axis + 1 :]) for axis in range(len(layout))]
    digits = [start // unit % extent for unit, (extent, _) in zip(units, layout, strict=True)]
    first, result = sum(digit * stride for digit, (_, stride) in zip(digits, layout, strict=True)), []
    for left, step in axes:
        pieces = [] if left > 1 and step else [(left, 0)]
        while left > 1 and step:
            axis = next(axis for axis, unit in enumerate(units) if unit <= step)
            (extent, stride), jump = layout[axis], step // units[axis]
            taken = min(left, cdiv(extent, jump))
            digits[axis] += (taken - 1) * jump
            # No sum of steps may carry from one of the layout's axes into the next.
            if step % units[axis] or taken == 1 or left % taken or digits[axis] >= extent:
                return None
            pieces.insert(0, (taken, jump * stride))
            left, step = left // taken, step * taken
        result.append(pieces)
    return first, result


@dataclass(frozen=True)
class View:
    """In row-major order, the tensor's elements are those that `shape` and `strides` reach from `start`.

    The buffer has `size` elements of `dtype`. That is the tensor's own type, or float32 for a 16-bit one.
    """

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int
    dtype: str

    @staticmethod
    def of(start: int, shape: Sequence[int], strides: Sequence[int], size: int, dtype: str) -> "View":
        """Views of the same elements in the same order are then equal."""
        extents, steps = zip(*joined_axes(shape, strides) or [(1, 1)], strict=True)
        return View(start, extents, steps, size, dtype)

    @staticmethod
    def whole(size: int, dtype: str) -> "View":
        return View(0, (size,), (1,), size, dtype)

    @property
    def axes(self) -> list[Axis]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def run(self) -> int:
        """How many elements lie together."""
        return self.shape[-1] if self.strides[-1] == 1 else 1

    @property
    def alignment(self) -> int:
        """What every run's start is a multiple of; 0 if there is one run, at the buffer's start."""
        return math.gcd(self.start, *self.strides[: -1 if self.strides[-1] == 1 else None])

    def within(self, outer: "View") -> "View | None":
        """The same elements, where this view's buffer is itself a view."""
        if not (found := traced(self.start, self.axes, outer.axes)):
            return None
        shape, strides = zip(*(axis for pieces in found[1] for axis in pieces), strict=True)
        return View.of(outer.start + found[0], shape, strides, outer.size, outer.dtype)

    def strides_as(self, shape: Sequence[int]) -> tuple[int, ...] | None:
        """A stride for each axis of a shape of the tensor, if one will do. An axis of one element gets 0."""
        dense = [(extent, math.prod(shape[axis + 1 :])) for axis, extent in enumerate(shape)]
        found = traced(0, dense, self.axes)
        return tuple(pieces[0][1] for pieces in found[1]) if found and max(map(len, found[1])) == 1 else None

    def select(self, buffer: "Array") -> "Array":
        """The tensor's elements, in the same memory."""
        import numpy as np

        strides = [stride * buffer.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(
            buffer.view(f"u{buffer.itemsize}")[self.start :], self.shape, strides
        ).view(buffer.dtype)

    def embedded(self, array: "Array") -> "Array":
        """A buffer that holds the array. The rest is all ones, which for floats is NaN."""
        import numpy as np

        dtype = numpy_dtype(self.dtype)
        buffer = np.full(self.size * dtype.itemsize, 0xFF, np.uint8).view(dtype)
        self.select(buffer)[...] = array.reshape(self.shape)
        return buffer
