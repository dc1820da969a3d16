"""ONNX's block-quantised weights, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import kreg
from kreg.graph.evaluator import value_of
from kreg.graph.tracing import traced

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
import_onnx = pytest.importorskip("kreg.importers.onnx").import_onnx
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RNG.integers(limits.min, limits.max + 1, shape).astype(dtype)


def model_of(body, x, constants, shape=None):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g () => () {{{body}}}'
    )
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", kind, shape or x.shape))
    model.graph.output.append(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(c, name) for name, c in constants.items())
    return model


def theirs(model, x):
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def agreed_ops(registry, body, x, **constants):
    """Holds the references' result to ONNX Runtime's, and gives the graph's ops."""
    model = model_of(body, x, constants)
    graph = traced(registry, import_onnx(model, registry), {"x": x}).graph
    producers = {name: layer for layer in graph.layers for name in layer.outputs.values()}
    got = value_of(registry, producers, graph.outputs["y"], graph.constants.get, {graph.inputs["x"]: x}, rounded=True)
    want = theirs(model, x)
    np.testing.assert_allclose(got, want, atol=2e-6 * np.abs(want).max(), rtol=0, strict=True)
    return [layer.problem.op for layer in graph.layers]


def product_of_bits(bits, size, k, zeros, more=""):
    n, count = 5, -(-k // size)
    constants = {"b": integers(np.uint8, n, count, size * bits // 8), "s": normal(n, count), "bias": normal(n)}
    if zeros:
        constants["z"] = normal(n, count) + 8 if zeros == "float" else integers(np.uint8, n, -(-count * bits // 8))
    attrs = f"K = {k}, N = {n}, bits = {bits}, block_size = {size}{more}"
    return f"y = com.microsoft.MatMulNBits <{attrs}> (x, b, s, {'z' if zeros else ''}, , bias)", constants


@pytest.mark.parametrize(
    ("bits", "size", "k", "zeros"),
    [
        (4, 32, 96, None),
        (4, 32, 96, "packed"),
        (4, 16, 48, "float"),
        (4, 128, 200, "packed"),
        (4, 256, 512, None),
        (8, 64, 128, None),
        (8, 32, 70, "packed"),
        (2, 32, 160, None),
        (2, 64, 192, "packed"),
    ],
)
def test_a_product_of_bits(registry, bits, size, k, zeros):
    body, constants = product_of_bits(bits, size, k, zeros)
    assert "BlockMatMul" in agreed_ops(registry, body, normal(2, 3, k), **constants)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("zero", ["", ", z"])
def test_dequantised_blocks_stay_blocks(registry, dtype, zero):
    def weights(shape, blocks):
        return {"w": integers(dtype, *shape), "s": normal(*blocks)} | ({"z": integers(dtype, *blocks)} if zero else {})

    down, along = (f"f = DequantizeLinear <axis = {axis}, block_size = 48> (w, s{zero}) " for axis in (0, -1))
    x, ids = normal(3, 96), np.array([[4, -1, 0]])
    assert agreed_ops(registry, down + "y = MatMul (x, f)", x, **weights((96, 6), (2, 6))) == ["BlockMatMul"]
    assert agreed_ops(registry, along + "y = Gemm <transB = 1> (x, f)", x, **weights((6, 96), (6, 2))) == [
        "BlockMatMul"
    ]
    assert agreed_ops(registry, along + "y = Gather (f, x)", ids, **weights((6, 96), (6, 2))) == ["BlockLookup"]
    # Blocks across the sum, across the rows, and cut short.
    assert agreed_ops(registry, along + "y = MatMul (x, f)", x, **weights((96, 96), (96, 2))) == ["MatMul"]
    assert "BlockLookup" not in agreed_ops(registry, down + "y = Gather (f, x)", ids, **weights((96, 96), (2, 96)))
    assert agreed_ops(registry, down + "y = MatMul (x, f)", normal(3, 50), **weights((50, 6), (2, 6))) == ["MatMul"]


@pytest.mark.parametrize(("dtype", "bits"), [(ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (np.uint8, 4), (np.uint8, 8)])
@pytest.mark.parametrize("zero", ["", ", z"])
def test_a_gather_of_blocks(registry, dtype, bits, zero):
    per_byte = 8 // bits if dtype is np.uint8 else 1
    constants = {"w": integers(dtype, 7, 48 // per_byte), "s": normal(7, 3)}
    constants |= {"z": integers(dtype, 7, -(-3 // per_byte))} if zero else {}
    body = f"y = com.microsoft.GatherBlockQuantized <bits = {bits}, block_size = 16> (w, x, s{zero})"
    assert "BlockLookup" in agreed_ops(registry, body, np.array([[6, -2], [0, 3]]), **constants)


@pytest.mark.parametrize(("level", "limit"), [(0, 1e-5), (4, 3e-2)])
def test_a_loaded_model_at_several_lengths(tmp_path, level, limit):
    body, constants = product_of_bits(4, 32, 96, "packed", f", accuracy_level = {level}")
    model = model_of(body, normal(1, 96), constants, ["rows", 96])
    onnx.save(model, tmp_path / "model.onnx")
    loaded = kreg.load(tmp_path / "model.onnx")
    for rows in (3, 41):
        x = normal(rows, 96)
        want = theirs(model, x)
        assert np.linalg.norm(loaded(x)["y"] - want) < limit * np.linalg.norm(want)


def test_reordered_weights_are_refused(registry):
    body, constants = product_of_bits(4, 32, 64, None)
    model = model_of(
        body.replace(", bias", "order, bias"), x := normal(1, 64), constants | {"order": np.int32([0, 1] * 32)}
    )
    with pytest.raises(kreg.KregError, match="g_idx"):
        traced(registry, import_onnx(model, registry), {"x": x})
