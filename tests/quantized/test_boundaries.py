"""Holds the references to LiteRT where results lie next to half a step, so that the last bit of a factor decides."""

import numpy as np
import pytest

from kreg.cases.references import reference
from kreg.core.problem import Quant, Tensor

NEAR_TIES = [0.5, 1.5, 0.25, 0.75, 2.5, 1 / 6]  # factors that put many whole numbers half-way between two steps


def any_scale(s, around=0.03):
    return float(np.float32(around * s.rng.uniform(0.5, 2)))


def on(s, scale, dtype=None):
    return s.quant(scale, int(s.rng.integers(-20, 20)), dtype)


def near_tie(s, natural, dtype=None):
    return on(s, natural / s.rng.choice(NEAR_TIES), dtype)


def add_products(s):
    """With weights of zero the sums are the biases, which stand around each boundary, up to 2**27."""
    x_scale, w_scale, y_scale = any_scale(s), any_scale(s, 1e-6), any_scale(s)
    boundaries = (np.arange(-100, 100, 7) + 0.5) * y_scale / (x_scale * w_scale)
    sums = (np.round(boundaries)[:, None] + np.arange(-6, 7)).reshape(-1)
    count, w_quant, y = sums.size, s.quant(w_scale, 0), on(s, y_scale)
    if s.dtype == "int8" and s.rng.random() < 0.5:
        w_quant = Quant(w_quant.scale * count, (0,) * count, 0)
    bias_scales = tuple(float(np.float32(x_scale * scale)) for scale in w_quant.scale)
    bias = s.constant(sums, quant=Quant(bias_scales, (0,) * len(bias_scales), 0))

    def zeros(shape, axis=0):
        quant = Quant(w_quant.scale, w_quant.zero_point, axis)
        return s.constant(np.full(shape, w_quant.zero_point[0]), s.dtype, quant)

    x, window = s.input((1, 1, 1, 1), on(s, x_scale)), {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    dense = window | {"dilation_hfactor": 1, "dilation_wfactor": 1}
    s.op("CONV_2D", [x, zeros((count, 1, 1, 1)), bias], "Conv2DOptions", y, **dense)
    options = dense | {"depth_multiplier": count}
    s.op("DEPTHWISE_CONV_2D", [x, zeros((1, 1, 1, count), 3), bias], "DepthwiseConv2DOptions", y, **options)
    operands = [s.constant([1, 1, 1, count]), zeros((count, 1, 1, 1)), x, bias]
    s.op("TRANSPOSE_CONV", operands, "TransposeConvOptions", y, **window)
    s.op("FULLY_CONNECTED", [x, zeros((count, 1)), bias], "FullyConnectedOptions", y)


def add_pairs(s):
    a_scale, b_scale = any_scale(s), any_scale(s)
    a, b = s.input((300, 40), on(s, a_scale)), s.input((1, 40), on(s, b_scale))
    s.op("MUL", [a, b], "MulOptions", near_tie(s, a_scale * b_scale))
    for natural in (a_scale * b_scale, a_scale):
        s.op("PRELU", [a, b], quant=near_tie(s, natural))
    for kind in ("Add", "Sub"):
        s.op(kind.upper(), [a, b], f"{kind}Options", near_tie(s, s.rng.choice([a_scale, b_scale])))
    if s.dtype == "int8":
        column = s.input((300, 1), on(s, a_scale))
        s.op("BATCH_MATMUL", [column, b], "BatchMatMulOptions", near_tie(s, a_scale * b_scale))
        s.op("SQUARED_DIFFERENCE", [a, b], quant=near_tie(s, a_scale**2))


def add_singles(s):
    scale = any_scale(s)
    x = s.input((2000,), on(s, scale))
    for kind in ("RELU", "RELU6", "HARD_SWISH", *(["ELU"] if s.dtype == "int8" else [])):
        s.op(kind, [x], quant=near_tie(s, scale))
    for natural in (scale, scale * float(np.float32(0.13))):
        s.op("LEAKY_RELU", [x], "LeakyReluOptions", near_tie(s, natural), alpha=0.13)
    s.op("GELU", [x], "GeluOptions", near_tie(s, scale), approximate=bool(s.rng.integers(2)))
    s.op("LOGISTIC", [x], quant=s.quant(1 / 256, -128))
    s.op("TANH", [x], quant=s.quant(1 / 128, 0))
    for dtype in ("int8", "uint8"):
        s.op("QUANTIZE", [x], quant=near_tie(s, scale, dtype), dtype=dtype)
    halves = s.op("DEQUANTIZE", [x], dtype="float32")
    s.op("QUANTIZE", [halves], quant=near_tie(s, scale))
    if s.dtype == "int8":
        s.op("EXP", [x], quant=near_tie(s, np.exp(scale * int(s.rng.integers(-9, 9))) / 11))
        s.op("RSQRT", [s.input((2000,), s.quant(scale, -128))], quant=near_tie(s, scale**-0.5 / 33))
    else:
        target = near_tie(s, scale)
        s.op("CONCATENATION", [x, s.input((2000,), target)], "ConcatenationOptions", target, axis=0)
    rows = s.input((1, 300, 3, 2), on(s, scale))
    s.op("SUM", [rows, s.constant([2])], "ReducerOptions", near_tie(s, scale))
    for axes, count in (([2], 3), ([2, 3], 6)):
        s.op("MEAN", [rows, s.constant(axes)], "ReducerOptions", near_tie(s, scale / count))
    s.op(
        "MEAN",
        [s.input((1, 3, 2, 300), on(s, scale)), s.constant([1, 2])],
        "ReducerOptions",
        near_tie(s, scale / 6),
        keep_dims=True,
    )
    # An activation's bound lies half-way between two steps.
    bounded = s.quant(6 / (int(s.rng.integers(40, 120)) + 0.5), 0)
    s.op("ADD", [x, x], "AddOptions", bounded, fused_activation_function="RELU6")


@pytest.mark.parametrize("rounds", [4, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("add", [add_products, add_pairs, add_singles])
def test_references_round_as_litert_does(sketch, disagreements, add, dtype, rounds):
    s = sketch(dtype, rounds)
    for _ in range(rounds):
        add(s)
    pack = s.capture()
    assert len(pack.graph.nodes) >= len(s.model.graph.operators)

    assert disagreements(pack) == []


def test_a_uint8_convolution_multiplies_its_scales_in_float64(registry):
    x = Tensor((1, 1, 1, 1), "uint8", quant=Quant((0.25916847586631775,), (0,)))
    w = Tensor((1, 1, 1, 1), "uint8", quant=Quant((0.0012208805419504642,), (0,)))
    problem = registry.problem("Conv2D", {"x": x, "w": w}, output_quant=Quant((0.02352946251630783,), (0,)))
    inputs = {"x": np.full(x.shape, 60, np.uint8), "w": np.full(w.shape, 101, np.uint8)}
    assert reference(registry, problem, inputs)["y"].item() == 81
