"""The quantised ops of ONNX Runtime's own domain. Most take each tensor with its scale and zero point."""

from collections.abc import Sequence
from typing import Any

from kreg.graph.builder import Builder, Value

from . import movement, windows
from .axes import reduced
from .quantized import dequantize, matmul_integer, quantize, requantized
from .stored import integer_product
from .windows import Attribute


def _split(g: Builder, inputs: Sequence[Any], count: int) -> tuple[list[Value], list[Value]]:
    """`count` real inputs, and the result's scale and zero point."""
    inputs = [*inputs, None]
    reals = [dequantize(g, *inputs[3 * index : 3 * index + 3]) for index in range(count)]
    return reals, [inputs[3 * count], inputs[3 * count + 1] or g.constant(0, inputs[0].dtype)]


def elementwise(g: Builder, *inputs: Value | None, op: str) -> Value:
    reals, grid = _split(g, inputs, len(g.registry.op(op).inputs))
    return quantize(g, g.call(op, *reals), *grid)


def leaky_relu(g: Builder, *inputs: Value | None, alpha: float = 0.01) -> Value:
    (x,), grid = _split(g, inputs, 1)
    return quantize(g, g.LeakyRelu(x, alpha=alpha), *grid)


def concat(g: Builder, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    reals, grid = _split(g, [*inputs, scale, zero], len(inputs) // 3)
    return quantize(g, movement.concat(g, *reals, axis=axis), *grid)


def global_average_pool(g: Builder, *inputs: Value | None, channels_last: int = 0) -> Value:
    (x,), grid = _split(g, inputs, 1)
    return quantize(g, reduced(g, "Mean", x, range(2 - channels_last, x.rank - channels_last)), *grid)


def average_pool(
    g: Builder,
    *inputs: Value | None,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Attribute = None,
    strides: Attribute = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    ((x,), grid), channels = _split(g, inputs, 1), -1 if channels_last else 1
    walk: dict[str, Any] = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    counting: dict[str, Any] = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    y: Any = windows.pool(g, x.moveaxis(channels, 1), kind="average", **walk | counting)
    return quantize(g, y.moveaxis(1, channels), *grid)


def _padded(inputs: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """With None for the optional ones at the end."""
    return (*inputs, None, None, None)[:count]


def gemm(g: Builder, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = _padded(inputs, 9)
    a, b = (x.transpose((1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    by_column = bias if bias and bias.shape == b.shape[1:] else None
    sums = integer_product(g, "IntegerMatMul", a, b, a_zero, b_zero, by_column)
    sums, factor = sums + bias if bias and not by_column else sums, a_scale * alpha * b_scale
    return requantized(g, sums, factor / y_scale, y_zero) if y_scale else sums.astype("float32") * factor


def matmul_to_float(g: Builder, *inputs: Any) -> Value:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = _padded(inputs, 7)
    y = matmul_integer(g, a, b, a_zero, b_zero).astype(a_scale.dtype) * (a_scale * b_scale)
    return y + bias if bias else y


def dynamic_matmul(g: Builder, a: Value, b: Value, b_scale: Value, *rest: Value | None) -> Value:
    stored, scale, zero = g.DynamicQuantizeLinear(a)
    return matmul_to_float(g, stored, b, scale, b_scale, zero, *rest)
