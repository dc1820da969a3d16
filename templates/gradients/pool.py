"""MaxPoolGrad and AvgPoolGrad."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..lib import channels, sliding, windows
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


def _pick(pick: Picker, explicit: bool) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes before and after pooling, and the attributes. TensorFlow has no gradient across channels."""
    extents, taps, attrs = windows.pick_window(pick, dilated=False, explicit=explicit)
    if attrs["padding"] == "VALID" and pick.choice("global", [False, False, True]):
        taps = extents
    x = (pick.size("batch", most=3), *extents, pick.size("channels", most=66))
    forward: Any = sliding.in_format(Sample({"x": x}, attrs | {"ksize": (1, *taps, 1)}), channels.pick_format(pick))
    return forward.inputs["x"], _forward(forward.inputs["x"], forward.attrs)["y"], forward.attrs


def max_samples(pick: Picker) -> Sample:
    image, pooled, attrs = _pick(pick, explicit=True)
    return Sample({"x": image, "pooled": pooled, "dy": pooled}, attrs)


def average_samples(pick: Picker) -> Sample:
    image, pooled, attrs = _pick(pick, explicit=False)
    return Sample({"dy": pooled}, attrs | {"input_shape": image})
