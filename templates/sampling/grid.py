"""GridSample. The grid's last axis holds a place's coordinates, innermost axis first.

They run from -1 to 1 across the image, or with `in_pixels` from 0 at the first pixel's centre.
"""

import itertools
import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

_TAPS = {"linear": 2, "nearest": 1, "cubic": 4}
_PADDINGS = ("zeros", "border", "reflection")
_FAR = 2**22  # pixels; farther places count as this far


def shape(x: Tensor, grid: Tensor, mode: str, padding: str) -> dict[str, Any]:
    if x.rank < 3 or grid.rank < 2 or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.rank - 2):
        raise KregError(f"the grid ({grid}) needs the batch of the input ({x}), and a coordinate for each spatial axis")
    if mode not in _TAPS or padding not in _PADDINGS:
        raise KregError(f"mode must be {', '.join(_TAPS)}, and padding {', '.join(_PADDINGS)}; not {mode}, {padding}")
    if not all(x.shape[1:-1]):
        raise KregError(f"the input ({x}) has no pixel to read")
    sizes = {"extents": x.shape[1:-1], "taps": _TAPS[mode], "points": math.prod(grid.shape[1:-1]), "far": _FAR}
    return {"y": (*grid.shape[:-1], x.shape[-1]), "C": x.shape[-1]} | sizes


def _reflected(place: Array, low: float, high: float) -> Array:
    if low == high:
        return np.zeros_like(place)
    folded = np.fmod(np.abs(place - low), 2 * (high - low))
    return low + np.minimum(folded, 2 * (high - low) - folded)


def _taps(unit: Array, extent: int, op: dict[str, Any]) -> list[tuple[Array, Array]]:
    """Each tap's pixels, -1 for a zero, and weights. Places are found in float32, as the kernel finds them."""
    mode, padding, align_corners = op["mode"], op["padding"], op["align_corners"]
    place = (unit + 1) * np.float32(0.5 * (extent - 1)) if align_corners else ((unit + 1) * extent - 1) / 2
    place = np.fmin(np.fmax(unit if op["in_pixels"] else place, -_FAR), _FAR)
    bounds = (0, extent - 1) if align_corners else (-0.5, extent - 0.5)
    if padding == "reflection" and mode == "nearest":
        place = _reflected(place, *bounds)  # a tie then rounds as it does inside the image
    first = np.rint(place) if mode == "nearest" else np.floor(place)
    part = (place - first).astype(np.float64)
    if mode == "cubic":
        rest = 1 - part
        inner = [rest * (1 + part - 1.25 * part**2), part * (0.75 + 1.5 * part - 1.25 * part**2)]
        first, weights = first - 1, [-0.75 * part * rest**2, *inner, -0.75 * rest * part**2]
    else:
        weights = [1 - part, part] if mode == "linear" else [np.ones_like(part)]
    found = []
    for tap, weight in enumerate(weights):
        at = _reflected(first + tap, *bounds) if padding == "reflection" and mode != "nearest" else first + tap
        inside = np.clip(at, 0, extent - 1)
        found.append((np.where((at == inside) | (padding != "zeros"), inside, -1).astype(int), weight))
    return found


def _sampled(x: Array, grid: Array, op: dict[str, Any], weighted: bool) -> Array:
    units = np.moveaxis(grid.astype(np.float32), -1, 0)[::-1]
    axes = [_taps(unit, extent, op) for unit, extent in zip(units, op["extents"], strict=True)]
    images = np.arange(len(x)).reshape(-1, *[1] * (grid.ndim - 2))
    total = np.zeros((*grid.shape[:-1], x.shape[-1]))
    for corner in itertools.product(*axes):
        pixels, weights = zip(*corner, strict=True)
        term = x[(images, *pixels)] * (np.prod(weights, axis=0)[..., None] if weighted else 1)
        total += np.where(np.min(pixels, axis=0)[..., None] >= 0, term, 0)
    return total


def reference(x: Array, grid: Array, **op: Any) -> Array:
    return _sampled(x, grid, op, weighted=True)


def magnitude(x: Array, grid: Array, **op: Any) -> Array:
    """A weight's error is relative to 1, however small the weight."""
    return _sampled(np.abs(x), grid, op, weighted=False)


def samples(pick: Picker) -> Sample:
    count, batch = pick.choice("axes", [2, 3, 2, 1]), pick.size("batch", most=2)
    extents = [pick.size(f"axis{axis}", most=9) for axis in range(count)]
    grid = (batch, *(3, 2)[: count - 1], pick.size("points", most=34), count)
    attrs = {
        "mode": pick.choice("mode", list(_TAPS)),
        "padding": pick.choice("padding", _PADDINGS),
        "align_corners": pick.choice("align_corners", [False, True]),
        "in_pixels": pick.choice("in_pixels", [False, False, True]),
    }
    return Sample({"x": (batch, *extents, pick.size("channels", most=34)), "grid": grid}, attrs)
