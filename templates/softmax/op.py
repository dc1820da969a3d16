"""Softmax and LogSoftmax, over the last axis."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample


def shape(x: Tensor) -> dict[str, Any]:
    if not x.rank:
        raise KregError("the logits must have at least one axis")
    return {"y": x.shape, "rows": x.size // max(x.shape[-1], 1), "length": x.shape[-1]}


def _shifted(x: Array) -> Array:
    return x - x.max(axis=-1, keepdims=True, initial=-np.inf)


def softmax(x: Array) -> Array:
    powers = np.exp(_shifted(x))
    return powers / powers.sum(axis=-1, keepdims=True)


def log_softmax(x: Array) -> Array:
    shifted = _shifted(x)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax_magnitude(x: Array, y: Array) -> Array:
    """exp turns the rounding of x - max into a relative error of that size."""
    return np.where(y > 0, y * (1 - _shifted(x) / 8), 0)


def log_softmax_magnitude(y: Array) -> Array:
    """log turns the sum's relative error into an absolute one."""
    return np.abs(y) + 1


def samples(pick: Picker) -> Sample:
    length = pick.size("length", most=1100, long=pick.choice("long", [4096, 50_000]))
    rows = pick.size("rows", most=3 if length > 1100 else 70)
    outer = pick.choice("rank", [(rows,), (2, rows), (), (2, 1, rows)])
    return Sample({"x": (*outer, length)})


def from_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample({"x": (batch * rows, columns)})
