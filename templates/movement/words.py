"""Shifts, and reading an element's bits as another type."""

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES, dtype_named, numpy_dtype
from kreg.core.errors import Unsupported
from kreg.core.problem import Problem, Shape, Tensor
from kreg.core.sample import Picker, Sample

from .axes import pick_shape


def left_shift(a: Array, b: Array) -> Array:
    return a << np.clip(b, 0, 8 * a.itemsize - 1)


def right_shift(a: Array, b: Array) -> Array:
    return a >> np.clip(b, 0, 8 * a.itemsize - 1)


def bitcast_shape(x: Tensor, type: str) -> Shape:
    if dtype_named(type).itemsize != x.itemsize:
        raise Unsupported(f"{x.dtype} and {type} must have the same width")
    return x.shape


def bitcast(x: Array, type: str, problem: Problem) -> Array:
    return x.astype(numpy_dtype(problem.inputs["x"].dtype)).view(numpy_dtype(type))


def bitcast_samples(pick: Picker) -> Sample:
    width = DTYPES[pick.dtype].itemsize
    types = [name for name, each in DTYPES.items() if each.itemsize == width and "int" in name]
    return Sample({"x": pick_shape(pick)}, {"type": pick.choice("type", types)})
