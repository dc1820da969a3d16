"""ONNX's ops that read an image between its pixels."""

import math

import numpy as np

from kreg.graph.builder import Builder, Value

from .axes import along
from .products import matmul
from .windows import Attribute, positions_of, walks_of


def grid_sample(g: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    attrs = {"mode": mode.removeprefix("bi"), "padding": padding_mode, "align_corners": bool(align_corners)}
    return g.GridSample(x.moveaxis(1, -1), grid, **attrs).moveaxis(-1, 1)


def roi_align(
    g: Builder,
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",  # as before opset 16
) -> Value:
    attrs = {"size": (output_height, output_width), "scale": spatial_scale, "sampling_ratio": max(sampling_ratio, 0)}
    centred = coordinate_transformation_mode == "half_pixel"
    return g.RoiAlign(x.moveaxis(1, 3), regions, images, mode=mode, half_pixel=centred, **attrs).moveaxis(3, 1)


def deformed_conv(
    g: Builder,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    pads: Attribute = None,
    strides: Attribute = None,
    dilations: Attribute = None,
) -> Value:
    """Samples each tap at its moved place, and multiplies the samples by the filter."""
    axes, extents = walks_of(x, w.shape[2:], "NOTSET", pads, strides, dilations), x.shape[2:]
    count, images, taps = len(axes), x.shape[0] * offset_group, math.prod(w.shape[2:])
    outs = [axis.out for axis in axes]
    unmoved = [
        np.expand_dims(positions_of(axis).T, [other for other in range(2 * count) if other % count != at])
        for at, axis in enumerate(axes)
    ]
    places = offsets.reshape((images, taps, count, math.prod(outs))).moveaxis(2, 3)
    places = places + np.stack(np.broadcast_arrays(*unmoved), -1).reshape(taps, -1, count)
    met = g.GridSample(x.reshape((images, -1, *extents)).moveaxis(1, -1), g.ReverseV2(places, [3]), in_pixels=True)
    met = met * mask.reshape((*met.shape[:3], 1)) if mask else met
    columns = met.moveaxis(3, 1).reshape((x.shape[0], group, -1, math.prod(outs)))
    y = matmul(g, w.reshape((group, w.shape[0] // group, -1)), columns).reshape((x.shape[0], w.shape[0], *outs))
    return y + bias.reshape(along(1, y.rank)) if bias else y
