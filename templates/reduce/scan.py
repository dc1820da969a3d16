"""Cumsum and Cumprod."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from .op import pick_axes, resolve_axes


def shape(x: Tensor, axis: int) -> dict[str, Any]:
    if np.ndim(axis):
        raise KregError(f"the axis must be a scalar, not {axis}")
    (along,) = resolve_axes(x, axis)
    return {"y": x.shape, "along": along, "length": x.shape[along], "inner": math.prod(x.shape[along + 1 :])}


def _scan(function: np.ufunc, x: Array, along: int, exclusive: bool, reverse: bool) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    values = np.moveaxis(x, along, 0)[order]
    if exclusive:
        values = np.concatenate([np.full_like(values[:1], function.identity), values[:-1]])
    return np.moveaxis(function.accumulate(values, dtype=x.dtype)[order], 0, along)


def running_sum(x: Array, along: int, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.add, x, along, exclusive, reverse)


def running_product(x: Array, along: int, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.multiply, x, along, exclusive, reverse)


def _samples(pick: Picker, most: int, long: int) -> Sample:
    extents, (axis,) = pick_axes(pick, ["kr", "rk", "r", "krk"], most, long)
    flags = {name: pick.choice(name, [False, True]) for name in ("exclusive", "reverse")}
    return Sample({"x": extents}, {"axis": axis, **flags})


def sum_samples(pick: Picker) -> Sample:
    return _samples(pick, most=300, long=2000)


def product_samples(pick: Picker) -> Sample:
    return _samples(pick, most=18, long=0)
