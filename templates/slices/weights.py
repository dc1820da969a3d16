"""The sizes and packed weights of a product on four-channel slices."""

from dataclasses import dataclass
from typing import Any

from kreg.core.expr import cdiv

from ..lib.arithmetic import Arithmetic


def arithmetic(plan: Any) -> Arithmetic:
    """NVIDIA's compiler takes some half without cl_khr_fp16, but fails on these kernels' half4."""
    return Arithmetic.of(plan.problem, plan.device) if plan.device.hardware.half else Arithmetic()


@dataclass(frozen=True)
class PackedWeights:
    """Stored as [block][tap][input slice][output slice of the block][4 input channels][4 output channels]."""

    source: Any  # the op's own weights: row `tap * depth + channel`, column `filter`
    source_strides: tuple[int, int]
    taps: int
    depth: int
    filters: int
    block: int  # output slices that one work-item computes
    real: Arithmetic
    buffer: Any
    in_image: bool

    @staticmethod
    def declare(
        plan: Any, source: Any, strides: tuple[int, int], shape: tuple[int, int, int], block: int, memory: str
    ) -> "PackedWeights":
        """`shape` is (taps, depth, filters), and `memory` is "image" or "buffer"."""
        taps, depth, filters = shape
        size = cdiv(filters, 4 * block) * taps * cdiv(depth, 4) * block * 16
        # OpenCL has no image of bfloat16.
        buffer = plan.packed("packed", size, "float16" if source.dtype == "float16" else "float32")
        return PackedWeights(source, strides, taps, depth, filters, block, arithmetic(plan), buffer, memory == "image")

    @property
    def slices(self) -> int:
        """Of the input."""
        return cdiv(self.depth, 4)

    @property
    def blocks(self) -> int:
        return cdiv(self.filters, 4 * self.block)

    @property
    def reader(self) -> Any:
        return self.operand(self.buffer.as_image if self.in_image else self.buffer.read_only)

    def operand(self, tensor: Any) -> Any:
        """The accessor whose loads have the type that the product is computed in."""
        return tensor.as_half if self.real.half else tensor
