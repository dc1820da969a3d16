"""MaxPool and AvgPool."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..lib import channels, sliding, windows


def shape(
    x: Tensor,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> dict[str, Any]:
    taps = windows.spatial(channels.to_nhwc(ksize, data_format), "ksize")
    sizes = sliding.geometry(x.shape, taps, data_format, strides, padding, explicit_paddings)
    if any(max(axis.before, axis.after) >= axis.taps for axis in (sizes["rows"], sizes["cols"])):
        raise KregError(f"the padding {sizes['pads']} must be narrower than the window {taps}")
    return sizes


def maximum(x: Array, N: int, C: int, rows: Window, cols: Window, planar: bool) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    best = np.full((N, rows.out, cols.out, C), lowest, x.dtype)
    for _, _, tap in windows.taps(sliding.as_nhwc(x, planar), rows, cols, fill=lowest):
        np.maximum(best, tap, out=best)
    return sliding.as_stored(best, planar)


def average(x: Array, rows: Window, cols: Window, planar: bool) -> Array:
    """Padding is left out of the count."""
    x = sliding.as_nhwc(x, planar)
    ones = np.ones((1, rows.size, cols.size, 1))
    total, count = (sum(tap for _, _, tap in windows.taps(values, rows, cols)) for values in (x, ones))
    return sliding.as_stored(np.divide(total, count), planar)


def _samples(pick: Picker, explicit: bool) -> Sample:
    extents, taps, attrs = windows.pick_window(pick, dilated=False, explicit=explicit)
    if attrs["padding"] == "VALID" and pick.choice("global", [False, False, True]):
        taps = extents
    x = (pick.size("batch", most=3), *extents, pick.size("channels", most=66))
    return sliding.in_format(Sample({"x": x}, attrs | {"ksize": (1, *taps, 1)}), channels.pick_format(pick))


def max_samples(pick: Picker) -> Sample:
    return _samples(pick, explicit=True)


def average_samples(pick: Picker) -> Sample:
    return _samples(pick, explicit=False)


def from_row(height: int, width: int, channels: int, window: int, batch: int, stride: int = 1, same: int = 0) -> Sample:
    """`same` is 1 for SAME padding, and 0 for VALID."""
    attrs = {"ksize": (1, window, window, 1), "strides": (1, stride, stride, 1), "padding": "SAME" if same else "VALID"}
    return Sample({"x": (batch, height, width, channels)}, attrs)
