"""The type that a kernel computes in. docs/arithmetic.md shows how a template uses it."""

from dataclasses import dataclass
from typing import Any

from kreg.codegen.ctext import lane
from kreg.core.device import Device
from kreg.core.dtypes import MIXED_TERMS
from kreg.core.problem import Problem


@dataclass(frozen=True)
class Arithmetic:
    ctype: str = "float"  # of products, and of the sums that they go into
    mixed: bool = False  # those sums must be carried into float ones
    carry: int = MIXED_TERMS  # after at most this many terms
    converts: bool = True  # False on NVIDIA, whose compiler has half's operators and none of its functions

    @staticmethod
    def of(problem: Problem, device: Device) -> "Arithmetic":
        """The fastest that the problem allows and the device has."""
        if problem.arithmetic == "float" or not (device.half or device.sm >= 53):  # NVIDIA does not list its half
            return Arithmetic()
        return Arithmetic("half", problem.arithmetic == "mixed", converts=device.half)

    @property
    def half(self) -> bool:
        return self.ctype == "half"

    @property
    def pragma(self) -> str:
        return "#pragma OPENCL EXTENSION cl_khr_fp16 : enable" if self.half else ""

    def load(self, tensor: Any, index: object, width: int = 1, aligned: bool = False) -> str:
        """As the accessor's `load`, but of this type."""
        if self.half and tensor.dtype == "float16":
            return str(tensor.as_half.load(index, width, aligned))
        return self.narrow(tensor.load(index, width, aligned), width)

    def narrow(self, value: str, width: int = 1) -> str:
        """A float expression, as this type."""
        return self._converted(value, "half", width)

    def widen(self, value: str, width: int = 1) -> str:
        """An expression of this type, as float: what `store` takes."""
        return self._converted(value, "float", width)

    def _converted(self, value: str, ctype: str, width: int) -> str:
        if not self.half:
            return value
        if width == 1:
            return f"({ctype})({value})"
        if self.converts:
            return f"convert_{ctype}{width}({value})"
        source = "float" if ctype == "half" else "half"
        lanes = ", ".join(f"({ctype}){lane(f'{source}_lanes', index, width)}" for index in range(width))
        return f"({{ const {source}{width} {source}_lanes = {value}; ({ctype}{width})({lanes}); }})"
