"""Local response normalisation, across channels."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample


def shape(x: Tensor, depth_radius: int) -> dict[str, Any]:
    if x.rank != 4:
        raise KregError(f"the input must have 4 axes, not the shape {x.shape}")
    if depth_radius < 0:
        raise KregError(f"depth_radius is {depth_radius}; it must not be negative")
    return {"y": x.shape, "C": x.shape[3], "radius": min(depth_radius, x.shape[3])}


def _norm(x: Array, C: int, radius: int, bias: float, alpha: float) -> Array:
    squares = np.pad(np.square(x), ((0, 0), (0, 0), (0, 0), (radius, radius)))
    return np.add(bias, alpha * sum(squares[..., start : start + C] for start in range(2 * radius + 1)))


def reference(x: Array, C: int, radius: int, bias: float, alpha: float, beta: float) -> Array:
    return x * _norm(x, C, radius, bias, alpha) ** -float(np.float32(beta))


def magnitude(x: Array, y: Array, C: int, radius: int, bias: float, alpha: float, beta: float) -> Array:
    """TensorFlow takes the power as exp(-beta * log(norm)), whose error grows with that exponent."""
    return np.where(y == 0, 0, np.abs(y) * (1 + np.abs(beta * np.log(_norm(x, C, radius, bias, alpha))) / 12))


def samples(pick: Picker) -> Sample:
    x = (pick.size("batch", most=3), pick.size("height", most=5), pick.size("width", most=9), pick.size("channels"))
    bias, alpha = pick.choice("scale", [(1.0, 1.0), (2.0, 0.0001), (0.5, 0.25)])
    attrs = {"depth_radius": pick.choice("radius", [2, 5, 0]), "beta": pick.choice("beta", [0.75, 0.5, 1.0, 0.6])}
    return Sample({"x": x}, attrs | {"bias": bias, "alpha": alpha})


def from_row(height: int, width: int, channels: int, radius: int, batch: int) -> Sample:
    attrs = {"depth_radius": radius, "bias": 2.0, "alpha": 0.0001, "beta": 0.75}
    return Sample({"x": (batch, height, width, channels)}, attrs)
