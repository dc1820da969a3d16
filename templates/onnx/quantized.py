"""ONNX's quantised ops. Products sum the stored integers; scales are applied in float32, as ONNX Runtime does."""

from typing import Any

import numpy as np

from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.onnx_model import type_name
from kreg.graph.builder import Builder, Value

from .axes import along, axis_of, taken
from .packed import dequantized_blocks
from .stored import integer_product
from .windows import Attribute, as_planar, channels_first, walks_of


def _spread(g: Builder, parameter: Value | None, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, as float32 that broadcasts against x."""
    parameter = parameter.astype("float32") if parameter else g.constant(0, "float32")
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.rank)
    if block_size:
        return taken(g, parameter, axis, np.arange(x.shape[axis]) // block_size)
    if parameter.shape != (x.shape[axis],):
        raise KregError(f"its scale and zero point need one value, or {x.shape[axis]}, not {parameter.shape}")
    return parameter.reshape(along(axis, x.rank))


def dequantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = type_name(output_dtype) if output_dtype else scale.dtype
    if block_size and (weights := dequantized_blocks(g, x, scale, zero, axis, block_size, dtype)):
        return weights
    grid = (_spread(g, parameter, x, axis, block_size) for parameter in (scale, zero))
    return g.DequantizeLinear(x, *grid).astype(dtype)


def quantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = zero.dtype if zero else type_name(output_dtype) if output_dtype else "uint8"
    if dtype not in ("int8", "uint8", "int16", "uint16") or scale.dtype != "float32":
        raise Unsupported(f"only float32 scales and 8- or 16-bit integers are supported, not {scale.dtype} and {dtype}")
    grid, limits = (_spread(g, parameter, x, axis, block_size) for parameter in (scale, zero)), np.iinfo(dtype)
    return g.QuantizeLinear(x.astype("float32"), *grid, out_type=dtype, low=float(limits.min), high=float(limits.max))


def requantized(g: Builder, sums: Value, factor: Value, zero: Value) -> Value:
    return quantize(g, sums.astype("float32") * factor, g.constant(1, "float32"), zero)


def _by_row(parameter: Value, a: Value) -> Value:
    return parameter.reshape((-1, 1)) if parameter.rank == 1 < a.rank and parameter.size > 1 else parameter


def matmul_integer(g: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    """Zero points that the op does not take come off afterwards, times the other operand's sums."""
    if b.rank == 1:
        y = matmul_integer(g, a, b.reshape((b.size, 1)), a_zero, b_zero)
        return y.reshape(y.shape[:-1])
    if a.rank == 1:
        y = matmul_integer(g, a.reshape((1, a.size)), b, a_zero, b_zero)
        return y.reshape((*y.shape[:-2], y.shape[-1]))
    if a_zero and a_zero.size > 1:
        sums = matmul_integer(g, g.constant(np.ones((1, a.shape[-1])), "uint8"), b, None, b_zero)
        return matmul_integer(g, a, b, None, b_zero) - _by_row(a_zero, a).astype("int32") * sums
    if b_zero and any(extent != 1 for extent in b_zero.shape[:-1]):
        sums = matmul_integer(g, a, g.constant(np.ones((a.shape[-1], 1)), "int8"), a_zero)
        return matmul_integer(g, a, b, a_zero) - sums * b_zero.astype("int32")
    if b.rank > 2:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (x if x.shape[:-2] == stack else g.BroadcastTo(x, (*stack, *x.shape[-2:])) for x in (a, b))
    return integer_product(g, "IntegerMatMul", a, b, a_zero, b_zero, None)


def linear_matmul(g: Builder, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    factor = (_by_row(a_scale, a) * b_scale / y_scale).astype("float32")
    return requantized(g, matmul_integer(g, a, b, a_zero, b_zero), factor, y_zero)


def conv_integer(
    g: Builder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    pads: Attribute = None,
    strides: Attribute = None,
    dilations: Attribute = None,
    out_type: str = "int32",
) -> Value:
    image, weights, attrs = as_planar(x, w, walks_of(x, w.shape[2:], auto_pad, pads, strides, dilations), group)
    sums = integer_product(g, "IntegerConv2D", image, weights, x_zero, w_zero, bias, out_type=out_type, **attrs)
    return channels_first(sums, x.rank)


def linear_conv(
    g: Builder,
    *inputs: Value,
    auto_pad: str,
    group: int,
    pads: Attribute = None,
    strides: Attribute = None,
    dilations: Attribute = None,
) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    walk: dict[str, Any] = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    sums = conv_integer(g, x, w, x_zero, w_zero, *bias, group=group, out_type="float32", **walk)
    return requantized(g, sums, (x_scale * w_scale / y_scale).reshape(along(1, x.rank)), y_zero)
