"""Cast."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES, dtype_named
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from .op import pick_shape


def shape(x: Tensor, DstT: str, Truncate: bool) -> dict[str, Any]:
    """`defined` is the range of inputs whose result TensorFlow defines; `mask` keeps a float32's untruncated bits."""
    source, target = DTYPES[x.dtype], dtype_named(DstT)
    defined, mask = (-math.inf, math.inf), None
    if source.is_float and not target.is_float and DstT != "bool":
        # These bounds are exact in every float type.
        limits = np.iinfo(DstT)
        defined = (float(limits.min), 0.875 * (limits.max + 1))
    if Truncate and source.is_float and target.roundoff > source.roundoff:
        mask = 2**32 - int(target.roundoff / DTYPES["float32"].roundoff)
    return {"y": Tensor(x.shape, DstT), "defined": defined, "mask": mask}


def reference(x: Array, y: Tensor, mask: int | None) -> Array:
    """Beyond what TensorFlow defines, a float saturates an integer, and NaN gives 0."""
    if mask:
        truncated = (x.astype(np.float32).view(np.uint32) & np.uint32(mask)).view(np.float32)
        return np.where(np.isnan(x), x, truncated)
    if DTYPES[y.dtype].is_float:
        return x.astype(np.float64)
    if x.dtype.kind != "f" or y.dtype == "bool":
        return x.astype(y.dtype)
    limits = np.iinfo(y.dtype)
    inside = np.where((x > limits.min) & (x < limits.max), x, 0).astype(y.dtype)
    return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, inside))


def samples(pick: Picker) -> Sample:
    target = pick.choice("DstT", ["float32", "int32", "float16", "bfloat16", "bool", "int64", "uint8", "int8"])
    return Sample({"x": pick_shape(pick)}, {"DstT": target, "Truncate": pick.choice("Truncate", [False, False, True])})


def from_row(rows: int, columns: int, batch: int, to: str = "float16") -> Sample:
    return Sample({"x": (batch * rows, columns)}, {"DstT": to})
