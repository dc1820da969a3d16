"""Holds the references, and the [tflite.*] mappings, to LiteRT's reference kernels."""

import pytest

from kreg.capture.models import open_model

ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


def window(s):
    strides = {"stride_h": int(s.rng.integers(1, 3)), "stride_w": int(s.rng.integers(1, 4))}
    return strides | {"padding": s.rng.choice(["SAME", "VALID"])} | fused(s)


def fused(s):
    return {"fused_activation_function": s.rng.choice(ACTIVATIONS)}


def add_products(s):
    dilation = {"dilation_hfactor": int(s.rng.integers(1, 3)), "dilation_wfactor": int(s.rng.integers(1, 3))}
    x = s.input((2, 13, 14, 6))
    for depth in (6, 3):
        s.op("CONV_2D", [x, *s.weights((8, 3, 2, depth), 0, x)], "Conv2DOptions", **window(s), **dilation)
    for multiplier in (1, 2):
        options = window(s) | dilation | {"depth_multiplier": multiplier}
        s.op("DEPTHWISE_CONV_2D", [x, *s.weights((1, 3, 3, 6 * multiplier), 3, x)], "DepthwiseConv2DOptions", **options)
    weights, bias = s.weights((5, 3, 3, 6), 0, x)
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2} | fused(s)
    s.op("TRANSPOSE_CONV", [s.constant([2, 26, 27, 5]), weights, x, bias], "TransposeConvOptions", **options)
    for keep in (False, True):
        inputs = [x, *s.weights((90, 6), 0, x)]
        s.op("FULLY_CONNECTED", inputs if keep else inputs[:2], "FullyConnectedOptions", keep_num_dims=keep, **fused(s))
    if s.dtype != "uint8":
        s.op("BATCH_MATMUL", [x, s.input((2, 13, 9, 6))], "BatchMatMulOptions", s.quant(0.2), adj_y=True)


def add_elementwise(s):
    x = s.input((2, 31, 17, 8))
    for other in (s.input((2, 31, 17, 8)), s.input((8,))):
        for kind in ("Add", "Sub", "Mul"):
            s.op(kind.upper(), [x, other], f"{kind}Options", s.quant(2**-4), **fused(s))
        s.op("PRELU", [x, other])
        if s.dtype != "uint8":
            s.op("SQUARED_DIFFERENCE", [x, other], quant=s.quant(0.1))
    for kind in ("RELU", "RELU6", "HARD_SWISH", *(["ELU", "EXP"] if s.dtype != "uint8" else [])):
        s.op(kind, [x])
    s.op("LEAKY_RELU", [x], "LeakyReluOptions", alpha=0.13)
    s.op("GELU", [x], "GeluOptions", approximate=bool(s.rng.integers(2)))
    s.op("LOGISTIC", [x], quant=s.quant(1 / 256, -128))
    s.op("TANH", [x], quant=s.quant(1 / 128, 0))
    if s.dtype == "int8":
        s.op("RSQRT", [s.input((2000,), s.quant(s.rng.uniform(0.001, 0.1), -128))], quant=s.quant(0.02))
    if s.dtype != "float32":
        s.op("DEQUANTIZE", [x], dtype="float32")
        s.op("QUANTIZE", [s.input((4000,), dtype="float32")], quant=s.quant(2**-7))
        for dtype in ("int8", "uint8"):
            s.op("QUANTIZE", [x], dtype=dtype)


def add_reductions(s):
    x = s.input((2, 11, 12, 30))
    same = s.model.quant(x)
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        s.op(kind, [x], "Pool2DOptions", same, filter_height=3, filter_width=2, **window(s))
    for axes in ([1, 2], [-1], [0, 2]):
        for quant in (same, s.quant(2**-6)):
            s.op("MEAN", [x, s.constant(axes)], "ReducerOptions", quant, keep_dims=bool(s.rng.integers(2)))
    s.op("SUM", [x, s.constant([1])], "ReducerOptions", s.quant(0.3))
    s.op("REDUCE_MAX", [x, s.constant([1])], "ReducerOptions", same)
    s.op("ARG_MAX", [x, s.constant([3])], "ArgMaxOptions", dtype="int32", output_type="int32")
    for beta in (1.0, 0.3, 9.0):
        s.op("SOFTMAX", [x], "SoftmaxOptions", s.quant(1 / 256, -128), beta=beta)


def add_movement(s):
    x = s.input((2, 6, 9, 8))
    same = s.model.quant(x)
    other = s.input((2, 6, 9, 8), None if s.dtype == "uint8" else same)
    s.op("CONCATENATION", [x, other], "ConcatenationOptions", same, axis=int(s.rng.integers(-1, 3)))
    pads = s.constant([[0, 0], [1, 2], [2, 0], [0, 3]])
    s.op("PAD", [x, pads], quant=same)
    s.op("MIRROR_PAD", [x, pads], "MirrorPadOptions", same, mode="SYMMETRIC")
    s.op("RESHAPE", [x, s.constant([-1, 4])], quant=same)
    s.op("TRANSPOSE", [x, s.constant([0, 3, 1, 2])], quant=same)
    bounds = [s.constant(values) for values in ([0, 1, 7, 0], [2, 5, 0, 8], [1, 2, -3, 1])]
    s.op("STRIDED_SLICE", [x, *bounds], "StridedSliceOptions", same, end_mask=4, shrink_axis_mask=1)
    s.op("SPLIT", [s.constant(3), x], "SplitOptions", same, outputs=2, num_splits=2)
    s.op("PACK", [x, x], "PackOptions", same, values_count=2, axis=1)
    s.op("GATHER", [x, s.constant([4, 0])], "GatherOptions", same, axis=2)
    s.op("DEPTH_TO_SPACE", [x], "DepthToSpaceOptions", same, block_size=2)
    s.op("SPACE_TO_BATCH_ND", [x, s.constant([2, 3]), s.constant([[1, 1], [0, 3]])], quant=same)
    for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        size = s.constant(s.rng.integers(1, 30, 2))
        s.op("RESIZE_BILINEAR", [x, size], "ResizeBilinearOptions", same, **mode)
        s.op("RESIZE_NEAREST_NEIGHBOR", [x, size], "ResizeNearestNeighborOptions", same, **mode)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
@pytest.mark.parametrize("add", [add_products, add_elementwise, add_reductions, add_movement])
def test_references_give_litert_s_values(sketch, disagreements, add, dtype):
    s = sketch(dtype)
    for _ in range(2 if dtype == "float32" else 12):
        add(s)
    pack = s.capture()
    assert len(pack.graph.nodes) >= len(s.model.graph.operators)
    assert disagreements(pack) == []


def test_references_give_litert_s_values_on_trained_models(test_data, disagreements):
    models = sorted(test_data.glob("models/*/*.tflite"))
    assert len(models) >= 5
    for model in models:
        assert disagreements(open_model(model)) == [], model
