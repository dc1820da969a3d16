"""A tensor read through strides, so that a kernel's loads do the work of the transposes and slices before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.codegen.ctext import may_exceed_one, strided_index
from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.size import Size, common_factor, same
from kreg.core.view import joined_axes, traced


@dataclass(frozen=True)
class Strided:
    """A stack of matrices. Element `index` lies at `start` plus the sum of index times `strides`."""

    start: int
    shape: Shape
    strides: Shape

    @staticmethod
    def dense(shape: Sequence[int]) -> "Strided":
        return Strided(0, tuple(shape), Tensor(tuple(shape)).strides)

    @staticmethod
    def of(tensor: Tensor, view: Any, name: str) -> "Strided":
        """`view` is the attribute `name`: (start, shape, strides), or nothing for the tensor as it is."""
        if view == ():
            return Strided.dense(tensor.shape)
        match view:
            case (start, tuple(shape), tuple(strides)) if len(shape) == len(strides) and all(
                isinstance(number, int | Size) and number >= 0 for number in (start, *shape, *strides)
            ):
                last = start + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
                if last >= tensor.size and all(shape):
                    raise KregError(f"{name} reaches element {last} of a tensor that has {tensor.size}")
                return Strided(start, shape, strides)
        raise KregError(f"{name} must be (start, shape, strides), in whole numbers that are not negative, not {view}")

    @property
    def attribute(self) -> tuple[int, Shape, Shape]:
        return self.start, self.shape, self.strides

    @property
    def matrices(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def pitch(self) -> int:
        """From one row to the next."""
        return self.strides[-2] if may_exceed_one(self.shape[-2]) else 0

    @property
    def step(self) -> int:
        """From one column to the next."""
        return self.strides[-1] if may_exceed_one(self.shape[-1]) else 1

    @property
    def run(self) -> int:
        """The widest aligned vector, up to 16, that a row can be read in."""
        outer = (step for extent, step in zip(self.shape[:-1], self.strides, strict=False) if may_exceed_one(extent))
        return common_factor(16, self.start, self.shape[-1], *outer) if same(self.step, 1) else 1

    @property
    def order(self) -> list[int]:
        """The axes, slowest first."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, Tensor(self.shape).strides, strict=True)
        return not self.start and all(
            same(stride, dense) or extent == 1 or stride == dense for extent, stride, dense in axes
        )

    def through(self, layout: "Strided") -> "Strided | None":
        """This view of a tensor, as a view of another, where the first is the `layout` of the second.

        The leading axes may be cut into more. None if a row or a column would have uneven steps.
        """
        axes = list(zip(self.shape, self.strides, strict=True))
        found = traced(self.start, axes, joined_axes(layout.shape, layout.strides))
        if not found or any(len(pieces) > 1 for pieces in found[1][-2:]):
            return None
        shape, strides = zip(*(axis for pieces in found[1] for axis in pieces), strict=True)
        return Strided(layout.start + found[0], shape, strides)

    def permuted(self, order: Sequence[int]) -> "Strided":
        return Strided(self.start, tuple(self.shape[a] for a in order), tuple(self.strides[a] for a in order))

    def broadcast(self, shape: Shape, name: str) -> "Strided":
        added = len(shape) - len(self.shape)
        own = list(zip((1,) * added + self.shape, (0,) * added + self.strides, strict=True))
        if added < 0 or any(extent not in (wanted, 1) for (extent, _), wanted in zip(own, shape, strict=True)):
            raise KregError(f"{name} has the shape {self.shape}, which does not broadcast to {shape}")
        strides = (0 if same(n, 1) or n != wanted else step for (n, step), wanted in zip(own, shape, strict=True))
        return Strided(self.start, shape, tuple(strides))

    def of_array(self, array: Array) -> Array:
        flat = np.ascontiguousarray(array).reshape(-1)[self.start :]
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat, self.shape, strides, writeable=False)

    def first(self, matrix: str) -> str:
        """A C expression for where a matrix of the stack starts."""
        return f"{self.start} + {strided_index(matrix, self.shape[:-2], self.strides[:-2])}"
