"""Whole ONNX models: layouts, capture, the backend interface and its refusals."""

import random

import numpy as np
import pytest

import kreg
from kreg import KregError, Unsupported
from kreg.capture.models import open_model
from kreg.graph.evaluator import value_of
from kreg.graph.tracing import traced

onnx = pytest.importorskip("onnx")
reference = pytest.importorskip("onnx.reference")
backend = pytest.importorskip("kreg.onnx")
import_onnx = pytest.importorskip("kreg.importers.onnx").import_onnx

NETWORK = """
net (float[N, 3, 12, 12] image) => (float[N, 5] scores)
<int64[5] grouped = {0, 2, 4, 6, 6}, int64[4] merged = {0, 8, 6, 6}, float[4] twice = {1, 1, 2, 2},
 float zero = {0}, float six = {6}> {
    a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, w1, b1)
    b = BatchNormalization (a, gain, b1, b1, variance)
    c = Clip (b, zero, six)
    d = Conv <pads = [1, 1, 1, 1], group = 8> (c, w2)
    e = Add (d, c)
    f = GlobalAveragePool (e)
    gate = Sigmoid (f)
    h = Mul (e, gate)
    i = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (h)
    j = Resize <mode = "linear"> (i, , twice)
    k = Concat <axis = 1> (j, h)
    l = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]> (k, w3, b1)
    m = GlobalAveragePool (l)
    n = Flatten (m)
    scores = Gemm <transB = 1> (n, w4)
}
"""
WEIGHTS = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (16, 8, 3, 3), "w4": (5, 8), "b1": (8,), "gain": (8,)}


def parse(text, opset=18, **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1]>{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def expected(model, **feeds):
    return reference.ReferenceEvaluator(model).run(None, feeds)


@pytest.fixture(scope="module")
def network():
    weights = {name: normal(*shape, seed=index) / 3 for index, (name, shape) in enumerate(WEIGHTS.items())}
    return parse(NETWORK, variance=1 + normal(8) ** 2, **weights)


@pytest.fixture
def saved(network, tmp_path):
    onnx.save(network, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_only_the_input_is_transposed(saved, registry):
    ops = [node.op for node in open_model(saved, registry=registry).graph.nodes]
    assert ops.count("Transpose") == 1 and ops[0] == "Transpose"
    assert {"Conv2D", "DepthwiseConv2dNative", "Relu6", "ResizeBilinear", "Conv2DBackpropInput"} <= set(ops)


def test_a_channel_shuffle_stays_channels_last(registry):
    nodes = "a = Conv (x, w) b = Reshape (a, apart) c = Transpose <perm = [0, 2, 1, 3, 4]> (b) d = Reshape (c, whole)"
    arrays = {"w": normal(6, 6, 1, 1), "apart": np.array([2, 2, 3, 4, 5]), "whole": np.array([2, 6, 4, 5])}
    model = parse(f"g (float[2, 6, 4, 5] x) => (float[] y) {{ {nodes} y = Conv (d, w) }}", **arrays)
    x = normal(2, 6, 4, 5)
    graph = traced(registry, import_onnx(model, registry), {"x": x}).graph
    assert [layer.problem.op for layer in graph.layers].count("Transpose") == 3  # the input, the shuffle and the output
    np.testing.assert_allclose(backend.run_model(model, x, registry=registry)[0], expected(model, x=x)[0], 1e-4, 1e-5)


def test_a_pack_holds_the_values_of_onnx_runtime(saved, registry):
    runtime = pytest.importorskip("onnxruntime")
    pack, options = open_model(saved, ["2x3x12x12"], registry), runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (want,) = runtime.InferenceSession(saved, options).run(None, {"image": pack.array(pack.graph.inputs["image"])})
    np.testing.assert_array_equal(pack.array(pack.graph.outputs["scores"]), want)


def test_the_commands_take_an_onnx_file(saved, kreg_cli):
    assert kreg_cli("run", saved, "--check", "--json").json["ok"]
    report = kreg_cli("test", "Conv2DBackpropInput", "--model", saved, "-k", "captured", "--json").json
    assert "pass" in {row["status"] for row in report["results"]} and not report["uncovered"]


def test_one_prepared_model_takes_any_batch(network, registry):
    prepared = backend.prepare(network, "CPU", registry=registry)
    for batch in (1, 2, 1):
        image = normal(batch, 3, 12, 12)
        np.testing.assert_allclose(prepared.run(image)["scores"], expected(network, image=image)[0], 1e-4, 1e-5)


def test_an_input_that_decides_a_shape_is_read_on_every_run(registry, tmp_path):
    model = parse("g (float[2, 6] x, int64[2] to) => (float[A, B] y) { r = Reshape (x, to) y = Neg (r) }")
    prepared, x = backend.prepare(model, registry=registry), normal(2, 6)
    for shape in ((3, 4), (4, 3), (3, 4)):
        np.testing.assert_array_equal(prepared.run({"x": x, "to": np.array(shape)})[0], -x.reshape(shape))
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "to.npy", [4, 3])
    pack = open_model(tmp_path / "m.onnx", [f"to={tmp_path / 'to.npy'}"], registry)
    with pytest.raises(Unsupported, match="only for the inputs that it was captured on"):
        kreg.load(pack.path)(x, np.array([3, 4]))


def test_run_node_and_devices(registry):
    x = normal(2, 3)
    (y,) = backend.run_node(onnx.helper.make_node("Add", ["x", "x"], ["y"]), [x, x], registry=registry)
    np.testing.assert_array_equal(y, x + x)
    assert backend.supports_device("CPU") and not backend.supports_device("CPU:99")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = own.Mystery (x)", r"Mystery x1 .first at y.: the registry has no \[onnx.own.Mystery\]"),
        ("y = Neg <strange = 1> (x)", "the attribute strange = 1 is not handled"),
        ("y = Cast <to = 13> (x)", "uint64"),
    ],
)
def test_refusals_come_before_any_run(registry, body, cause):
    model = parse(f"g (float[2, 2] x) => (float[2, 2] y) {{ {body} }}")
    assert not backend.is_compatible(model, registry=registry)
    with pytest.raises(Unsupported, match=cause):
        backend.prepare(model, registry=registry)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "takes 1 input"),
        ({"imge": 0}, 'did you mean "image"'),
        (np.zeros((1, 3, 12, 12)), "must be float32, not float64"),
        (normal(1, 12, 12, 3), r"must be \?x3x12x12"),
    ],
)
def test_wrong_inputs_are_named(network, registry, inputs, cause):
    with pytest.raises(KregError, match=cause):
        backend.prepare(network, registry=registry).run(inputs)


def test_an_op_without_a_mapping_is_uncovered(tmp_path, kreg_cli):
    body = "d = MaxRoiPool <pooled_shape = [1, 1]> (x, regions) y = Relu (d)"
    text = f"g (float[1, 3, 2, 2] x) => (float[1, 3, 1, 1] y) {{ {body} }}"
    onnx.save(parse(text, regions=np.float32([[0, 0, 0, 1, 1]])), tmp_path / "m.onnx")
    report = kreg_cli("test", "Relu", "--model", "m.onnx", "-k", "captured", "--json").json
    assert [row["op"] for row in report["uncovered"]] == ["MaxRoiPool"]
    assert "[onnx.MaxRoiPool]" in kreg_cli("run", "m.onnx", status=2).err


def test_a_damaged_file_is_named(saved, registry):
    saved.write_bytes(saved.read_bytes()[:-900])
    with pytest.raises(KregError, match=r"net\.onnx: not a readable ONNX model"):
        open_model(saved, registry=registry)


def test_a_users_mapping_and_a_models_function(tmp_path):
    (tmp_path / "mine.py").write_text("def scaled(g, x, *, gain=1.0):\n    return g.Tanh(x) * gain\n")
    (tmp_path / "registry.toml").write_text('[onnx."own.ScaledTanh"]\nhook = "mine.py:scaled"\n')
    function = '<domain: "own", opset_import: ["" : 18]> Leak <a> (p) => (q) { q = LeakyRelu <alpha: float = @a> (p) }'
    nodes = "t = own.ScaledTanh <gain = 3.0> (x) y = own.Leak <a = 0.5> (t)"
    text = f"g (float[5] x) => (float[5] y) {{ {nodes} }} {function}"
    x = normal(5)
    (y,) = kreg.onnx.run_model(parse(text), [x], registry=tmp_path / "registry.toml")
    np.testing.assert_allclose(y, 3 * np.tanh(x) * np.where(x < 0, 0.5, 1), rtol=1e-5)


def random_step(rng, shape):
    """A node's text, with X for its input, and its constant operands."""
    rank = len(shape)
    axis = rng.randrange(rank)
    lined_up = [extent if rng.random() < 0.5 else 1 for extent in shape[rng.randrange(rank) :]]
    regrouped = (*shape[:axis], -1, *shape[axis + 2 :]) if rng.random() < 0.5 else (*shape[:axis], 1, *shape[axis:])
    return rng.choice(
        [
            *[(f"Transpose <perm = {rng.sample(range(rank), rank)}> (X)", [])] * 4,
            ("Sub (A, X)", [normal(*lined_up)]),
            ("Reshape (X, A)", [np.array(regrouped)]),
            (f"Concat <axis = {axis - rank}> (X, A)", [normal(*shape)]),
            (f"Softmax <axis = {axis}> (X)", []),
            (f"LogSoftmax <axis = {axis}> (X)", []),
            (f"ReduceMax <keepdims = {int(rank < 3 or rng.random() < 0.5)}> (X, A)", [np.array([axis])]),
            ("Slice (X, A, B, C, D)", [np.array([x]) for x in (-1, -99, axis, -2)]),
            (f'Pad <mode = "{rng.choice(["constant", "edge"])}"> (X, A)', [np.array(rng.choices([0, 1], k=2 * rank))]),
            ("Tile (X, A)", [np.array(rng.choices([1, 1, 2], k=rank))]),
            ("CumSum (X, A)", [np.array(axis)]),
            (f"Gather <axis = {axis}> (X, A)", [np.array([-1, 0])]),
            (f"GatherElements <axis = {axis}> (X, A)", [np.full(shape, -1)]),
            ("MatMul (X, A)", [normal(shape[-1], 3)]),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_of_ops_is_right_in_any_stored_layout(registry, seed):
    rng, x, lines, arrays = random.Random(seed), normal(2, 3, 4, 5), [], {}
    want = x
    for step in range(6):
        text, operands = random_step(rng, want.shape)
        head, _, arguments = text.rpartition("(")
        for letter, operand in zip("ABCD", operands, strict=False):
            arguments, arrays[f"c{step}{letter.lower()}"] = (
                arguments.replace(letter, f"c{step}{letter.lower()}"),
                operand,
            )
        lines.append(f"v{step + 1} = {head}({arguments.replace('X', f'v{step}')}")
        model = parse(f"g (float[2, 3, 4, 5] v0) => (float[] v{step + 1}) {{ {' '.join(lines)} }}", **arrays)
        (want,) = expected(model, v0=x)
    graph = traced(registry, import_onnx(model, registry), {"v0": x}).graph
    producers = {name: layer for layer in graph.layers for name in layer.outputs.values()}
    got = value_of(registry, producers, graph.outputs["v6"], graph.constants.get, {"v0": x}, rounded=True)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("most", [64, 65])
def test_integer_products_never_saturate(most):
    x, zeros, w = np.full((2, 8), 255, np.uint8), np.uint8([0, 7]), np.int8([[most, -most]] * 8)
    text = "g (uint8[2, 8] x) => (int32[2, 2] y) { y = MatMulInteger (x, w, zeros) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (w, zeros), ("w", "zeros")))
    np.testing.assert_array_equal(backend.run_model(model, x)[0], (np.int32(x) - zeros[:, None]) @ w)


@pytest.mark.parametrize("attrs", ["", "<seed = 3>"])
def test_dropout_in_training_draws_a_mask_for_each_call(attrs):
    text = f"g (float[4000] x, float r, bool t) => (float[4000] y, bool[4000] m) {{ y, m = Dropout {attrs} (x, r, t) }}"
    prepared = backend.prepare(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'))
    inputs = [np.ones(4000, np.float32), np.float32(0.75), np.True_]
    (y, mask), (_, second) = prepared.run(inputs), prepared.run(inputs)
    np.testing.assert_allclose(y, mask * 4, 1e-6)
    assert 0.2 < mask.mean() < 0.3 and (mask != second).any()
