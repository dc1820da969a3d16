"""The largest elements of each row, and the positions of those that are not zero."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import integer


def top_shape(x: Tensor, k: int, index_type: str) -> dict[str, Any]:
    k = integer(k, "k")
    if not x.rank or not 0 <= k <= x.shape[-1]:
        raise KregError(f"k is {k}, which the last axis of {x} does not have")
    if index_type not in ("int32", "int64"):
        raise KregError(f"index_type must be int32 or int64, not {index_type}")
    y = (*x.shape[:-1], k)
    return {"y": y, "indices": Tensor(y, index_type), "k": k, "rows": math.prod(y[:-1]), "length": x.shape[-1]}


def top(x: Array, k: int) -> dict[str, Array]:
    """NaN is the largest value, and of equal ones the first comes first."""
    indices = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :k]
    return {"y": np.take_along_axis(x, indices, -1), "indices": indices}


def top_samples(pick: Picker) -> Sample:
    length = pick.size("length", most=300, long=5000)
    rows = pick.size("rows", most=5)
    outer = pick.choice("rank", [(rows,), (), (2, rows)])
    k = min(pick.choice("k", [5, 1, 40, 2**30]), length)
    return Sample({"x": (*outer, length)}, {"k": k, "index_type": pick.choice("index_type", ["int32", "int64"])})


def non_zero_shape(x: Tensor) -> dict[str, Any]:
    return {"y": Tensor((x.size,), "int32"), "count": Tensor((), "int32")}


def non_zero(x: Array) -> dict[str, Array]:
    """Flat positions, in order."""
    found = np.flatnonzero(x)
    return {"y": np.pad(found, (0, x.size - found.size), constant_values=-1), "count": np.array(found.size)}
