"""Rewrites that move constant arithmetic, padding and quantisation into a convolution or matrix product."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.graph.builder import Builder, Value


def _wide(value: Value) -> Array:
    return value.array.astype(np.float64)


def _per_channel(value: Value | None, product: Value) -> Array | None:
    """One float64 for each output channel, if that is all that the constant holds. Absent, it is zero."""
    channels = product.shape[-1]
    if value is None:
        return np.zeros(channels)
    if value.size == 1 or value.shape[-1:] == (value.size,) == (channels,):
        return np.broadcast_to(_wide(value).reshape(-1), (channels,))
    return None


def _bias(product: Value, added: Value | None, subtracted: Value | None) -> Array | None:
    plus, minus = _per_channel(added, product), _per_channel(subtracted, product)
    return None if plus is None or minus is None else plus - minus


def _constant(g: Builder, array: Array, like: Value) -> Value:
    with np.errstate(over="ignore"):
        return g.constant(array.astype(np.float32).astype(like.dtype, copy=False), f"{like.name}/folded")


def batch_norm(
    g: Builder, result: Value, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Value | None:
    """As three elementwise ops, which fold into weights or join an epilogue."""
    if x.dtype != "float32":
        return None  # its statistics are float32, and would be rounded
    channels_first = result.attrs["data_format"].startswith("NC")
    shape = (-1, *[1] * (x.rank - 2)) if channels_first else (-1,)
    with np.errstate(all="ignore"):
        gain = _wide(scale) / np.sqrt(_wide(variance) + result.attrs["epsilon"])
    centre, gain, shift = (_constant(g, array.reshape(shape), x) for array in (_wide(mean), gain, _wide(offset)))
    return g.AddV2(g.Mul(g.Sub(x, centre), gain), shift)


def scale_into_weights(
    g: Builder,
    product: Value,
    x: Value,
    w: Value,
    added: Value | None,
    subtracted: Value | None,
    factor: Value | None,
    divisor: Value | None,
) -> Value | None:
    bias, scale = _bias(product, added, subtracted), _per_channel(factor or divisor, product)
    if bias is None or scale is None or product.dtype != "float32":
        return None
    if product.op == "DepthwiseConv2dNative":
        along_outputs = w.shape[2:]
    else:
        along_outputs = (-1, 1) if product.attrs.get("transpose_b") else (-1,)
    with np.errstate(all="ignore"):
        scale = 1 / scale if divisor else scale
        weights = _constant(g, w.array * scale.reshape(along_outputs), w)
    if not np.isfinite(weights.array).all():
        return None
    scaled = g.call(str(product.op), x, weights, **product.attrs)
    return g.AddV2(scaled, _constant(g, bias * scale, product)) if added or subtracted else scaled


def merge_biases(
    g: Builder, product: Value, added: Value | None, subtracted: Value | None, plus: Value | None, minus: Value | None
) -> Value | None:
    first, second = _bias(product, added, subtracted), _bias(product, plus, minus)
    if first is None or second is None or product.dtype != "float32":
        return None
    return g.AddV2(product, _constant(g, first + second, product))


def _window_padding(padded: Value, window: Value) -> dict[str, Any] | None:
    """The window op's attributes, with the Pad's zeros added to its own padding."""
    outer = np.array(padded.attrs["paddings"])
    assert window.layer
    if outer[[0, 3]].any() or window.attrs.get("data_format", "NHWC") != "NHWC":
        return None
    outer[1:3] += np.reshape(window.builder.registry.scope(window.layer.problem)["pads"], (2, 2))
    return window.attrs | {"padding": "EXPLICIT", "explicit_paddings": outer.reshape(-1).tolist()}


def pad_into_convolution(g: Builder, result: Value, padded: Value, x: Value, w: Value) -> Value | None:
    attrs = _window_padding(padded, result)
    return g.call(str(result.op), x, w, **attrs) if attrs else None


def pad_into_integer_convolution(
    g: Builder, result: Value, padded: Value, x: Value, w: Value, bias: Value
) -> Value | None:
    attrs = x.quant == padded.quant and _window_padding(padded, result)
    return g.call(str(result.op), x, w, bias, output_quant=result.quant, **attrs) if attrs else None


def pad_into_max_pool(g: Builder, result: Value, padded: Value, rectified: Value) -> Value | None:
    """Pooling skips its padding. Zeros change nothing among values that are not negative, if a window has any."""
    attrs = _window_padding(padded, result)
    if not attrs or not rectified.size:
        return None
    pads = np.reshape(attrs["explicit_paddings"], (4, 2))
    return g.MaxPool(rectified, **attrs) if (pads.max(axis=1) < result.attrs["ksize"]).all() else None


def integer_product(
    g: Builder, result: Value, activated: Value, product: Value, x: Value, w: Value, bias: Value | None
) -> Value | None:
    """Sums the stored integers, with the bias rounded to the sum's own scale."""
    offsets = _per_channel(bias, product)
    if not (x.quant and w.quant and result.quant) or offsets is None or not x.dtype == w.dtype == result.dtype:
        return None
    output_axis = 0 if product.attrs.get("transpose_b") else w.rank - 1
    scale = x.quant.scale[0] * np.array(w.quant.scale)
    if len(x.quant.scale) > 1 or (scale.size > 1 and (w.quant.axis != output_axis or scale.size != offsets.size)):
        return None
    steps = np.rint(offsets / scale)
    if scale.max() > result.quant.scale[0] / 2 or not (np.abs(steps) < 2**30).all():
        return None
    activation = {"Relu": "RELU", "Relu6": "RELU6"}.get(str(activated.op), "NONE")
    known = g.registry.op(str(product.op), quantized=True).attrs
    attrs = {name: value for name, value in product.attrs.items() if name in known} | {"activation": activation}
    return g.call(str(product.op), x, w, g.constant(steps.astype(np.int32)), output_quant=result.quant, **attrs)
