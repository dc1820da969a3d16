"""ONNX's convolutions and pools. They are channels-first; the registry's ops are run channels-last."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError, Unsupported
from kreg.core.window import Window, window
from kreg.graph.builder import Builder, Value

from ..gemm.view import POINT
from .axes import along, combined, padded, sliced
from .stored import dequantized_pair

Attribute = Sequence[int] | None


def walks_of(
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


def channels_first(y: Value, rank: int) -> Value:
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
    axes, stored = walks_of(x, w.shape[2:], auto_pad, pads, strides, dilations), dequantized_pair(x, w, 0)
    if x.rank == 5:
        return _conv_3d(g, x, w, bias, axes, group)
    image, weights, attrs = as_planar(*((stored.x, stored.w) if stored else (x, w)), axes, group)
    if stored:
        y = stored.product(g, "IntegerConv2D", image, weights, **attrs)
    elif group == x.shape[1] > 1:
        y = g.DepthwiseConv2dNative(image, weights.reshape((*weights.shape[:2], group, -1)), **attrs)
    else:
        y = g.Conv2D(image, weights, **attrs)
    return channels_first(g.BiasAdd(y, bias) if bias else y, x.rank)


def _check_groups(x: Value, w: Value, group: int) -> None:
    if x.shape[1] != w.shape[1] * group:
        raise KregError(f"an input of {x.shape[1]} channels does not fit {group} group(s) of {w.shape[1]}")


def as_planar(x: Value, w: Value, axes: Sequence[Window], group: int) -> tuple[Value, Value, dict[str, Any]]:
    """A convolution's image, filter and attributes, as Conv2D takes them."""
    _check_groups(x, w, group)
    attrs = _attrs(axes) | {"dilations": (1, *_two([a.dilation for a in axes]), 1)}
    return _channels_last(x), _planar(w).transpose((2, 3, 1, 0)), attrs


def _volume(g: Builder, x: Value, axes: Sequence[Window], fill: float | None = None) -> tuple[Value, dict[str, Any]]:
    """Channels-last. The 3-D ops have no explicit padding, so any other than SAME is added first."""
    same = all(a == window(a.size, a.taps, a.stride, a.dilation, "SAME") for a in axes)
    x = x if same else padded(g, x, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)], fill)
    return x.moveaxis(1, 4), {"strides": (1, *(a.stride for a in axes), 1), "padding": "SAME" if same else "VALID"}


def _conv_3d(g: Builder, x: Value, w: Value, bias: Value | None, axes: Sequence[Window], group: int) -> Value:
    _check_groups(x, w, group)
    volume, attrs = _volume(g, x, axes)
    y = g.Conv3D(volume, w.transpose((2, 3, 4, 1, 0)), dilations=(1, *(a.dilation for a in axes), 1), **attrs)
    return (g.BiasAdd(y, bias) if bias else y).moveaxis(4, 1)


def transposed_3d(g: Builder, x: Value, w: Value, axes: Sequence[Window], group: int) -> Value:
    """A convolution with the flipped filter, over the input spread out by the strides."""
    volume, steps = x.moveaxis(1, 4), (1, *(a.stride for a in axes), 1)
    spread = [(extent - 1) * step + 1 for extent, step in zip(volume.shape, steps, strict=True)]
    volume = g.StridedSliceGrad(volume, spread, [0] * 5, spread, steps) if max(steps) > 1 else volume
    edges = [(a.span - 1 - a.before, a.size + a.before - n) for a, n in zip(axes, spread[1:4], strict=True)]
    flipped = sliced(g, w, [range(n)[:: -1 if axis > 1 else 1] for axis, n in enumerate(w.shape)])
    weights = flipped.reshape((group, -1, *w.shape[1:])).transpose((3, 4, 5, 1, 0, 2))
    weights, dilations = weights.reshape((*weights.shape[:4], -1)), (1, *(a.dilation for a in axes), 1)
    return g.Conv3D(padded(g, volume, [(0, 0), *edges, (0, 0)]), weights, dilations=dilations)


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
    count, axes, margins = x.rank - 2, [], []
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
    if count == 3:
        y = padded(g, transposed_3d(g, x, w, axes, group), [(0, 0), *margins, (0, 0)])
        return (g.BiasAdd(y, bias) if bias else y).moveaxis(4, 1)
    image, weights = _channels_last(x), _planar(w).transpose((2, 3, 1, 0))
    sizes = (x.shape[0], *_two([a.size for a in axes]), w.shape[1] * group)
    attrs = _attrs(axes) | {"dilations": (1, *_two([a.dilation for a in axes]), 1)}
    y = padded(g, g.Conv2DBackpropInput(weights, image, sizes, **attrs), [(0, 0), *[(0, 0), *margins][-2:], (0, 0)])
    return channels_first(g.BiasAdd(y, bias) if bias else y, x.rank)


def _rounded_up(axis: Window) -> Window:
    """With padding for one more window, if that one still starts before the input's end."""
    start = axis.out * axis.stride
    if (axis.size + axis.before + axis.after - axis.span) % axis.stride and start < axis.size + axis.before:
        return replace(axis, after=start + axis.span - axis.size - axis.before)
    return axis


def positions_of(axis: Window) -> Array:
    return np.arange(axis.out)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before


def _max_pool(g: Builder, x: Value, axes: Sequence[Window]) -> Value:
    if len(axes) <= 2 and all(a.dilation == 1 and max(a.before, a.after) < a.taps for a in axes):
        ksize = (1, *_two([a.taps for a in axes]), 1)
        return channels_first(g.MaxPool(_channels_last(x), ksize=ksize, **_attrs(axes)), x.rank)
    if len(axes) == 3 and all(a.dilation == 1 for a in axes):
        volume, attrs = _volume(g, x, axes, -math.inf)
        return g.MaxPool3D(volume, ksize=(1, *(a.taps for a in axes), 1), **attrs).moveaxis(4, 1)
    x = padded(g, x, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)], -math.inf)
    for index, axis in enumerate(axes, 2):
        x = combined(g, "Max", x, index, positions_of(axis) + axis.before)
    return x


def largest_positions(g: Builder, x: Value, axes: Sequence[Window], order: str = "C") -> Value:
    """Where in its image the first largest of each window is, for a channels-last x. `order` is NumPy's."""
    count, extents = len(axes), x.shape[1:-1]
    places = []
    for index, axis in enumerate(axes):
        # A tap in the padding repeats the window's first tap inside, so it never changes which place wins.
        at = positions_of(axis)
        inside = (at >= 0) & (at < axis.size)
        at = np.where(inside, at, at[np.arange(axis.out), inside.argmax(axis=1), None])
        places.append(np.expand_dims(at, [other for other in range(2 * count) if other % count != index]))
    taps = math.prod(axis.taps for axis in axes)
    read, named = (np.ravel_multi_index(places, extents, "clip", each).reshape(-1, taps) for each in ("C", order))  # type: ignore[call-overload]
    met = g.GatherV2(x.reshape((x.shape[0], math.prod(extents), x.shape[-1])), read, 1)
    chosen = g.ArgMax(met, 2, output_type="int32") + g.constant(np.arange(len(read))[:, None] * taps, "int32")
    found = g.GatherV2(g.constant(named.ravel(), "int64"), chosen, 0)
    return found.reshape((x.shape[0], *(axis.out for axis in axes), x.shape[-1]))


def _sum_pool(g: Builder, x: Value, axes: Sequence[Window], divisors: Sequence[Array]) -> Value:
    """Each window's sum, over the product of its divisors: one vector of them for each axis."""
    if len(axes) > 3 or any(a.dilation > 1 for a in axes):
        for index, (axis, divisor) in enumerate(zip(axes, divisors, strict=True), 2):
            x = combined(g, "Sum", x, index, positions_of(axis), 1 / divisor[:, None])  # the padding reads as zero
        return x
    if any(a != window(a.size, a.taps, a.stride, 1, "SAME") for a in axes):
        x = padded(g, x, [(0, 0), (0, 0), *((a.before, a.after) for a in axes)])
        axes = [replace(a, size=a.size + a.before + a.after, before=0, after=0) for a in axes]
    if len(axes) == 3:
        volume, attrs = _volume(g, x, axes)
        y = g.AvgPool3D(volume, ksize=(1, *(a.taps for a in axes), 1), **attrs).moveaxis(4, 1)
    else:
        ksize = (1, *_two([a.taps for a in axes]), 1)
        y = channels_first(g.AvgPool(_channels_last(x), ksize=ksize, **_attrs(axes)), x.rank)
    ratios = [_count(axis, 0, axis.size) / divisor for axis, divisor in zip(axes, divisors, strict=True)]
    factor = reduce(np.multiply.outer, ratios)
    return y if (factor == 1).all() else y * factor


def _count(axis: Window, start: int, stop: int) -> Array:
    """How many taps of each window are in a range."""
    return ((positions_of(axis) >= start) & (positions_of(axis) < stop)).sum(axis=1)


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
    storage_order: int = 0,
    outputs: int = 1,
) -> Value | list[Value]:
    """`kind` is "max", "average" or "norm"."""
    stated = walks_of(x, kernel_shape, auto_pad, pads, strides, dilations)
    axes = [_rounded_up(axis) for axis in stated] if ceil_mode and auto_pad == "NOTSET" else stated
    if ceil_mode:  # no window may start in the padding at the end
        axes = [replace(a, after=min(a.after, a.span - 1)) for a in axes]
    if kind == "max":
        floats = x if x.dtype in FLOATS else x.astype("float32")
        y = _max_pool(g, floats, axes).astype(x.dtype)
        if outputs == 1:
            return y
        within = largest_positions(g, floats.moveaxis(1, -1), axes, "F" if storage_order else "C").moveaxis(-1, 1)
        planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[0], *along(1, x.rank, x.shape[1]))
        return [y, within + planes * math.prod(x.shape[2:])]
    if kind == "norm":
        powers = g.Pow(g.Abs(x.astype("float32")), p)
        return g.Pow(_sum_pool(g, powers, axes, [np.ones(a.out) for a in axes]), 1 / p).astype(x.dtype)
    if count_include_pad and any(a.after > b.after and a.dilation > 1 for a, b in zip(axes, stated, strict=True)):
        raise Unsupported("ONNX's tests and ONNX Runtime count a dilated window that overhangs the padding differently")
    counted = [(-a.before, a.size + a.after) if count_include_pad else (0, a.size) for a in stated]
    return _sum_pool(g, x, axes, [_count(a, *span) for a, span in zip(axes, counted, strict=True)])
