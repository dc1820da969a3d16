"""DepthwiseConv2dNative."""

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
    w: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    data_format: str = "NHWC",
) -> dict[str, Any]:
    if w.rank != 4:
        raise KregError(f"the filter must have 4 axes, not the shape {w.shape}")
    if w.dtype != x.dtype and not x.quant:
        raise KregError(f"the input is {x.dtype} and the filter {w.dtype}; they must have one type")
    taps, (depth, multiplier) = w.shape[:2], w.shape[2:]
    sizes = sliding.geometry(x.shape, taps, data_format, strides, padding, explicit_paddings, dilations, multiplier)
    if sizes["C"] != depth:
        raise KregError(f"the input has {sizes['C']} channels, and the filter {w} is for {depth}")
    return sizes | {"multiplier": multiplier}


def reference(x: Array, w: Array, N: int, K: int, rows: Window, cols: Window, planar: bool) -> Array:
    total = np.zeros((N, rows.out, cols.out, *w.shape[2:]), w.dtype)
    for r, s, tap in windows.taps(sliding.as_nhwc(x, planar), rows, cols):
        total += tap[..., None] * w[r, s]
    return sliding.as_stored(total.reshape(N, rows.out, cols.out, K), planar)


def samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick, square_stride=True)
    depth, multiplier = pick.size("channels", most=66), pick.choice("multiplier", [1, 1, 1, 2, 3])
    w = Tensor((*taps, depth, multiplier), pick.dtype, const=pick.choice("const", [True, True, False]))
    sample = Sample({"x": (pick.size("batch", most=3), *extents, depth), "w": w}, attrs)
    return sliding.in_format(sample, channels.pick_format(pick))


def from_row(
    height: int,
    width: int,
    in_channels: int,
    kernel: int,
    batch: int,
    stride: int = 1,
    pad: int = 0,
    dilation: int = 1,
    multiplier: int = 1,
) -> Sample:
    inputs = {"x": (batch, height, width, in_channels), "w": (kernel, kernel, in_channels, multiplier)}
    return Sample(inputs, windows.table_attrs(stride, pad) | {"dilations": (1, dilation, dilation, 1)})
