"""MaxPoolGrad and AvgPoolGrad."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..lib import sliding, windows
from ..movement.axes import integers, one_type
from ..pool import op as pool
from .spreading import spread

_WINDOW = ("ksize", "strides", "padding", "explicit_paddings", "data_format")


def _forward(image: Sequence[int], names: Any) -> dict[str, Any]:
    return pool.shape(Tensor(tuple(image)), **{name: names[name] for name in _WINDOW if name in names})


def _sizes(image: Shape, names: dict[str, Any]) -> dict[str, Any]:
    sizes = _forward(image, names)
    for name in names.keys() & {"dy", "pooled"}:
        if names[name].shape != sizes["y"]:
            raise KregError(f"{name} has the shape {names[name].shape}, and the pooling gives {sizes['y']}")
    return sizes | {"y": image}


def max_shape(**names: Any) -> dict[str, Any]:
    one_type(names["x"], names["pooled"], names["dy"])
    return _sizes(names["x"].shape, names)


def average_shape(**names: Any) -> dict[str, Any]:
    return _sizes(integers(names["input_shape"], "orig_input_shape", 4, least=0), names)


def _inside(rows: Window, cols: Window) -> list[Array]:
    """For each tap, 1 where it meets the input and 0 where it meets padding."""
    return [tap for _, _, tap in windows.taps(np.ones((1, rows.size, cols.size, 1)), rows, cols)]


def max_gradient(x: Array, dy: Array, N: int, C: int, rows: Window, cols: Window, planar: bool) -> Array:
    """A window's gradient goes to the first of its largest inputs."""
    dy = sliding.as_nhwc(dy, planar)
    best, winner = np.zeros(dy.shape), np.full(dy.shape, -1)
    met = windows.taps(sliding.as_nhwc(x, planar), rows, cols)
    for number, ((_, _, tap), inside) in enumerate(zip(met, _inside(rows, cols), strict=True)):
        wins = (inside > 0) & ((winner < 0) | (best < tap))
        best, winner = np.where(wins, tap, best), np.where(wins, number, winner)
    shares = (np.where(winner == number, dy, 0) for number in range(rows.taps * cols.taps))
    return sliding.as_stored(spread(shares, N, C, rows, cols), planar)


def max_magnitude(x: Array, dy: Array, N: int, C: int, rows: Window, cols: Window, planar: bool) -> Array:
    return max_gradient(x, np.abs(dy), N, C, rows, cols, planar)


def average_gradient(dy: Array, N: int, C: int, rows: Window, cols: Window, planar: bool) -> Array:
    share = sliding.as_nhwc(dy, planar) / sum(_inside(rows, cols))
    return sliding.as_stored(spread([share] * (rows.taps * cols.taps), N, C, rows, cols), planar)


def max_samples(pick: Picker) -> Sample:
    forward: Any = pool.max_samples(pick)
    pooled = _forward(forward.inputs["x"], forward.attrs)["y"]
    return Sample({"x": forward.inputs["x"], "pooled": pooled, "dy": pooled}, forward.attrs)


def average_samples(pick: Picker) -> Sample:
    forward: Any = pool.average_samples(pick)
    image = forward.inputs["x"]
    return Sample({"dy": _forward(image, forward.attrs)["y"]}, {**forward.attrs, "input_shape": image})
