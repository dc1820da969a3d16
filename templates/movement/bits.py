"""C text for kernels that move elements without looking at them."""

from collections.abc import Iterable
from typing import Any

from kreg.codegen.ctext import vector
from kreg.core.size import same

_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


class Bits:
    """Loads and stores elements as unsigned integers, so that every type costs the same and no bit changes.

    With an epilogue, or `by_value`, they go through the tensors' own accessors instead. Vectors are aligned.
    """

    def __init__(self, output: Any, by_value: bool = False) -> None:
        self._raw = output.finisher is None and not by_value
        self._scalar = _UNSIGNED[output.itemsize] if self._raw else output.ctype
        self._itemsize = output.itemsize

    def lanes(self, nbytes: int) -> int:
        """How many elements make a vector of at most `nbytes`."""
        return max(1, min(16, nbytes // self._itemsize))

    def type(self, width: int = 1) -> str:
        return vector(self._scalar, width)

    def splat(self, value: object, width: int) -> str:
        return f"({self.type(width)})({value})" if width > 1 else str(value)

    def load(self, tensor: Any, index: object, width: int = 1) -> str:
        if not self._raw:
            return tensor.load(index, width, aligned=True)
        return f"*(__global const {self.type(width)} *)({tensor.ptr} + {index})"

    def store(self, tensor: Any, index: object, value: str, width: int = 1) -> str:
        if not self._raw:
            return tensor.store(index, value, width, aligned=True)
        return f"*(__global {self.type(width)} *)({tensor.ptr} + {index}) = {value}"


def affine(start: int, terms: Iterable[tuple[str, int]]) -> str:
    """`start` plus each name times its factor."""
    parts = [name if same(factor, 1) else f"{name} * {factor}" for name, factor in terms if not same(factor, 0)]
    return " + ".join([*parts, *([] if parts and same(start, 0) else [str(start)])]).replace("+ -", "- ")
