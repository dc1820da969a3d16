"""Reductions over any axes, and the position of an extreme along one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..lib import channels
from .view import Reduction


def resolve_axes(x: Tensor, axis: int | Sequence[int]) -> Shape:
    """Non-negative and in order."""
    given = np.ravel(axis).tolist()
    for index in given:
        if not isinstance(index, int) or not -x.rank <= index < x.rank:
            raise KregError(f"there is no axis {index!r} in an input of the shape {x.shape}")
    axes = sorted(index % x.rank for index in given)
    if len(set(axes)) < len(axes):
        raise KregError(f"the axes {tuple(given)} name one axis twice")
    return tuple(axes)


def shape(x: Tensor, axis: int | Sequence[int], keep_dims: bool = False) -> dict[str, Any]:
    axes = resolve_axes(x, axis)
    y = tuple(1 if index in axes else extent for index, extent in enumerate(x.shape) if keep_dims or index not in axes)
    return {"y": y, "axes": axes, "reduction": Reduction.over(x.shape, axes)}


def arg_shape(x: Tensor, axis: int) -> dict[str, Any]:
    if np.size(axis) != 1:
        raise KregError(f"the dimension must be one axis, not {axis}")
    sizes = shape(x, axis)
    if not sizes["reduction"].length:
        raise KregError(f"axis {axis} of the shape {x.shape} is empty, so it has no extreme")
    return sizes


def bias_grad_shape(x: Tensor, data_format: str) -> dict[str, Any]:
    kept = channels.axis(x.shape, data_format)
    return shape(x, [axis for axis in range(x.rank) if axis != kept])


def total(x: Array, axes: Shape, y: Tensor) -> Array:
    return np.reshape(x.sum(axes, dtype=x.dtype), y.shape)


def mean(x: Array, axes: Shape, y: Tensor, reduction: Reduction) -> Array:
    sums = total(x, axes, y)
    if x.dtype.kind == "f":
        return sums / reduction.length
    return np.sign(sums) * (np.abs(sums) // max(reduction.length, 1))


def product(x: Array, axes: Shape, y: Tensor) -> Array:
    return np.reshape(x.prod(axes, dtype=x.dtype), y.shape)


def _limits(x: Array) -> tuple[float, float]:
    if x.dtype == bool:
        return False, True
    return (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def maximum(x: Array, axes: Shape, y: Tensor) -> Array:
    return x.max(axes, initial=_limits(x)[0]).reshape(y.shape)


def minimum(x: Array, axes: Shape, y: Tensor) -> Array:
    return x.min(axes, initial=_limits(x)[1]).reshape(y.shape)


def every(x: Array, axes: Shape, y: Tensor) -> Array:
    return np.reshape(x.all(axes), y.shape)


def some(x: Array, axes: Shape, y: Tensor) -> Array:
    return np.reshape(x.any(axes), y.shape)


def arg_max(x: Array, axes: Shape) -> Array:
    """A NaN never wins, and the first of tied values does."""
    return np.fmax(x, _limits(x)[0]).argmax(axes[0])


def arg_min(x: Array, axes: Shape) -> Array:
    return np.fmin(x, _limits(x)[1]).argmin(axes[0])


def pick_axes(pick: Picker, patterns: Sequence[str], most: int = 300, long: int = 20_000) -> tuple[Shape, Shape]:
    """A shape and some of its axes. A pattern has a letter for each axis: r if it is reduced, k if it is kept."""
    pattern = pick.choice("axes", patterns)
    main = max(pattern.rfind("r"), 0)
    length = pick.size("length", most=most, long=long)
    last = pick.size("last", most=17 if length > 300 else 130)
    extents = [
        length if axis == main else last if axis == pattern.rfind("k") else pick.size(f"axis{axis}", most=3)
        for axis in range(len(pattern))
    ]
    shift = len(pattern) * pick.choice("negative", [False, True])
    return tuple(extents), tuple(axis - shift for axis, letter in enumerate(pattern) if letter == "r")


def _samples(pick: Picker, **limits: int) -> Sample:
    extents, axes = pick_axes(pick, ["kr", "krrk", "rk", "rr", "krk", "rkr", "krkr", "rkrk", "kk"], **limits)
    axis = axes[0] if len(axes) == 1 and pick.choice("scalar", [True, False]) else axes
    return Sample({"x": extents}, {"axis": axis, "keep_dims": pick.choice("keep_dims", [False, True])})


def samples(pick: Picker) -> Sample:
    return _samples(pick)


def product_samples(pick: Picker) -> Sample:
    """Short ones: whether a long product overflows or vanishes on the way depends on its order."""
    return _samples(pick, most=9, long=0)


def arg_samples(pick: Picker) -> Sample:
    extents, (axis,) = pick_axes(pick, ["kr", "rk", "r", "krk", "kkr"])
    return Sample({"x": extents}, {"axis": axis, "output_type": pick.choice("output_type", ["int64", "int32"])})


def bias_grad_samples(pick: Picker) -> Sample:
    extents, _, data_format = channels.pick_tensor(pick, ranks=[2, 4, 3, 5])
    return Sample({"x": extents}, {"data_format": data_format})


def from_row(outer: int, length: int, inner: int, batch: int) -> Sample:
    """The axis of extent `length` is reduced."""
    return Sample({"x": (batch * outer, length, inner)}, {"axis": 1})


def bias_grad_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample({"x": (batch * rows, columns)})
