"""ONNX's convolutions and pools. They are channels-first; the registry's ops are run channels-last."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError, Unsupported
from kreg.core.window import Window, window
from kreg.frameworks.onnx_builder import Builder, Value

from ..gemm.view import POINT
from .axes import combined, padded

Attribute = Sequence[int] | None


def _windows(
    x: Value, taps: Sequence[int], auto_pad: str, pads: Attribute, strides: Attribute, dilations: Attribute
) -> list[Window]:
    count = x.rank - 2
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or len(taps) != count:
        raise KregError(f"auto_pad {auto_pad} and a window of {list(taps)} do not fit the shape {x.shape}")
    pads, ones = pads if pads and auto_pad == "NOTSET" else [0] * 2 * count, [1] * count
    padding = "SAME" if auto_pad.startswith("SAME") else "EXPLICIT"
    walks = zip(x.shape[2:], taps, strides or ones, dilations or ones, strict=True)
    axes = [window(*walk, padding, pads[axis::count]) for axis, walk in enumerate(walks)]
    return [replace(a, before=a.after, after=a.before) for a in axes] if auto_pad == "SAME_LOWER" else axes


def _attrs(axes: Sequence[Window]) -> dict[str, Any]:
    rows, cols = axes if len(axes) == 2 else (POINT, *axes)
    attrs = {"strides": (1, rows.stride, cols.stride, 1)}
    pads = (rows.before, rows.after, cols.before, cols.after)
    if not any(pads):
        return attrs | {"padding": "VALID"}
    if all(a == window(a.size, a.taps, a.stride, a.dilation, "SAME") for a in axes):
        return attrs | {"padding": "SAME"}
    return attrs | {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *pads, 0, 0)}


def _two(values: Sequence[int]) -> tuple[int, ...]:
    """A one-dimensional op is a two-dimensional one of height 1."""
    return (1, *values)[-2:]


def _planar(x: Value) -> Value:
    if x.rank not in (3, 4):
        raise Unsupported(f"only one or two spatial axes are supported, not {x.rank - 2}")
    return x.reshape((*x.shape[:2], *_two(x.shape[2:])))


def _channels_last(x: Value) -> Value:
    return _planar(x).moveaxis(1, 3)


def _channels_first(y: Value, rank: int) -> Value:
    y = y.moveaxis(3, 1)
    return y if rank == 4 else y.reshape((*y.shape[:2], y.shape[3]))


def conv(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    pads: Attribute = None,
    strides: Attribute = None,
    dilations: Attribute = None,
) -> Value:
    image, weights = _channels_last(x), _planar(w).transpose((2, 3, 1, 0))
    if x.shape[1] != w.shape[1] * group:
        raise KregError(f"an input of {x.shape[1]} channels does not fit {group} group(s) of {w.shape[1]}")
    axes = _windows(x, w.shape[2:], auto_pad, pads, strides, dilations)
    attrs = _attrs(axes) | {"dilations": (1, *_two([a.dilation for a in axes]), 1)}
    if group == x.shape[1] > 1:
        y = g.DepthwiseConv2dNative(image, weights.reshape((*weights.shape[:2], group, -1)), **attrs)
    else:
        y = g.Conv2D(image, weights, **attrs)
    return _channels_first(g.BiasAdd(y, bias) if bias else y, x.rank)


def conv_transpose(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    pads: Attribute = None,
    strides: Attribute = None,
    dilations: Attribute = None,
    output_padding: Attribute = None,
    output_shape: Attribute = None,
) -> Value:
    image, weights, count = _channels_last(x), _planar(w).transpose((2, 3, 1, 0)), x.rank - 2
    axes, margins = [], []
    for axis, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        stride, dilation = (values[axis] if values else 1 for values in (strides, dilations))
        reached = (size - 1) * stride + (taps - 1) * dilation + 1
        full = reached + (output_padding[axis] if output_padding else 0)
        before, after = pads[axis::count] if pads and auto_pad == "NOTSET" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            total = full - (output_shape[axis - count] if output_shape else size * stride)
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        # The gradient op leaves less than a stride at the end unreached; any more is padded on.
        after -= full - reached
        beyond = max(-after - stride + 1, 0)
        axes.append(Window(reached - before - after - beyond, taps, stride, dilation, before, max(after, 0)))
        margins.append((0, beyond))
    sizes = (x.shape[0], *_two([a.size for a in axes]), w.shape[1] * group)
    attrs = _attrs(axes) | {"dilations": (1, *_two([a.dilation for a in axes]), 1)}
    y = padded(g, g.Conv2DBackpropInput(weights, image, sizes, **attrs), [(0, 0), *[(0, 0), *margins][-2:], (0, 0)])
    return _channels_first(g.BiasAdd(y, bias) if bias else y, x.rank)


def _rounded_up(axis: Window) -> Window:
    """With padding for one more window, if that one still starts before the input's end."""
    start = axis.out * axis.stride
    if (axis.size + axis.before + axis.after - axis.span) % axis.stride and start < axis.size + axis.before:
        return replace(axis, after=start + axis.span - axis.size - axis.before)
    return axis


def _positions(axis: Window) -> Array:
    return np.arange(axis.out)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before


def _max_pool(g: Builder, x: Value, axes: Sequence[Window]) -> Value:
    if len(axes) <= 2 and all(a.dilation == 1 and max(a.before, a.after) < a.taps for a in axes):
        ksize = (1, *_two([a.taps for a in axes]), 1)
        return _channels_first(g.MaxPool(_channels_last(x), ksize=ksize, **_attrs(axes)), x.rank)
    x = padded(g, x, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)], -math.inf)
    for index, axis in enumerate(axes, 2):
        x = combined(g, "Max", x, index, _positions(axis) + axis.before)
    return x


def _sum_pool(g: Builder, x: Value, axes: Sequence[Window], divisors: Sequence[Array]) -> Value:
    """Each window's sum, over the product of its divisors: one vector of them for each axis."""
    if len(axes) > 2 or any(a.dilation > 1 for a in axes):
        for index, (axis, divisor) in enumerate(zip(axes, divisors, strict=True), 2):
            x = combined(g, "Sum", x, index, _positions(axis), 1 / divisor[:, None])  # the padding reads as zero
        return x
    if _attrs(axes)["padding"] == "EXPLICIT":
        x = padded(g, x, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)])
        axes = [replace(a, size=a.size + a.before + a.after, before=0, after=0) for a in axes]
    ksize = (1, *_two([a.taps for a in axes]), 1)
    y = _channels_first(g.AvgPool(_channels_last(x), ksize=ksize, **_attrs(axes)), x.rank)
    ratios = [_count(axis, 0, axis.size) / divisor for axis, divisor in zip(axes, divisors, strict=True)]
    factor = np.outer(*ratios) if len(ratios) == 2 else ratios[0]
    return y if (factor == 1).all() else y * factor


def _count(axis: Window, start: int, stop: int) -> Array:
    """How many taps of each window are in a range."""
    return ((_positions(axis) >= start) & (_positions(axis) < stop)).sum(axis=1)


def pool(
    g: Builder,
    x: Value,
    *,
    kind: str,
    kernel_shape: Sequence[int],
    auto_pad: str,
    pads: Attribute = None,
    strides: Attribute = None,
    dilations: Attribute = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    p: float = 2,
) -> Value:
    """`kind` is "max", "average" or "norm"."""
    stated = _windows(x, kernel_shape, auto_pad, pads, strides, dilations)
    axes = [_rounded_up(axis) for axis in stated] if ceil_mode and auto_pad == "NOTSET" else stated
    if ceil_mode:  # no window may start in the padding at the end
        axes = [replace(a, after=min(a.after, a.span - 1)) for a in axes]
    if kind == "max":
        return _max_pool(g, x if x.dtype in FLOATS else x.astype("float32"), axes).astype(x.dtype)
    if kind == "norm":
        powers = g.Pow(g.Abs(x.astype("float32")), p)
        return g.Pow(_sum_pool(g, powers, axes, [np.ones(a.out) for a in axes]), 1 / p).astype(x.dtype)
    if count_include_pad and any(a.after > b.after for a, b in zip(axes, stated, strict=True)):
        raise Unsupported("ONNX and ONNX Runtime disagree on count_include_pad where ceil_mode overhangs the padding")
    counted = [(-a.before, a.size + a.after) if count_include_pad else (0, a.size) for a in stated]
    return _sum_pool(g, x, axes, [_count(a, *span) for a, span in zip(axes, counted, strict=True)])
