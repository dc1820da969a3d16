"""Mappings against ONNX Runtime, where no node test decides. The ops' references stand in for their kernels."""

import random

import numpy as np
import pytest

from kreg.graph.evaluator import value_of
from kreg.graph.tracing import traced

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
import_onnx = pytest.importorskip("kreg.importers.onnx").import_onnx
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def agreed_ops(registry, body, outputs, x, opset=17, tolerance=1e-5, **constants):
    """Holds the graph's results to ONNX Runtime's, and gives its ops."""
    text = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]> g () => () {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(c), name) for name, c in constants.items())
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    wanted = runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    straight = traced(registry, import_onnx(model, registry), {"x": x})
    graph, values = straight.graph, {straight.graph.inputs[key]: array for key, array in straight.feeds.items()}
    producers = {name: layer for layer in graph.layers for name in layer.outputs.values()}
    for name, want in zip(outputs.split(), wanted, strict=True):
        got = value_of(registry, producers, graph.outputs[name], graph.constants.get, values, rounded=True)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), body
        np.testing.assert_allclose(got, want, 1e-5, tolerance, err_msg=f"{name} of {body}")
    return [layer.problem.op for layer in graph.layers]


@pytest.mark.parametrize("seed", range(12))
def test_resize_at_awkward_scales(registry, seed):
    rng = random.Random(seed)
    scales = np.float32([1, 1, *rng.choices([0.3, 0.6, 0.7, 1.1, 1.2, 1.4, 1.7, 2.2], k=2)])
    mode, rounding = rng.choice(["nearest", "nearest", "linear"]), rng.choice(["floor", "ceil", "round_prefer_floor"])
    places = rng.choice(["asymmetric", "half_pixel", "align_corners"])
    attrs = f'mode = "{mode}", nearest_mode = "{rounding}", coordinate_transformation_mode = "{places}"'
    agreed_ops(registry, f"y = Resize <{attrs}> (x, , s)", "y", normal(1, 2, 10, 20), s=scales)
    agreed_ops(registry, f'y = Resize <mode = "{mode}"> (x, s)', "y", normal(1, 2, 10, 20), 10, s=scales)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools_that_overhang_and_their_indices(registry, rank):
    walk = f"kernel_shape = {[3] * rank}, strides = {[2] * rank}, pads = {[1] * 2 * rank}, ceil_mode = 1"
    body = f"a = AveragePool <{walk}, count_include_pad = 1> (x) y, at = MaxPool <{walk}, storage_order = 1> (x)"
    agreed_ops(registry, body, "a y at", normal(2, 3, *(8, 6, 4)[:rank]), 19)


def test_grouped_volumes(registry):
    walk = "group = 2, strides = [2, 1, 2], dilations = [1, 2, 1], pads = [1, 0, 1, 0, 1, 1]"
    body = f"y = Conv <{walk}> (x, w) z = ConvTranspose <{walk}, output_padding = [1, 0, 0]> (x, v)"
    agreed_ops(registry, body, "y z", normal(1, 4, 4, 5, 4), w=normal(6, 2, 2, 2, 3), v=normal(4, 3, 2, 2, 3))


@pytest.mark.parametrize(
    ("op", "gates", "attrs"),
    [
        ("RNN", 1, "clip = 0.7"),
        ("GRU", 3, "clip = 0.7"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("LSTM", 4, "clip = 0.7"),
    ],
)
def test_both_directions_with_lengths(registry, op, gates, attrs):
    more, outputs = (", h, p", "y last cell") if op == "LSTM" else ("", "y last")
    attrs = f'hidden_size = 4, direction = "bidirectional", {attrs}'
    body = f"{outputs.replace(' ', ', ')} = {op} <{attrs}> (x, w, r, b, n, h{more})"
    weights = {
        "w": normal(2, gates * 4, 3),
        "r": normal(2, gates * 4, 4),
        "b": normal(2, gates * 8),
        "p": normal(2, 12),
    }
    agreed_ops(registry, body, outputs, normal(5, 3, 3), n=np.int32([5, 0, 2]), h=normal(2, 3, 4), **weights)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grids_that_leave_the_image(registry, mode, padding):
    body = f'y = GridSample <mode = "{mode}", padding_mode = "{padding}"> (x, grid)'
    agreed_ops(registry, body, "y", normal(2, 3, 4, 5), 20, grid=normal(2, 3, 6, 2))


def test_a_detector_s_suppression(registry):
    body = "y = NonMaxSuppression <center_point_box = 1> (boxes, x, most, overlap, least)"
    settings = {"most": [7], "overlap": np.float32([0.2]), "least": np.float32([0.3])}
    agreed_ops(registry, body, "y", normal(2, 3, 60), boxes=np.abs(normal(2, 60, 4)), **settings)


@pytest.mark.parametrize("opset", [13, 21])
def test_dequantised_products_sum_the_integers(registry, opset):
    body = """q = QuantizeLinear (x, step, zero) image = DequantizeLinear (q, step, zero)
        filter = DequantizeLinear <axis = 0> (w, scales, zeros) y = Conv <pads = [1, 1, 1, 1]> (image, filter)"""
    grid = {
        "step": np.float32(0.02),
        "zero": np.uint8(120),
        "scales": np.float32([0.01, 0.03]),
        "zeros": np.int8([0, 3]),
    }
    ops = agreed_ops(registry, body, "y", normal(1, 3, 5, 5), opset, w=np.int8(normal(2, 3, 3, 3) * 30), **grid)
    assert "IntegerConv2D" in ops and "Conv2D" not in ops


def test_the_quantised_ops_of_onnx_runtime(registry):
    body = """q = QuantizeLinear (x, s, z) a = com.microsoft.QLinearAdd (q, s, z, q, t, z, t, z)
        c = com.microsoft.QLinearConcat <axis = 1> (t, z, a, t, z, q, s, z)
        p = com.microsoft.QLinearGlobalAveragePool (c, t, z, s, z) f = Flatten (p)
        y = com.microsoft.QGemm <transB = 1> (f, s, z, w, s, z, b, t, z)"""
    grid = {"s": np.float32(0.021), "t": np.float32(0.047), "z": np.uint8(120), "b": np.int32([500, -900])}
    w = RNG.integers(0, 256, (2, 6), np.uint8)
    agreed_ops(registry, body, "a c p y", normal(1, 3, 5, 5), tolerance=0, w=w, **grid)


@pytest.mark.parametrize(
    ("a", "b", "b_zero"),
    [
        ((2, 3, 4, 5), (2, 3, 5, 6), ()),
        ((4, 5), (3, 5, 6), (3, 1, 6)),
        ((2, 1, 4, 5), (3, 5, 2), ()),
        ((5,), (2, 5, 3), ()),
    ],
)
def test_stacks_of_integer_matrices_use_the_integer_product(registry, a, b, b_zero):
    x, w, w_zero = (RNG.integers(0, 256, shape, np.uint8) for shape in (a, b, b_zero))
    ops = agreed_ops(registry, "y = MatMulInteger (x, w, z, v)", "y", x, tolerance=0, w=w, z=np.uint8(9), v=w_zero)
    assert "IntegerMatMul" in ops and "BatchMatMulV2" not in ops


def test_splitting_into_a_sequence(registry):
    body = """parts = SplitToSequence <axis = 1> (x, three) rest = SequenceErase (parts, first)
        y = ConcatFromSequence <axis = 1> (rest)
        rows = SplitToSequence <keepdims = 0> (x) z = SequenceAt (rows, first)"""
    agreed_ops(registry, body, "y z", normal(2, 8), three=3, first=0)
