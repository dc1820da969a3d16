"""Reading .tflite files."""

import numpy as np
import pytest

from kreg.cases.captured import captured_cases
from kreg.core.errors import KregError
from kreg.core.problem import Quant
from kreg.frameworks.request import Request
from kreg.importers.mappings import OpMapping
from kreg.registry import load_registry
from kreg.store.pack import PackWriter

CONV = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


def ops(pack):
    return [node.op for node in pack.graph.nodes]


def small_net(s):
    x = s.input((1, 6, 6, 5))
    y = s.op("CONV_2D", [x, *s.weights((7, 3, 3, 5), 0, x)], "Conv2DOptions", fused_activation_function="RELU6", **CONV)
    s.model.graph.outputs = [s.op("SOFTMAX", [y], "SoftmaxOptions", s.quant(1 / 256, -128), beta=1.0)]
    return s


def test_a_fused_float_operator_becomes_ordinary_nodes_that_agree_exactly(sketch):
    pack = small_net(sketch("float32")).capture()
    assert ops(pack) == ["Conv2D", "BiasAdd", "Relu6", "Softmax"]
    conv, bias, relu = (pack.array(node.outputs[0]) for node in pack.graph.nodes[:3])
    assert np.array_equal(conv + pack.array(pack.graph.nodes[1].inputs["bias"]), bias)
    assert bias.min() < 0 and np.array_equal(bias.clip(0, 6), relu)


def test_a_quantised_operator_stays_one_node(sketch):
    pack = small_net(sketch("int8")).capture()
    conv = pack.graph.nodes[0]
    weights = pack.graph.tensors[conv.inputs["filter"]]
    assert ops(pack) == ["Conv2D", "Softmax"] and conv.attrs["activation"] == "RELU6"
    assert weights.shape == (3, 3, 5, 7) and weights.const and weights.quant.axis == 3


@pytest.mark.parametrize("storage", ["dynamic range", "float16", "dequantized"])
def test_compressed_weights_run_as_floats(sketch, storage):
    s = sketch("float32")
    stored, quant = s.rng.integers(-127, 128, (4, 1, 1, 5)), Quant((0.5, 0.25, 2.0, 1.0), (0,) * 4, 0)
    real = stored * np.reshape(quant.scale, (4, 1, 1, 1))
    w = s.constant(real, "float16") if storage == "float16" else s.constant(stored, "int8", quant)
    w = w if storage == "dynamic range" else s.op("DEQUANTIZE", [w])
    inputs = [s.input((1, 3, 3, 5)), w, s.constant(np.ones(4), "float32")]
    s.model.graph.outputs = [s.op("CONV_2D", inputs, "Conv2DOptions", **CONV)]
    pack = s.capture()
    assert ops(pack) == ["Dequantize"] * (storage == "dequantized") + ["Conv2D", "BiasAdd"]
    x, y = (pack.array(*side.values()) for side in (pack.graph.inputs, pack.graph.outputs))
    np.testing.assert_allclose(y, x @ real[:, 0, 0].T + 1, atol=1e-3)
    assert any("dynamic-range" in note for note in pack.graph.notes) == (storage == "dynamic range")


def test_four_bit_weights_are_widened(sketch):
    s = sketch("int8")
    w = s.constant([0x8F, 0x71, 0x03], "uint8", Quant((0.1,), (0,)))
    s.model.graph.tensors[w].shape, s.model.graph.tensors[w].type = [2, 3], 17  # INT4
    s.op("FULLY_CONNECTED", [s.input((1, 3)), w], "FullyConnectedOptions")
    pack = s.capture()
    assert pack.array(pack.graph.nodes[0].inputs["b"]).T.tolist() == [[-1, -8, 1], [7, 3, 0]]


def test_operators_without_a_mapping_or_a_kernel_are_uncovered_with_reasons(sketch, registry):
    s = sketch("float32")
    x = s.op("RELU", [s.input((3, 8))])
    s.op("TANH", [s.op("MATRIX_DIAG", [x])])
    s.op("LOGISTIC", [s.op("MyOwnOp", [x])])
    s.op("FlexErf", [x])
    cases, uncovered = captured_cases(registry, s.capture())
    assert [case.problem.op for case in cases] == ["Relu", "Tanh"]
    reasons = {entry.op: entry.reason for entry in uncovered}
    assert reasons.keys() == {"MATRIX_DIAG", "MyOwnOp", "LOGISTIC", "FlexErf"}
    assert "[tflite.MATRIX_DIAG]" in reasons["MATRIX_DIAG"] and "reference kernels" in reasons["LOGISTIC"]


def test_an_open_batch_and_named_outputs(sketch):
    s = small_net(sketch("int8"))
    s.model.graph.tensors[0].shapeSignature = [-1, 6, 6, 5]
    pack = s.capture(batch=3, outputs=("t3",))
    assert ops(pack) == ["Conv2D"] and pack.array(pack.graph.outputs["t3"]).shape == (3, 6, 6, 7)
    with pytest.raises(KregError, match='no operator has an output named "t33"'):
        s.capture(outputs=("t33",))


def test_a_user_s_registry_adds_a_mapping(sketch, tmp_path):
    (tmp_path / "mine.toml").write_text('[tflite.LOG]\nop = "Softplus"\ninputs = ["features"]\n')
    s = sketch("float32")
    s.op("LOG", [s.input((3,))])
    s.registry = load_registry([tmp_path / "mine.toml"])
    assert ops(s.capture()) == ["Softplus"]
    (tmp_path / "mine.toml").write_text('[tflite.MATRIX_DIAG]\nops = "MatrixDiag"\n')
    with pytest.raises(KregError, match=r'tflite\.MATRIX_DIAG: unknown key "ops"'):
        OpMapping(load_registry([tmp_path / "mine.toml"]), "MATRIX_DIAG", "tflite")


def test_litert_s_abort_is_a_message(sketch):
    s = sketch("int8")
    s.op("SOFTMAX", [s.input((1, 3000))], "SoftmaxOptions", s.quant(1 / 256, -128), beta=1e-4)
    with pytest.raises(KregError, match="reference kernels stopped"):
        s.capture()


@pytest.mark.parametrize("count", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_a_damaged_file_is_captured_or_refused(sketch, registry, tmp_path, count):
    from kreg.capture import tflite

    path = small_net(sketch("int8")).save()
    whole, rng, refused = path.read_bytes(), np.random.default_rng(count), 0
    for attempt in range(count):
        data = bytearray(whole if attempt % 4 else whole[: rng.integers(9, len(whole) // 2)])
        for place in rng.integers(0, len(data), 3):
            data[place] = rng.integers(256)
        path.write_bytes(data)
        try:
            with PackWriter(tmp_path / "damaged.pack") as writer:
                tflite.capture(Request(path), registry, writer)
        except KregError:
            refused += 1
    assert refused >= count // 4


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_model_runs_bit_for_bit(sketch, kreg_cli, dtype):
    report = kreg_cli("run", small_net(sketch(dtype)).save(), "--check", "--json").json
    assert report["ok"] and [output["drift"] for output in report["outputs"].values()] == [0]
