"""MaxPool and AvgPool."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..lib import channels, sliding, windows
from ..reduce.view import Reduction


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
    whole = taps == (sizes["H"], sizes["W"]) and not any(sizes["pads"])
    axes = (2, 3) if sizes["planar"] else (1, 2)
    return sizes | {"reduction": Reduction.over(x.shape, axes) if whole else None}


def max_shape(
    x: Tensor,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> dict[str, Any]:
    """A maximum can also be taken across channels. Each group of them is then an image of one row."""
    lowest = {"lowest": -DTYPES[x.dtype].largest}
    if data_format != "NHWC" or x.rank != 4 or len(ksize) != 4 or ksize[3] <= 1:
        return shape(x, ksize, strides, padding, explicit_paddings, data_format) | lowest
    depth = ksize[3]
    if not tuple(ksize) == tuple(strides) == (1, 1, 1, depth) or x.shape[3] % depth or any(explicit_paddings):
        raise Unsupported(
            "to pool across channels, ksize and strides must both be (1, 1, 1, a divisor of their number)"
        )
    sizes = shape(Tensor((x.size // depth, 1, depth, 1)), (1, 1, depth, 1), (1, 1, 1, 1), "VALID")
    return sizes | lowest | {"y": (*x.shape[:3], x.shape[3] // depth)}


def maximum(x: Array, y: Tensor, N: int, C: int, rows: Window, cols: Window, planar: bool, lowest: float) -> Array:
    """As in TensorFlow, a NaN is passed over, and no result is below the type's lowest finite value."""
    images = sliding.as_nhwc(x, planar).reshape(N, rows.size, cols.size, C)
    best = np.full((N, rows.out, cols.out, C), lowest)
    for _, _, tap in windows.taps(images, rows, cols, fill=lowest):
        np.fmax(best, tap, out=best)
    return sliding.as_stored(best, planar).reshape(y.shape)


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
    if depth := pick.choice("across_channels", [0, 0, 0, 0, 0, 0, 3]):
        x = (pick.size("batch", most=3), 2, pick.size("width", most=34), depth * pick.size("channels", most=66))
        return Sample({"x": x}, {"ksize": (1, 1, 1, depth), "strides": (1, 1, 1, depth), "padding": "VALID"})
    return _samples(pick, explicit=True)


def average_samples(pick: Picker) -> Sample:
    return _samples(pick, explicit=False)


def from_row(
    height: int, width: int, channels: int, window: int, batch: int, stride: int = 1, padding: str = "VALID"
) -> Sample:
    attrs = {"ksize": (1, window, window, 1), "strides": (1, stride, stride, 1), "padding": padding}
    return Sample({"x": (batch, height, width, channels)}, attrs)
