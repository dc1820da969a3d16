"""Shapes, samples and tables of elementwise ops, and the ops of three or more inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample


def pick_shape(pick: Picker) -> Shape:
    last = pick.size("last", most=1100, long=66_000)
    outer = [pick.size(f"axis{axis}", most=5) for axis in range(pick.choice("rank", [0, 1, 2, 3]))]
    return (*outer[: 1 if last > 1100 else None], last)


def unary_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample({"x": (batch * rows, columns)})


def binary_row(rows: int, columns: int, batch: int, same_rows: bool = False, same_columns: bool = False) -> Sample:
    """With `same_rows`, `b` is one row that broadcasts; with `same_columns`, one column."""
    b = (1 if same_rows else batch * rows, 1 if same_columns else columns)
    return Sample({"a": (batch * rows, columns), "b": b})


def _with_alpha(pick: Picker, *names: str) -> Sample:
    return Sample(dict.fromkeys(names, pick_shape(pick)), {"alpha": pick.choice("alpha", [0.2, 0.01, 1.5, -0.5])})


def leaky_samples(pick: Picker) -> Sample:
    return _with_alpha(pick, "x")


def leaky_grad_samples(pick: Picker) -> Sample:
    return _with_alpha(pick, "a", "b")


def _one_shape(tensors: Sequence[Tensor]) -> Shape:
    for tensor in tensors:
        if (tensor.shape, tensor.dtype) != (tensors[0].shape, tensors[0].dtype):
            found = " and ".join(f"{other.dtype} {other}" for other in (tensors[0], tensor))
            raise KregError(f"its inputs must have one shape and type, not {found}")
    return tensors[0].shape


def pair_shape(a: Tensor, b: Tensor) -> Shape:
    """For the ops that do not broadcast."""
    return _one_shape([a, b])


def pair_samples(pick: Picker) -> Sample:
    return Sample(dict.fromkeys("ab", pick_shape(pick)))


def pair_row(rows: int, columns: int, batch: int) -> Sample:
    return binary_row(rows, columns, batch)


def select_shape(condition: Tensor, a: Tensor, b: Tensor) -> dict[str, Any]:
    """The old Select does not broadcast, but a vector of conditions picks whole slices of the first axis."""
    y = pair_shape(a, b)
    if condition.shape not in ((), y[:1], y):
        raise KregError(f"the condition must be a scalar, or have the shape {y} or {y[:1]}, not {condition.shape}")
    return {"y": y, "condition_view": condition.shape + (1,) * (len(y) - condition.rank)}


def select(condition: Array, a: Array, b: Array, condition_view: Shape | None = None) -> Array:
    return np.where(condition.reshape(condition_view or condition.shape), a, b)


def select_samples(pick: Picker) -> Sample:
    shape = pick_shape(pick)
    return Sample({"condition": pick.choice("condition", [shape, shape[:1], ()]), "a": shape, "b": shape})


def select_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample(dict.fromkeys(("condition", "a", "b"), (batch * rows, columns)))


def clip(x: Array, low: Array, high: Array) -> Array:
    """`low` wins where the bounds cross, and a bound that is NaN is no bound."""
    return np.where(np.isnan(x), x, np.fmax(np.fmin(x, high), low))


def clip_samples(pick: Picker) -> Sample:
    shape = pick_shape(pick)
    return Sample({"x": shape, "low": pick.choice("low", [(), shape]), "high": pick.choice("high", [(), shape])})


def clip_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample({"x": (batch * rows, columns), "low": (), "high": ()})


def add_n_shape(x: Sequence[Tensor] = ()) -> Shape:
    if not x:
        raise KregError("it needs at least one input")
    return _one_shape(x)


def add_n(x: Sequence[Array]) -> Array:
    return sum(x[1:], x[0])


def add_n_samples(pick: Picker) -> Sample:
    count = pick.choice("count", [2, 3, 1, 5, 33])
    return Sample({"x": [pick_shape(pick) if count < 33 else (pick.size("last"),)] * count})


def add_n_row(rows: int, columns: int, batch: int, inputs: int = 3) -> Sample:
    if inputs > 4096:
        raise KregError(f"inputs is {inputs:,}; the limit is 4,096")
    return Sample({"x": [(batch * rows, columns)] * inputs})
