"""A tensor of a graph under construction. Its transposes are put off until an op needs them.

A mapping transposes freely into and out of the layout that an op wants. Data moves only when an op needs an
order that the stored tensor does not have, so the transposes between neighbouring layers cancel.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Quant, Shape, Tensor
from kreg.core.size import is_multiple, is_open, same, whole
from kreg.graph.graph import Layer, grouped_inputs
from kreg.graph.sized import holds_sizes

if TYPE_CHECKING:
    from kreg.graph.builder import Builder

T = TypeVar("T")


def any_open(values: Iterable[Any]) -> bool:
    """Whether any of the Values, or of the lists of them, has an open size in its shape or its contents."""
    return any(
        any_open(x) if isinstance(x, list) else isinstance(x, Value) and (is_open(x.shape) or x.holds_sizes)
        for x in values
    )


class NeedsHost(Unsupported):
    """No kernel can do this, but the host can, once it has the operation's inputs."""


@dataclass(frozen=True)
class Producer:
    inputs: "list[Value]"
    attrs: dict[str, Any]


@dataclass(frozen=True)
class Value:
    """The stored tensor `name`, transposed by `perm`."""

    builder: "Builder"
    name: str
    perm: Shape
    __array_priority__ = 100  # so that NumPy leaves `array * value` to the methods below

    @property
    def tensor(self) -> Tensor:
        return self.builder.graph.tensors[self.name]

    @property
    def shape(self) -> Shape:
        shape = self.tensor.shape
        return tuple(shape[axis] for axis in self.perm)

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def rank(self) -> int:
        return len(self.perm)

    @property
    def const(self) -> bool:
        return self.tensor.const

    @property
    def quant(self) -> Quant | None:
        """Its axis counts in this value's own order."""
        quant = self.tensor.quant
        return replace(quant, axis=self.perm.index(quant.axis)) if quant and quant.axis is not None else quant

    @property
    def array(self) -> Array:
        """Its values. In a model, asking for those of a computed tensor ends the schedule there."""
        return self.builder.array_of(self.name).transpose(self.perm)

    @property
    def holds_sizes(self) -> bool:
        """Whether it is a constant with open sizes among its values."""
        return holds_sizes(self.builder.graph.constants.get(self.name))

    @property
    def stored(self) -> "Value":
        """As it lies in memory. Its axis perm[i] is this value's axis i."""
        return replace(self, perm=tuple(range(self.rank)))

    @property
    def layer(self) -> Layer | None:
        """What computes the stored tensor, or computed it from constants."""
        return self.builder.producers.get(self.name) or self.builder.graph.folded.get(self.name)

    @property
    def op(self) -> str | None:
        return self.layer.problem.op if self.layer else None

    @property
    def attrs(self) -> dict[str, Any]:
        return self.layer.problem.attrs if self.layer else {}

    @property
    def inputs(self) -> dict[str, Any]:
        """Its op's inputs, by kernel name."""
        if not self.layer:
            return {}
        values = {key: self.builder.value(name) for key, name in self.layer.inputs.items()}
        return grouped_inputs(self.builder.registry.op_of(self.layer.problem), values)

    def made_by(self, op: str) -> Producer | None:
        """How the stored tensor is computed, if it is by that op."""
        if not self.layer or self.op != op:
            return None
        return Producer([self.builder.value(name) for name in self.layer.inputs.values()], self.attrs)

    def in_stored_order(self, per_axis: Sequence[T]) -> list[T]:
        return [per_axis[self.perm.index(axis)] for axis in range(self.rank)]

    def transpose(self, order: Sequence[int]) -> "Value":
        if sorted(order) != list(range(self.rank)):
            raise KregError(f"the order {list(order)} does not name each of {self.rank} axes once")
        return replace(self, perm=tuple(self.perm[axis] for axis in order))

    def moveaxis(self, source: int, target: int) -> "Value":
        order = list(range(self.rank))
        order.insert(target % self.rank, order.pop(source))
        return self.transpose(order)

    def reshape(self, shape: Iterable[int]) -> "Value":
        """Keeps the stored order wherever strides can express the new shape."""
        shape, g = tuple(map(whole, shape)), self.builder
        if shape.count(-1) == 1 and (known := -math.prod(shape)):
            shape = tuple(self.size // known if extent == -1 else extent for extent in shape)
        if math.prod(shape) != self.size or any(extent < 0 for extent in shape):
            raise KregError(f"the shape {self.shape} cannot become {shape}")
        if same(shape, self.shape):
            return self
        if self.const or self.tensor.is_empty:
            return g.constant(self.array.reshape(shape), self.dtype, self.quant, f"{self.name}/reshaped")
        if self.perm == self.stored.perm:
            return g.basic("reshape", self, shape)
        if (ranks := self._stored_ranks(shape)) is None:
            return self._merged(shape)
        wide = iter(sorted(ranks, key=ranks.__getitem__))
        order = [axis if extent == 1 else next(wide) for axis, extent in enumerate(shape)]
        return g.basic("reshape", self.stored, [shape[axis] for axis in order]).transpose(np.argsort(order).tolist())

    def _stored_ranks(self, shape: Shape) -> dict[int, tuple[int, int]] | None:
        """For each axis of a new shape that is longer than 1, its rank in memory. None if a copy is needed."""
        stored = sorted(self.perm[axis] for axis in range(self.rank) if self.shape[axis] != 1)
        old = [(stored.index(at), n) for at, n in zip(self.perm, self.shape, strict=True) if at in stored]
        ranks, first, last, left = {}, 0, 0, 1
        for axis, extent in enumerate(shape):
            if extent == 1:
                continue
            if left == 1:
                first, left = last, _ = old.pop(0)
            while not is_multiple(left, extent):
                if not old or old[0][0] != last + 1:
                    return None
                last, left = last + 1, left * old.pop(0)[1]
            ranks[axis], left = (first, axis), left // extent
        return ranks

    def _merged(self, shape: Shape) -> "Value":
        """A reshape that needs a copy. If it only merges axes, the copy leaves each about where it was stored."""
        axes, groups = list(range(self.rank)), []
        for extent in shape:
            group: list[int] = []
            while axes and (not group or math.prod(self.shape[axis] for axis in group) < extent):
                group.append(axes.pop(0))
            groups.append(group)
        merged = tuple(math.prod(self.shape[axis] for axis in group) for group in groups)
        if axes or merged != shape or not all(groups):
            return self.builder.basic("reshape", self, shape)
        order = sorted(range(len(shape)), key=lambda index: max(self.perm[axis] for axis in groups[index]))
        moved = self.transpose([axis for index in order for axis in groups[index]])
        reshaped = self.builder.basic("reshape", moved, [shape[index] for index in order])
        return reshaped.transpose(np.argsort(order).tolist())

    def astype(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        if self.holds_sizes:
            return self.builder.constant(self.array, dtype)
        if self.const:
            with np.errstate(all="ignore"):
                return self.builder.constant(self.array.astype(numpy_dtype(dtype)), dtype)
        if dtype not in DTYPES:
            raise (NeedsHost if dtype == "float64" else Unsupported)(f"tensors of type {dtype} are not supported")
        return self.builder.cast(self, dtype)

    def __add__(self, other: Any) -> "Value":
        return self.builder.basic("add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.builder.basic("subtract", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.builder.basic("multiply", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.builder.basic("divide", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.array, dtype)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.dtype} {self.shape}>"
