"""What a kernel is asked to compute, without the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec

from kreg.core.digest import digest
from kreg.core.dtypes import dtype_named
from kreg.core.size import Size, names_in
from kreg.core.view import View

Shape = tuple[int, ...]
Config = Mapping[str, Any]


@dataclass(frozen=True)
class Quant:
    """real = scale * (stored - zero_point): one pair for the tensor, or one for each index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True)
class Tensor:
    """A dense, row-major tensor. A `const` one keeps its values between calls, so it can be packed once."""

    shape: Shape
    dtype: str = "float32"
    const: bool = False
    quant: Quant | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_empty(self) -> bool:
        """An open size does not count, though it may be 0 in some call."""
        return any(not isinstance(extent, Size) and not extent for extent in self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return dtype_named(self.dtype).itemsize

    @property
    def strides(self) -> Shape:
        """In elements."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.rank))

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) or "scalar"


@dataclass(frozen=True)
class Step:
    """One `expr` op of an epilogue.

    An operand is "$0" (the op's own result), "$n" (the result of step n, counted from 1) or the name of an
    extra input of the problem, which broadcasts to the output.
    """

    op: str
    operands: tuple[str, ...] = ("$0",)
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Problem:
    """Built by `Registry.problem`. Tensors go by their kernel names; a list `x` is spelled x0, x1, ..."""

    op: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    attrs: dict[str, Any]
    epilogue: tuple[Step, ...] = ()
    tf32: bool = False  # whether products may round their operands to 10 bits
    arithmetic: str = "float"  # the least precise of ARITHMETICS that a kernel may compute in
    views: dict[str, View] = field(default_factory=dict)  # of the tensors that have no buffer to themselves

    @cached_property
    def key(self) -> str:
        return digest(self)

    @cached_property
    def open_sizes(self) -> tuple[str, ...]:
        """The names of those that its shapes and attributes depend on."""
        return names_in(self)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.inputs | self.outputs

    @property
    def quantized(self) -> bool:
        return any(tensor.quant for tensor in self.tensors.values())

    @property
    def precision(self) -> str:
        if self.arithmetic != "float":
            return self.arithmetic
        dtypes = {tensor.dtype for tensor in self.tensors.values()}
        if "float16" in dtypes:
            return "fp16"
        return "bf16" if "bfloat16" in dtypes else "tf32" if self.tf32 else "fp32"

    @cached_property
    def label(self) -> str:
        """Readable and stable; the hash tells apart problems that differ in attributes or types."""
        shapes = [f"{name}={tensor}" for name, tensor in self.inputs.items()]
        fused = "".join(f"+{step.op}" for step in self.epilogue) + ",views" * bool(self.views)
        return f"{','.join(shapes[:3])}{fused}@{self.key[:6]}"

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_json(text: str) -> "Problem":
        raw = msgspec.json.decode(text, type=Problem)
        return replace(raw, attrs=freeze(raw.attrs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def freeze(value: Any) -> Any:
    """Gives an attribute value its canonical form: tuples for sequences, Python scalars for NumPy's."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(freeze(item) for item in value)
    if isinstance(value, Mapping):
        return {key: freeze(item) for key, item in value.items()}
    return value.decode() if isinstance(value, bytes) else value
