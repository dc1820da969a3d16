"""Element types, by their TensorFlow names."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kreg.core.errors import Unsupported

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class DType:
    name: str
    itemsize: int
    storage: str  # the OpenCL C type in memory
    compute: str  # the OpenCL C type in registers
    roundoff: float = 0.0  # half the spacing of floats at 1; 0 for exact types
    smallest_normal: float = 0.0
    largest: float = 0.0

    @property
    def is_float(self) -> bool:
        return self.roundoff > 0


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float32", 4, "float", "float", 2.0**-24, 2.0**-126, 3.4028234663852886e38),
        DType("float16", 2, "half", "float", 2.0**-11, 2.0**-14, 65504.0),
        DType("bfloat16", 2, "ushort", "float", 2.0**-8, 2.0**-126, 3.3895313892515355e38),
        DType("bool", 1, "uchar", "int"),
        DType("int8", 1, "char", "int"),
        DType("uint8", 1, "uchar", "int"),
        DType("int16", 2, "short", "int"),
        DType("uint16", 2, "ushort", "int"),
        DType("int32", 4, "int", "int"),
        DType("uint32", 4, "uint", "uint"),
        DType("int64", 8, "long", "long"),
    )
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)
NARROW_FLOATS = ("float16", "bfloat16")
# Names that a registry's `dtypes` list may use for several types at once.
DTYPE_GROUPS = {"float": FLOATS, "any": (*FLOATS, "int32", "int64", "int8", "uint8", "bool")}
# The type in which each --precision stores float tensors.
PRECISIONS = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
PRECISIONS |= {"mixed": "float16", "half": "float16", "int8": "float32"}
# What a kernel may compute in, most precise first. The precisions of the same names allow the last two.
ARITHMETICS = ("float", "mixed", "half")
MIXED_TERMS = 32  # the most terms that mixed arithmetic adds in half before it carries them into float32


def dtype_named(name: str) -> DType:
    if name not in DTYPES:
        raise Unsupported(f"tensors of type {name} are not supported; the types are {', '.join(DTYPES)}")
    return DTYPES[name]


def numpy_dtype(name: str) -> "np.dtype[Any]":
    import numpy as np

    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)
