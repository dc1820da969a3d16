"""ONNX's elementwise ops that are more than a change of name."""

import math
from functools import partial, reduce

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import Unsupported
from kreg.frameworks.onnx_model import type_name
from kreg.graph.builder import Builder, Value

from .axes import along


def chain(g: Builder, *inputs: Value, op: str) -> Value:
    return reduce(partial(g.call, op), inputs)


def mean(g: Builder, *inputs: Value) -> Value:
    return chain(g, *inputs, op="AddV2") / len(inputs)


def divide(g: Builder, a: Value, b: Value) -> Value:
    return a / b if a.dtype in FLOATS else g.TruncateDiv(a, b)


def remainder(g: Builder, a: Value, b: Value, *, fmod: int) -> Value:
    return g.TruncateMod(a, b) if fmod else g.FloorMod(a, b)


def power(g: Builder, x: Value, exponent: Value) -> Value:
    if exponent.const and exponent.size == 1 and exponent.rank <= x.rank and exponent.array.item() == 2:
        return g.Square(x)
    if x.dtype not in FLOATS:
        return _whole_power(g, x, exponent.array)
    if x.dtype != exponent.dtype:
        return g.Pow(x.astype("float32"), exponent.astype("float32")).astype(x.dtype)
    return g.Pow(x, exponent)


def _whole_power(g: Builder, x: Value, exponents: Array) -> Value:
    """By squaring, which is exact."""
    if (exponents < 0).any() or (exponents % 1).any():
        raise Unsupported("an integer to a negative or fractional power needs float64")
    bits, result = exponents.astype(np.int64), None
    for bit in range(max(int(bits.max(initial=0)).bit_length(), 1)):
        factor = g.SelectV2(g.constant(bits >> bit & 1, "bool"), x, 1)
        result, x = result * factor if result else factor, x * x
    assert result
    return result


def shift(g: Builder, x: Value, bits: Value, *, direction: str) -> Value:
    """A shift that is negative, or of the type's width or more, moves every bit out."""
    wide, width = ("int64", 64) if x.dtype in ("int64", "uint32") else ("int32", 32)
    words, bits = x.astype(wide), bits.astype(wide)
    inside = g.LogicalAnd(g.GreaterEqual(bits, 0), g.Less(bits, width))
    if direction == "LEFT":
        return g.SelectV2(inside, g.LeftShift(words, bits), 0).astype(x.dtype)
    return g.RightShift(words, g.SelectV2(inside, bits, width - 1)).astype(x.dtype)


def bit_cast(g: Builder, x: Value, *, to: int) -> Value:
    return g.Bitcast(x.stored, type=type_name(to)).transpose(x.perm)


def is_infinite(g: Builder, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    if detect_negative and detect_positive:
        return g.IsInf(x)
    return g.Equal(x, -math.inf if detect_negative else math.inf if detect_positive else math.nan)


def clip(
    g: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    bounds = [min if low is None else low, max if high is None else high]
    known = [bound.array.item() if isinstance(bound, Value) and bound.const else bound for bound in bounds]
    if x.dtype in FLOATS and known in ([0, 6], [0, None]):
        return g.Relu6(x) if known[1] else g.Relu(x)
    for op, bound in zip(("Maximum", "Minimum"), bounds, strict=True):
        x = x if bound is None else g.call(op, x, bound)
    return x


def relu(g: Builder, x: Value) -> Value:
    return g.Relu(x) if x.dtype in FLOATS else g.Maximum(x, 0)


def elu(g: Builder, x: Value, *, alpha: float) -> Value:
    return g.Elu(x) if alpha == 1 else g.SelectV2(g.Less(x, 0), g.Expm1(x) * alpha, x)


def selu(g: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    if np.allclose([alpha, gamma], [1.67326324, 1.05070099], rtol=1e-7, atol=0):
        return g.Selu(x)
    return elu(g, x, alpha=alpha) * gamma


def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return g.Maximum(g.Minimum(x * alpha + beta, 1), 0)


def hard_swish(g: Builder, x: Value) -> Value:
    return x * hard_sigmoid(g, x)


def prelu(g: Builder, x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.rank == 1 and x.rank > 1:
        slope = slope.reshape(along(1, x.rank))
    return g.SelectV2(g.Less(x, 0), x * slope, x)


def gelu(g: Builder, x: Value, *, approximate: str) -> Value:
    return g.Gelu(x, approximate=approximate == "tanh")


def cast(g: Builder, x: Value, *, to: int) -> Value:
    return x.astype(type_name(to))


def cast_like(g: Builder, x: Value, like: Value) -> Value:
    return x.astype(like.dtype)
