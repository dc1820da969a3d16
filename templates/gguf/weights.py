"""A GGUF file's tensors as the weights of products and look-ups. Block types stay as they are stored."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.gguf_file import GgufFile, StoredTensor
from kreg.frameworks.inputs import Slot
from kreg.graph.builder import Builder, Value

from ..blocks.formats import GGUF_FORMATS

FLOAT_KINDS = ("F32", "F16", "BF16")
_KINDS = (*FLOAT_KINDS, *(own.name for own in GGUF_FORMATS))
_TRIAL_ROWS = (1, 32)  # as in decoding, and in a prompt


@dataclass(frozen=True, eq=False)
class Matrix:
    """It has a row for each output. `parts` are stacked on first use."""

    name: str
    parts: tuple[StoredTensor, ...]
    bias: Array | None = None

    @property
    def kind(self) -> str:
        return self.parts[0].kind

    @property
    def rows(self) -> int:
        return sum(part.shape[0] for part in self.parts)

    @staticmethod
    def stacked(matrices: Sequence["Matrix"]) -> list["Matrix"]:
        """Neighbours that are stored alike become one, whose product is a single launch."""
        result = []
        for _, alike in itertools.groupby(matrices, lambda matrix: (matrix.kind, matrix.bias is None)):
            first, *_ = group = list(alike)
            biases = [matrix.bias for matrix in group if matrix.bias is not None]
            parts = tuple(part for matrix in group for part in matrix.parts)
            result.append(Matrix(first.name, parts, np.concatenate(biases) if biases else None))
        return result

    @cached_property
    def _array(self) -> Array:
        arrays = [part.array for part in self.parts]
        dtype = np.dtype(np.float32 if self.kind in FLOAT_KINDS else np.uint8)
        return arrays[0].astype(dtype, copy=False) if len(arrays) == 1 else np.concatenate(arrays, dtype=dtype)

    def _value(self, g: Builder) -> Value:
        name = f"{self.name}.weight"
        return g.value(name) if name in g.graph.constants else g.constant(self._array, name=name)

    def apply(self, g: Builder, rows: Value) -> Value:
        w, is_float = self._value(g), self.kind in FLOAT_KINDS
        y = g.MatMul(rows, w, transpose_b=True) if is_float else g.BlockMatMul(rows, w, format=self.kind)
        return y if self.bias is None else y + g.constant(self.bias, name=f"{self.name}.bias")

    def look_up(self, g: Builder, indices: Value) -> Value:
        w = self._value(g)
        return g.Lookup(w, indices) if self.kind in FLOAT_KINDS else g.BlockLookup(w, indices, format=self.kind)


class TensorSource:
    """Hands out a file's tensors, each checked against the shape that the settings give it."""

    def __init__(self, file: GgufFile) -> None:
        self.left = dict(file.tensors)

    def _take(self, name: str, shape: Sequence[int | None], kinds: Sequence[str]) -> StoredTensor:
        if name not in self.left:
            raise KregError(f"lacks the tensor {name}")
        tensor = self.left.pop(name)
        if tensor.kind not in kinds:
            cause = f"kreg takes {', '.join(kinds)} there; quantise the model to one of those"
            raise Unsupported(f"its tensor {name} is of the type {tensor.kind}, and {cause}")
        sizes = zip(shape, tensor.shape, strict=False)
        if len(shape) != len(tensor.shape) or not all(found and wanted in (None, found) for wanted, found in sizes):
            implied = ["any" if size is None else size for size in shape]
            raise KregError(f"its tensor {name} has the shape {list(tensor.shape)}, and its settings imply {implied}")
        return tensor

    def vector(self, name: str, size: int) -> Array:
        return self._take(name, [size], FLOAT_KINDS).array.astype(np.float32)

    def matrix(self, name: str, rows: int | None, columns: int) -> Matrix:
        """With its bias, if it has one."""
        tensor = self._take(f"{name}.weight", [rows, columns], _KINDS)
        return Matrix(
            name, (tensor,), self.vector(bias, rows) if rows and (bias := f"{name}.bias") in self.left else None
        )

    def require_all_used(self) -> None:
        if self.left:
            raise Unsupported(f"its tensor {next(iter(self.left))} is not handled")


def trials(file: GgufFile) -> tuple[dict[str, Slot], list[str], Callable[[Builder, str, Value], Value]]:
    """Inputs for the first matrix of each shape and type, notes, and a function that applies an input's matrix."""
    matrices: dict[tuple, Matrix] = {}
    for name, tensor in file.tensors.items():
        if len(tensor.shape) > 1 and tensor.kind in _KINDS and tensor.array.size:
            first = replace(tensor, shape=tensor.shape[-2:], array=tensor.array[(0,) * (len(tensor.shape) - 2)])
            matrices.setdefault((first.kind, first.shape), Matrix(name.removesuffix(".weight"), (first,)))
    slots, owners = dict[str, Slot](), dict[str, Matrix]()
    for (_, (rows, columns)), matrix in matrices.items():
        own = [Slot(f"{matrix.name}/{count}_rows", (count, columns)) for count in _TRIAL_ROWS]
        if matrix.name == "token_embd":
            own.append(Slot("token_ids", _TRIAL_ROWS, "int32", span=(0, rows - 1)))
        slots |= {slot.name: slot for slot in own}
        owners |= dict.fromkeys((slot.name for slot in own), matrix)
    if not slots:
        raise Unsupported(f"has no matrix of a type that kreg takes: {', '.join(_KINDS)}")
    others = sorted({tensor.kind for tensor in file.tensors.values() if len(tensor.shape) > 1} - set(_KINDS))
    notes = ["one matrix of each shape and type is tried on made-up inputs"]
    notes += [f"tensors of the types {', '.join(others)} are left out"] * bool(others)

    def apply(g: Builder, key: str, x: Value) -> Value:
        return owners[key].apply(g, x) if slots[key].is_float else owners[key].look_up(g, x)

    return slots, notes, apply
