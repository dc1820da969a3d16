"""ScatterRows: x, with updates[i] put into row indices[i], in order. Every format's scatters come down to it."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import one_type

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def shape(x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> dict[str, Any]:
    one_type(x, updates)
    if not x.rank or "int" not in indices.dtype or updates.shape != (*indices.shape, *x.shape[1:]):
        raise KregError(f"the updates ({updates}) must hold a row of {x} for each of the integer indices ({indices})")
    if reduction != "replace" and reduction not in _REDUCTIONS:
        raise KregError(f'reduction is "{reduction}"; it must be replace, {", ".join(_REDUCTIONS)}')
    return {"y": x.shape, "extent": x.shape[0], "inner": math.prod(x.shape[1:]), "rounds": reduction in ("add", "mul")}


def reference(x: Array, indices: Array, updates: Array, reduction: str) -> Array:
    """An index outside the rows is passed over."""
    y, inside = x.astype(np.result_type(x, updates)), (indices >= 0) & (indices < len(x))
    if reduction == "replace":
        rows, last = np.unique(indices[inside][::-1], return_index=True)
        y[rows] = updates[inside][::-1][last]
    else:
        _REDUCTIONS[reduction].at(y, indices[inside], updates[inside])
    return y


def magnitude(x: Array, indices: Array, updates: Array, y: Array, reduction: str) -> Array:
    if reduction == "add":
        return reference(np.abs(x), indices, np.abs(updates), reduction)
    return np.abs(y) * (reduction == "mul")


def samples(pick: Picker) -> Sample:
    reduction = pick.choice("reduction", ["replace", *_REDUCTIONS])
    # A product of more factors could leave float32's range on the way.
    count = 1 if reduction == "mul" else pick.size("count", most=70)
    indices = Tensor(pick.choice("indices", [(count,), (count, 1)]), pick.choice("index_type", ["int32", "int64"]))
    row = pick.choice("row", [(pick.size("inner", most=66),), (), (2, 8)])
    inputs: dict[str, Any] = {
        "x": (pick.size("rows", most=34), *row),
        "indices": indices,
        "updates": (*indices.shape, *row),
    }
    return Sample(inputs, {"reduction": reduction})
