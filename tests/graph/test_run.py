import json
from types import SimpleNamespace

import numpy as np
import pytest

from kreg.capture.models import DEFAULT_PACK
from kreg.compile.planner import Options
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Tensor
from kreg.importers.packs import read_block, read_pack
from kreg.model_check.blocks import block_results
from kreg.model_check.running import RunSettings, run_graph
from kreg.model_check.subjects import as_captured
from kreg.registry import load_registry
from kreg.store.pack import Index, Node
from kreg.tune.selection import Selector

PLANTED = """
[kernel.{op}.planted]
source = "planted.cl"
launch = [{{ entry = "planted", args = ["x", "y"], items = ["y.size"] }}]
"""


def planted(tmp_path, op, body):
    source = f"__kernel void planted(__global const float *x, __global float *y) {{ int i = get_global_id(0); {body} }}"
    (tmp_path / "planted.cl").write_text(source)
    (tmp_path / "planted.toml").write_text(PLANTED.format(op=op))
    return tmp_path / "planted.toml"


def chain(x, *steps):
    """A capture of unary ops: each step is (op, TensorFlow's name for its input, what the framework computed)."""
    arrays, nodes = {"t0": x}, []
    for number, (op, argument, function) in enumerate(steps, 1):
        arrays[f"t{number}"] = function(arrays[f"t{number - 1}"]).astype(np.float32)
        nodes.append(Node(f"layer{number}", op, {argument: f"t{number - 1}"}, [f"t{number}"]))
    tensors = {name: Tensor(array.shape) for name, array in arrays.items()}
    return SimpleNamespace(graph=Index(nodes, tensors, {"x": "t0"}, {"y": f"t{len(steps)}"}), array=arrays.__getitem__)


TANH, RELU, EXP = ("Tanh", "x", np.tanh), ("Relu", "features", lambda x: np.maximum(x, 0)), ("Exp", "x", np.exp)
X = np.linspace(-2, 2, 64, dtype=np.float32).reshape(4, 16)


def checked(selector, source, timeout=60.0, **options):
    subject = as_captured(read_pack(selector.registry, source), source)
    return run_graph(selector, subject, Options(**options), RunSettings(timeout, check=True, timed=False))


def test_the_default_model_runs_checks_and_profiles(kreg_cli, tmp_path, digits):
    result = kreg_cli("run", DEFAULT_PACK, "--check", "--profile", "--save-outputs", "out.npz", "--json").json
    assert result["ok"] and result["ms"] > 0 and result["device"]
    assert result["launches"] == sum(layer["launches"] for layer in result["layers"]) < len(digits.graph.nodes)
    assert all(layer["status"] == "pass" and layer["us"] > 0 and layer["drift"] < 1e-4 for layer in result["layers"])
    spans = [event for event in json.loads((tmp_path / result["trace"]).read_text())["traceEvents"] if "dur" in event]
    assert [span["name"] for span in spans] == [layer["name"] for layer in result["layers"]]
    for key, array in np.load(tmp_path / "out.npz").items():
        np.testing.assert_allclose(array, digits.array(digits.graph.outputs[key]), rtol=1e-3, atol=1e-6)


def test_many_samples_stream_under_a_budget(kreg_cli, tmp_path, digits):
    (name,) = digits.graph.inputs.values()
    np.save(tmp_path / "many.npy", np.concatenate([digits.array(name)[:1] * scale for scale in (0.5, 1, 0.7)]))
    least = kreg_cli("run", DEFAULT_PACK, "--batch", 1, "--json").json["memory"]["peak"]
    words = ("--input", "many.npy", "--memory", least, "--check", "--save-outputs", "out.npz", "--json")
    result = kreg_cli("run", DEFAULT_PACK, *words).json
    assert (result["samples"], result["batch"], result["ok"]) == (3, 1, True)
    for key, array in np.load(tmp_path / "out.npz").items():
        assert len(array) == 3
        np.testing.assert_allclose(array[1], digits.array(digits.graph.outputs[key])[0], rtol=1e-3, atol=1e-6)
    assert "the budget is" in kreg_cli("run", DEFAULT_PACK, "--memory", least - 1, status=2).err


def test_the_first_layer_to_diverge_is_named(kreg_cli, tmp_path, digits):
    """One part in 100,000 is far too little to show at the model's output."""
    registry = planted(tmp_path, "Tanh", "y[i] = tanh(x[i]) * 1.00001f;")
    result = kreg_cli(
        "run", DEFAULT_PACK, "--check", "--no-fuse", "--registry", registry, "--kernel", "planted", "--json", status=1
    ).json
    culprits = [node.name for node in digits.graph.nodes if node.op == "Tanh"]
    assert not result["ok"]
    assert (result["diverges"]["layer"], result["diverges"]["kernel"]) == (culprits[0], "planted")
    assert [layer["name"] for layer in result["layers"] if layer["status"] != "pass"] == culprits


@pytest.mark.parametrize(
    ("body", "status", "timeout"),
    [
        ("*(__global volatile float *)(size_t)(8 + i) = 1;", "crash", 60),
        ("while (((__global volatile const float *)x)[0] < 9) y[i] = 0;", "timeout", 2),
        ("y[i] = nothing;", "build-error", 60),
    ],
)
def test_a_fatal_kernel_is_a_verdict_on_its_layer(tmp_path, device, body, status, timeout):
    selector = Selector(load_registry([planted(tmp_path, "Relu", body)]), device)
    outcome = checked(selector, chain(X, RELU, TANH), timeout, fuse=False, kernel="planted")
    assert (outcome.divergence.layer, outcome.divergence.status) == ("layer1", status)
    assert [verdict.status for verdict in outcome.verdicts.layers] == [status, "skip"]


@pytest.mark.parametrize("fuse", [True, False])
def test_an_entry_that_means_something_else_than_the_framework_fails(selector, fuse):
    source = chain(X, TANH, ("Relu", "features", lambda x: np.maximum(x, 0.001 * x)), EXP)
    divergence = checked(selector, source, fuse=fuse).divergence
    assert divergence.layer == ("layer1" if fuse else "layer2")
    assert "means something else than in the framework" in divergence.message


def test_drift_fails_a_model_that_overflows_its_precision(selector):
    source = chain(X * 1e5, RELU, ("Sqrt", "x", np.sqrt))
    assert checked(selector, source, fuse=False).divergence is None
    divergence = checked(selector, source, fuse=False, precision="fp16").divergence
    assert divergence.layer == "layer1"
    assert "wider --precision" in divergence.message


def test_a_layer_that_would_overflow_its_precision_stays_wide(selector):
    outcome = checked(selector, chain(X * 6, RELU, EXP, ("Sqrt", "x", np.sqrt)), fuse=False, precision="fp16")
    stages = {stage.name: stage.problem.precision for stage in outcome.batches.planned.schedule.stages}
    assert outcome.divergence is None and (stages["layer1"], stages["layer2"]) == ("fp16", "fp32")


def test_every_uncovered_op_is_named_before_anything_runs(registry):
    source = chain(X, ("Mystery", "x", np.abs), TANH, ("Mystery", "x", np.abs), ("Enigma", "x", np.abs))
    with pytest.raises(Unsupported, match=r"Mystery x2 \(first at layer1\).*\n.*Enigma x1"):
        read_pack(registry, source)
    assert [layer.name for layer in read_pack(registry, source, partial=True).layers] == ["layer2"]


def test_a_model_that_decodes_a_file_runs_from_its_first_covered_op(registry):
    source = chain(X, ("DecodeWav", "contents", np.abs), ("Mystery", "x", np.abs), TANH)
    del source.graph.tensors["t0"]
    net = read_pack(registry, source)
    assert (net.inputs, [layer.name for layer in net.layers]) == ({"t2": "t2"}, ["layer3"])


def test_a_block_is_tested_on_its_captured_inputs(tmp_path, selector):
    source = chain(X, ("Mystery", "x", np.negative), TANH, RELU, EXP)
    (result,) = block_results(selector, source, "layer1:layer3", Options(), 60)
    assert result.trial.passed and result.test.case.problem.epilogue[0].op == "Relu"
    wrong = Selector(load_registry([planted(tmp_path, "Relu", "y[i] = fabs(x[i]);")]), selector.device)
    results = block_results(wrong, source, "t1:t4", Options(fuse=False, kernel="planted"), 60)
    assert [result.trial.status for result in results] == ["pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("span", "complaint"),
    [("layer1", "as FROM:TO"), ("layer1:layr2", 'did you mean "layer2"'), ("layer2:layer1", "must come before")],
)
def test_a_bad_block_is_refused(registry, span, complaint):
    with pytest.raises(KregError, match=complaint):
        read_block(registry, chain(X, TANH, RELU), span)


def test_a_residual_block_from_the_command_line(kreg_cli, registry, digits):
    nodes = digits.graph.nodes
    add = next(
        node
        for node in nodes
        if node.op == "AddV2" and not any(digits.graph.tensors[name].const for name in node.inputs.values())
    )
    start = next(node for node in nodes if node.outputs[0] in add.inputs.values())
    rows = kreg_cli("test", "--subgraph", f"{start.outputs[0]}:{add.name}", "--json").json["results"]
    assert rows and {(row["status"], row["origin"]) for row in rows} == {("pass", "captured")}


QUANTISED = ["mlperf_tiny/kws_ref_model.tflite", "mlperf_tiny/pretrainedResnet_quant.tflite"]
QUANTISED += ["mlperf_tiny/vww_96_int8.tflite", "mobilenet_v1_uint8/mobilenet_v1_0.25_128_quant.tflite"]
FLOAT = ["mlperf_tiny/pretrainedResnet.tflite", "mlperf_tiny/pretrainedResnet.h5", "mlperf_tiny/vww_96.h5"]
FLOAT += ["mlperf_tiny/kws_savedmodel", "arm_dscnn_pb/DS_CNN_S.pb", "dcscn_ckpt", "unmicst_ckpt"]
SLOW = [pytest.param(model, marks=pytest.mark.slow) for model in (*QUANTISED[1:], *FLOAT[1:])]


@pytest.mark.parametrize("model", [QUANTISED[0], FLOAT[0], *SLOW])
def test_public_models_hold(kreg_cli, test_data, model):
    pytest.importorskip("ai_edge_litert")
    result = kreg_cli("run", test_data / "models" / model, "--check", "--json").json
    drifts = [row["drift"] for row in (*result["layers"], *result["outputs"].values())]
    assert result["ok"] and max(drifts) <= (0 if model in QUANTISED else 1e-3)


@pytest.mark.slow
def test_a_backward_pass_holds(kreg_cli, test_data):
    result = kreg_cli(
        "run", test_data / "models/mlperf_tiny/pretrainedResnet.h5", "--gradients", "--check", "--json"
    ).json
    assert result["ok"] and "Conv2DBackpropFilter" in {layer["op"] for layer in result["layers"]}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_narrow_model_holds_through_an_op_that_always_writes_float32(kreg_cli, precision):
    report = kreg_cli("run", DEFAULT_PACK, "--check", "--precision", precision, "--json").json
    (resize,) = (layer for layer in report["layers"] if layer["op"] == "ResizeBilinear")
    assert (report["ok"], resize["status"], resize["launches"]) == (True, "pass", 2)
