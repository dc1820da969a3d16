"""Conv2D."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..gemm.view import Gemm
from ..lib import windows


def shape(
    x: Tensor,
    w: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
) -> dict[str, Any]:
    if w.rank != 4 or not all(w.shape[:3]):
        raise KregError(f"the filter must have 4 axes, none but the last empty, not the shape {w.shape}")
    if w.dtype != x.dtype and not x.quant:
        raise KregError(f"the input is {x.dtype} and the filter {w.dtype}; they must have one type")
    sizes = windows.geometry(x.shape, w.shape[:2], strides, padding, explicit_paddings, dilations)
    (images, _, _, channels), (_, _, depth, filters) = x.shape, w.shape
    groups = channels // depth
    if not groups or channels % depth or filters % groups:
        raise KregError(f"{channels} input channels do not make whole groups for the filter {w}")
    gemm = Gemm("x", "w", images, depth, filters, sizes["rows"], sizes["cols"], channels, b_strides=(filters, 1))
    return sizes | {"y": (images, sizes["P"], sizes["Q"], filters), "K": filters, "groups": groups, "gemm": gemm}


def reference(x: Array, w: Array, y: Tensor, rows: Window, cols: Window, groups: int) -> Array:
    depth, filters = w.shape[2], w.shape[3] // groups
    total = np.zeros((groups, np.prod(y.shape[:3]), filters), w.dtype)
    for r, s, tap in windows.taps(x, rows, cols):
        pixels = tap.reshape(total.shape[1], groups, depth).swapaxes(0, 1)
        total += pixels @ w[r, s].reshape(depth, groups, filters).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(y.shape)


def samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick)
    groups = pick.choice("groups", [1, 1, 1, 2, 3])
    depth, filters = pick.size("channels", most=66, long=512), pick.size("filters", most=130)
    if depth > 66:
        extents = (min(extents[0], 3 * taps[0]), min(extents[1], 3 * taps[1]))
    x = (pick.size("batch", most=3), *extents, depth * groups)
    w = Tensor((*taps, depth, filters * groups), pick.dtype, const=pick.choice("const", [True, True, False]))
    return Sample({"x": x, "w": w}, attrs)


def from_row(
    height: int,
    width: int,
    in_channels: int,
    out_channels: int,
    kernel: int,
    batch: int,
    stride: int = 1,
    pad: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Sample:
    if groups < 1 or in_channels % groups:
        raise KregError(f"{in_channels} in_channels do not make {groups} groups")
    inputs = {"x": (batch, height, width, in_channels), "w": (kernel, kernel, in_channels // groups, out_channels)}
    return Sample(inputs, windows.table_attrs(stride, pad) | {"dilations": (1, dilation, dilation, 1)})
