"""Iota: element i, counted through the whole tensor, is `start + i * step`."""

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import Size

from ..movement.axes import integers


def shape(shape: Shape, start: float, step: float, dtype: str) -> dict[str, Tensor]:
    kinds = (int, float, Size) if dtype in DTYPES and DTYPES[dtype].is_float else (int, Size)
    if not isinstance(start, kinds) or not isinstance(step, kinds):
        raise KregError(f"start and step must be numbers that {dtype} can hold, not {start!r} and {step!r}")
    return {"y": Tensor(integers(shape, "shape"), dtype)}


def reference(y: Tensor, start: float, step: float) -> Array:
    values = (start + step * np.arange(y.size, dtype=np.int64)).reshape(y.shape)
    return values.astype(np.float64 if DTYPES[y.dtype].is_float else y.dtype)


def magnitude(shape: Shape, start: float, step: float) -> Array:
    return reference(Tensor(shape), abs(start), abs(step))


def samples(pick: Picker) -> Sample:
    extents = (pick.size("rows", most=5), pick.size("last", most=300))[: pick.choice("rank", [2, 1, 0])]
    step = pick.choice("step", [1, 0, -3, 0.25 if DTYPES[pick.dtype].is_float else 2])
    return Sample({}, {"shape": extents, "start": pick.size("start") - 1, "step": step, "dtype": pick.dtype})
