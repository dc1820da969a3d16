"""y = sum((x - x_zero) (w - w_zero)) + bias, exactly, for 8-bit x and w of either sign.

x has one zero point, and w one for each output channel, or none. A float result is that integer, rounded once.
With `reduced_range`, int8 weights are clamped to [-64, 64], so that the sum of two products fits 16 bits.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.graph.builder import Builder, Value

from ..gemm.view import Gemm
from ..lib import windows
from ..movement.axes import one_type, scalar

REDUCED_RANGE = 64


def _check(x: Tensor, w: Tensor, op: dict[str, Any]) -> None:
    if not {x.dtype, w.dtype} <= {"int8", "uint8"} or op["out_type"] not in ("int32", *FLOATS):
        raise KregError(f"it takes int8 or uint8 to int32 or floats, not {x.dtype} and {w.dtype} to {op['out_type']}")
    scalar(op["x_zero"], "the input's zero point")
    one_type(x, op["x_zero"])
    one_type(w, op["w_zero"] or w)
    if op["reduced_range"] and w.dtype != "int8":
        raise KregError(f"reduced_range needs int8 weights, not {w.dtype}")
    if op["bias"].dtype != "int32" or any(op[name] and op[name].shape != w.shape[-1:] for name in ("bias", "w_zero")):
        raise KregError(f"the int32 bias and the weights' zero points need {w.shape[-1]} values each")


def matmul_shape(x: Tensor, w: Tensor, **op: Any) -> dict[str, Any]:
    """x may have any number of leading axes. w is one matrix, or has the same ones."""
    if w.rank < 2 or x.shape[-1:] != w.shape[-2:-1] or w.shape[:-2] not in ((), x.shape[:-2]):
        raise KregError(
            f"b must be a matrix with a row for each column of a, or a stack like a's; they are {w} and {x}"
        )
    _check(x, w, op)
    *stack, k, n = w.shape
    gemm = Gemm.of_matrices(math.prod(x.shape[len(stack) : -1]), n, k, False, False, math.prod(stack))
    return {"y": (*x.shape[:-1], n), "gemm": gemm, "groups": 1}


def conv_shape(x: Tensor, w: Tensor, **op: Any) -> dict[str, Any]:
    if w.rank != 4 or not all(w.shape):
        raise KregError(f"the filter must have 4 axes, none empty, not the shape {w.shape}")
    _check(x, w, op)
    sizes = windows.geometry(
        x.shape, w.shape[:2], op["strides"], op["padding"], op["explicit_paddings"], op["dilations"]
    )
    (images, _, _, channels), (_, _, depth, filters) = x.shape, w.shape
    groups = channels // depth
    if not groups or channels % depth or filters % groups:
        raise KregError(f"{channels} input channels do not make whole groups for the filter {w}")
    gemm = Gemm("x", "w", images, depth, filters, sizes["rows"], sizes["cols"], channels, b_strides=(filters, 1))
    return {"y": (images, sizes["P"], sizes["Q"], filters), "gemm": gemm, "groups": groups}


def _centred(values: Array, zero: Array | None) -> Array:
    """In float64, which holds every sum exactly and has a fast matrix product."""
    return values.astype(np.float64) - (0 if zero is None else zero.reshape(-1))


def _weights(w: Array, zero: Array | None, reduced_range: bool) -> Array:
    return _centred(np.clip(w, -REDUCED_RANGE, REDUCED_RANGE) if reduced_range else w, zero)


def matmul(x: Array, w: Array, x_zero: Array, bias: Array, w_zero: Array | None, reduced_range: bool) -> Array:
    return _centred(x, x_zero) @ _weights(w, w_zero, reduced_range) + bias


def conv(x: Array, w: Array, x_zero: Array, bias: Array, w_zero: Array | None, **op: Any) -> Array:
    gemm, groups, weights = op["gemm"], op["groups"], _weights(w, w_zero, op["reduced_range"])
    total = np.zeros((groups, gemm.m, gemm.n // groups))
    for r, s, tap in windows.taps(_centred(x, x_zero), gemm.rows, gemm.cols):
        pixels = tap.reshape(gemm.m, groups, gemm.channels).swapaxes(0, 1)
        total += pixels @ weights[r, s].reshape(gemm.channels, groups, -1).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(op["y"].shape) + bias


def _sample(pick: Picker, x: Shape, w: Shape, attrs: dict[str, Any]) -> Sample:
    kind = pick.choice("w_type", ["int8", "uint8", "reduced"])
    dtype, attrs = ("int8", attrs | {"reduced_range": True}) if kind == "reduced" else (kind, attrs)
    inputs: dict[str, Any] = {"x": x, "w": Tensor(w, dtype, pick.choice("const", [True, False])), "x_zero": ()}
    inputs |= {"bias": w[-1:]} | ({"w_zero": Tensor(w[-1:], dtype)} if pick.choice("w_zero", [False, True]) else {})
    return Sample(inputs, attrs | {"out_type": pick.choice("out_type", ["float32", "int32"])})


def matmul_samples(pick: Picker) -> Sample:
    m, n, k = pick.size("m", most=34), pick.size("n"), pick.size("k", long=1100)
    of_x, of_w = pick.choice("batch", [((), ()), ((2,), ()), ((3,), (3,))])
    return _sample(pick, (*of_x, m, k), (*of_w, k, n), {})


def conv_samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick)
    depth, filters, groups = pick.size("channels", most=34), pick.size("filters", most=66), 1
    kind = pick.choice("groups", ["one", "one", "two", "depthwise"])
    if kind != "one":
        depth, filters, groups = (depth, 2 * filters, 2) if kind == "two" else (1, filters, filters)
    return _sample(pick, (pick.size("batch", most=2), *extents, depth * groups), (*taps, depth, filters), attrs)


def as_floats(g: Builder, sums: Value) -> Value | None:
    """A float result can take its scale, bias and activation as an epilogue."""
    return (
        g.call(str(sums.op), **sums.inputs, **sums.attrs | {"out_type": "float32"}) if sums.dtype == "int32" else None
    )


def examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    x = g.Cast(g.Abs(activation((5, 24))), DstT="uint8")
    w, bias = g.constant(np.int8(weights((24, 9)).array * 20)), g.constant(np.zeros(9, np.int32))
    sums = g.IntegerMatMul(x, w, g.constant(np.uint8(3)), bias)
    yield g.Relu(g.Mul(g.Cast(sums, DstT="float32"), weights((9,))))
