"""Quantised ops on one 8-bit tensor. Each is a table of 256 results, which is worked out with its shape."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import Unsupported
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..elementwise.unary import erfc
from . import picks
from .fixedpoint import Grid, Requantizer, grid, high_product, rescale, shift_right, split_factor

Tabulator = Callable[[Grid, Grid, dict[str, Any]], Array]


def _tabulated(function: Tabulator) -> Callable[..., dict[str, Any]]:
    """Makes a shape function of one that gives the result for each of the input's stored values, lowest first."""

    def shape(x: Tensor, **op: Any) -> dict[str, Any]:
        source, target = grid(x, "the input"), grid(Tensor(x.shape, x.dtype, quant=op["output_quant"]), "the output")
        with np.errstate(all="ignore"):
            return {"y": x.shape, "results": function(source, target, op).tolist(), "lowest": source.low}

    return shape


def _real(function: Callable[[Array, dict[str, Any]], Array]) -> Callable[..., dict[str, Any]]:
    """The same for a function of real numbers, which LiteRT evaluates in float32."""

    def table(source: Grid, target: Grid, op: dict[str, Any]) -> Array:
        values = source.scale * (source.codes - source.zero).astype(np.float32)
        results = function(values.astype(np.float64), op).astype(np.float32)
        return target.nearest(results * (np.float32(1) / target.scale))

    return _tabulated(table)


def _clamped(activation: str) -> Callable[..., dict[str, Any]]:
    def table(source: Grid, target: Grid, op: dict[str, Any]) -> Array:
        requant = Requantizer.onto(target, source.in_steps_of(target), op["rounding"], activation)
        return requant(source.codes - source.zero)

    return _tabulated(table)


def _sigmoid(x: Array, op: dict[str, Any]) -> Array:
    return 1 / (1 + np.exp(-x).astype(np.float32))


def _gelu(x: Array, op: dict[str, Any]) -> Array:
    """Each step is rounded to float32, as LiteRT's are."""
    x = x.astype(np.float32)
    if op["approximate"]:
        inner = np.float32(math.sqrt(2 / math.pi)) * (x + np.float32(0.044715) * x * x * x)
        return x / 2 * (1 + np.tanh(inner.astype(np.float64)).astype(np.float32))
    return x / 2 * erfc((x * np.float32(-math.sqrt(0.5))).astype(np.float64)).astype(np.float32)


sigmoid, gelu = _real(_sigmoid), _real(_gelu)
tanh = _real(lambda x, op: np.tanh(x))
exp = _real(lambda x, op: np.exp(x))
elu = _real(lambda x, op: np.where(x < 0, np.expm1(x), x))
relu, relu6 = _clamped("RELU"), _clamped("RELU6")


@_tabulated
def leaky_relu(source: Grid, target: Grid, op: dict[str, Any]) -> Array:
    x = source.codes - source.zero
    slope = float(source.scale) * float(np.float32(op["alpha"])) / float(target.scale)
    below = Requantizer.onto(target, slope, op["rounding"])
    return np.where(x < 0, below(x), Requantizer.onto(target, source.in_steps_of(target), op["rounding"])(x))


@_tabulated
def hard_swish(source: Grid, target: Grid, op: dict[str, Any]) -> Array:
    """x * relu6(x + 3) / 6 in 16-bit fixed point."""

    def split(factor: np.float32) -> tuple[int, int]:
        multiplier, shift = split_factor(float(factor))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), shift

    def saturated(values: Array, bits: int) -> Array:
        return np.clip(values << bits, -(2**15), 2**15 - 1)

    x, fine_scale = (source.codes - source.zero) << 7, source.scale / np.float32(128)
    multiplier, shift = split(fine_scale / target.scale)
    if shift > 0:
        raise Unsupported("the output's scale must be at least 1/128 of the input's")
    gate_multiplier, gate_shift = split(fine_scale / np.float32(3 / 2**15))
    gate = high_product(saturated(x, max(gate_shift - 1, 0)), gate_multiplier, 15)
    gate = saturated(gate, 1) if gate_shift > 0 else shift_right(gate, -gate_shift)
    product = ((gate + 2**15) >> 1) * high_product(x, multiplier, 15)
    return target.nearest(shift_right(np.sign(product) * (np.abs(product) >> 15), -shift))


@cache
def _inverse_root(value: int) -> tuple[int, int]:
    """1 / sqrt(value) as (multiplier, shift), by five Newton steps on numbers with three integer bits."""
    if value <= 1:
        return 2**31 - 1, 0
    pairs = (31 - value.bit_length()) // 2 - 1
    half_value = int(shift_right((value << 2 * pairs) >> 1, 1))
    root = 2**28
    for _ in range(5):
        cube = int(high_product(high_product(root, root), root)) << 6
        root = int(high_product(3 * 2**27, root) - high_product(half_value, min(cube, 2**31 - 1))) << 3
    root = int(high_product(root, round(2**30.5)))
    return (root << pairs - 11, 0) if pairs > 11 else (root, pairs - 11)


@_tabulated
def rsqrt(source: Grid, target: Grid, op: dict[str, Any]) -> Array:
    """Inputs at or below zero give the greatest stored value."""
    multiplier, shift = split_factor(1 / float(np.sqrt(source.scale) * target.scale))
    roots = [_inverse_root(int(value)) for value in source.codes - source.zero]
    wide = np.array([rescale(1, root, root_shift + 20) for root, root_shift in roots])
    return np.where(source.codes > source.zero, target.nearest(rescale(wide, multiplier, shift - 20)), target.high)


def look_up(x: Array, results: list[int], lowest: int) -> Array:
    return np.array(results)[x.astype(np.int64) - lowest]


def samples(pick: Picker) -> Sample:
    x = picks.activations(pick, "x", picks.any_shape(pick))
    return Sample({"x": x}, {}, picks.output(pick, pick.choice("spread", [0.0043, 0.031])))


def rounded_samples(pick: Picker) -> Sample:
    sample = samples(pick)
    return Sample(sample.inputs, picks.rounding(pick), sample.output_quant)
