"""Conv2D."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.expr import round_up
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..gemm.view import Gemm
from ..lib import windows

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def shape(
    x: Tensor,
    w: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    data_format: str = "NHWC",
) -> dict[str, Any]:
    if w.rank != 4 or not all(w.shape[:3]):
        raise KregError(f"the filter must have 4 axes, none but the last empty, not the shape {w.shape}")
    if w.dtype != x.dtype and not x.quant:
        raise KregError(f"the input is {x.dtype} and the filter {w.dtype}; they must have one type")
    image, channels_first = x.shape, data_format == "NCHW"
    if channels_first:
        image, strides, dilations = (_reorder(values, _TO_NHWC) for values in (image, strides, dilations))
        explicit_paddings = _reorder(explicit_paddings, _TO_NHWC, each=2)
    sizes = windows.geometry(image, w.shape[:2], strides, padding, explicit_paddings, dilations)
    (images, _, _, channels), (_, _, depth, filters) = image, w.shape
    groups = channels // depth
    if not groups or channels % depth or filters % groups:
        raise KregError(f"{channels} input channels do not make whole groups for the filter {w}")
    each = filters // groups
    gemm = Gemm(
        *("x", "w", images, depth, each, sizes["rows"], sizes["cols"], channels),
        b_strides=(filters, 1),
        batch=groups,
        batch_strides=(depth, each),
        side_by_side=True,
    )
    y = (images, sizes["P"], sizes["Q"], filters)
    sizes |= {"K": filters, "groups": groups, "gemm": gemm, "planar": channels_first}
    return sizes | {"y": _reorder(y, _TO_NCHW) if channels_first else y}


def _reorder(values: Sequence[int], order: Sequence[int], each: int = 1) -> tuple[int, ...]:
    """Values of the wrong length stay as they are, for `geometry` to refuse."""
    if len(values) != 4 * each:
        return tuple(values)
    return tuple(values[axis * each + offset] for axis in order for offset in range(each))


def reference(x: Array, w: Array, rows: Window, cols: Window, groups: int, data_format: str = "NHWC") -> Array:
    if data_format == "NCHW":
        return reference(x.transpose(_TO_NHWC), w, rows, cols, groups).transpose(_TO_NCHW)
    depth, filters, count = w.shape[2], w.shape[3] // groups, len(x) * rows.out * cols.out
    met = [tap.reshape(count, groups, depth) for _, _, tap in windows.taps(x, rows, cols)]
    patches = met[0] if len(met) == 1 else np.concatenate(met, axis=2)
    total = patches.swapaxes(0, 1) @ w.reshape(len(met) * depth, groups, filters).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(len(x), rows.out, cols.out, w.shape[3])


def samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick)
    groups = pick.choice("groups", [1, 1, 1, 2, 3, 1, 12, 16])
    if groups > 3:
        depth, filters = pick.choice("group", [(1, 1), (4, 4), (8, 8), (1, 2), (3, 6), (2, 4), (1, 1)])
    else:
        depth, filters = pick.size("channels", most=66, long=512), pick.size("filters", most=130)
        depth = round_up(depth, pick.choice("whole_vectors", [1, 16]))
    if depth > 80:
        extents = (min(extents[0], 3 * taps[0]), min(extents[1], 3 * taps[1]))
    x = (pick.size("batch", most=3), *extents, depth * groups)
    w = Tensor((*taps, depth, filters * groups), pick.dtype, const=pick.choice("const", [True, True, False]))
    if pick.choice("data_format", ["NHWC", "NHWC", "NCHW"]) == "NHWC":
        return Sample({"x": x, "w": w}, attrs)
    for name, each in (("strides", 1), ("dilations", 1), ("explicit_paddings", 2)):
        attrs[name] = _reorder(attrs.get(name, ()), _TO_NCHW, each)
    return Sample({"x": _reorder(x, _TO_NCHW), "w": w}, attrs | {"data_format": "NCHW"})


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
