"""Loads and stores of a tensor that lies inside another one's buffer."""

import math

from kreg.codegen.accessors import Accessor, or_zero
from kreg.codegen.ctext import grouped, lane, strided_index, vector
from kreg.core.device import Device
from kreg.core.errors import BuildError
from kreg.core.problem import Tensor
from kreg.core.view import View


class ViewAccessor(Accessor):
    """Indices mean what they would in a buffer of the tensor's own, and values are rounded as they would be there."""

    view: View

    def __init__(
        self, name: str, tensor: Tensor, writable: bool, helpers: dict[str, str], device: Device, view: View
    ) -> None:
        super().__init__(name, tensor, writable, helpers, device)
        self.view = view

    @property
    def memory(self) -> Accessor:
        return Accessor(self.ptr, Tensor((self.view.size,), self.view.dtype), self.writable, self.helpers, self._device)

    @property
    def unviewed(self) -> Accessor:
        """The whole buffer, for a kernel that follows the view's strides itself."""
        return self._but(view=View.whole(self.view.size, self.view.dtype))

    @property
    def parameter(self) -> str:
        return self.memory.parameter

    def _position(self, index: str) -> str:
        view = self.view
        if view.run == view.shape[-1] and len(view.shape) == 2:  # rows with gaps between them take one division
            offset = f"{grouped(index)} + (int)((uint)({index}) / {view.run}) * {view.strides[0] - view.run}"
        else:
            offset = strided_index(index if len(view.shape) == 1 else f"(uint)({index})", view.shape, view.strides)
        return f"{view.start} + {offset}" if view.start else offset

    def _stays_in_run(self, width: int, aligned: bool) -> bool:
        return width == 1 or self.view.strides == (1,) or (aligned and self.view.run % width == 0)

    def _rounded(self, value: str, width: int) -> str:
        return value if self.view.dtype == self.tensor.dtype else self.from_bits(self.to_bits(value, width), width)

    def load(
        self, index: object, width: int = 1, aligned: bool = False, inside: str | None = None, axis: int = -1
    ) -> str:
        memory, ctype = self.memory, vector(self.ctype, width)
        if self._stays_in_run(width, aligned):
            together = aligned and self.view.alignment % width == 0
            return self._rounded(memory.load(self._position(_flat(index)), width, together, inside), width)
        lanes = ", ".join(memory.load(self._position(f"index + {at}")) for at in range(width))
        whole = f"if ({self._fits(width)}) return {memory.load(self._position('index'), width)};\n"
        body = whole * (self.view.run >= width) + f"return ({ctype})({lanes});"
        name = self.helper(ctype, f"load_{self.ptr}_x{width}", f"{self.parameter}, int index", body)
        return self._rounded(or_zero(inside, f"{name}({self.ptr}, {_flat(index)})", ctype), width)

    def store(
        self,
        index: object,
        value: str,
        width: int = 1,
        aligned: bool = False,
        column: object | None = None,
        axis: int = -1,
    ) -> str:
        memory, value = self.memory, self._rounded(self.finish(index, value, width, aligned, column), width)
        if self._stays_in_run(width, aligned) or (column is not None and self.view.run % self.tensor.shape[-1] == 0):
            together = aligned and math.gcd(self.view.alignment, self.view.run) % width == 0
            return memory.store(self._position(_flat(index)), value, width, together)
        lanes = ", ".join(
            memory.store(self._position(f"index + {at}"), lane("value", at, width)) for at in range(width)
        )
        whole = f"if ({self._fits(width)}) {memory.store(self._position('index'), 'value', width)};\nelse "
        parameters = f"{self.parameter}, int index, {vector(self.ctype, width)} value"
        name = self.helper(
            "void", f"store_{self.ptr}_x{width}", parameters, whole * (self.view.run >= width) + f"{lanes};"
        )
        return f"{name}({self.ptr}, {_flat(index)}, {value})"

    def _fits(self, width: int) -> str:
        return f"(uint)index % {self.view.run} <= {self.view.run - width}"


def _flat(index: object) -> str:
    if isinstance(index, tuple | list):
        raise BuildError("a template with VIEWS = True must use flat indices, and not coordinates")
    return str(index)
