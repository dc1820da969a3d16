"""Each format's pack must give what TensorFlow itself gives, through a graph of plain compute nodes."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from kreg.capture.models import open_model, open_models
from kreg.cases.captured import captured_cases
from kreg.core.errors import KregError

MODELS = Path(__file__).with_name("small_models.py")
CONVNET = f"{MODELS}:build_convnet"


def fed(path, x, tmp_path, name="", **options):
    np.save(tmp_path / "x.npy", x)
    return open_model(path, [f"{name}={tmp_path}/x.npy".lstrip("=")], **options)


def result(pack):
    [name] = pack.graph.outputs.values()
    return pack.array(name)


def ops(pack):
    return [node.op for node in pack.graph.nodes]


@pytest.mark.parametrize(
    ("builder", "options", "model_fn"),
    [
        ("keras_file", {"version": 2, "name": "model.h5"}, None),
        ("keras_file", {"version": 2, "name": "model.keras"}, None),
        ("keras_file", {"version": 2, "name": "exported"}, None),
        ("keras_file", {"version": 3, "name": "model.h5"}, None),
        ("keras_file", {"version": 3, "name": "model.keras"}, None),
        ("keras_file", {"version": 3, "name": "exported"}, None),
        ("recurrent", {"version": 2}, None),
        ("recurrent", {"version": 3}, None),
        ("object_checkpoint", {"key": ""}, CONVNET),
        ("object_checkpoint", {"key": "generator"}, CONVNET),
        ("weights_file", {}, CONVNET),
        ("module_checkpoint", {}, f"{MODELS}:Affine"),
        ("module_without_signature", {}, None),
        ("trainer", {"pipeline": "placeholder", "rate_name": "keep_prob"}, None),
        ("trainer", {"pipeline": "iterator", "rate_name": "dropout"}, None),
        ("trainer", {"pipeline": "queue", "rate_name": "keep_prob"}, None),
        ("autoencoder", {}, None),
        ("benchmark", {}, None),
        ("tf1_loop", {}, None),
        ("tf1_saved_model", {}, None),
        ("frozen", {}, None),
        ("frozen", {"name": "graph.pbtxt"}, None),
        ("dilated_depthwise", {}, None),
        ("channels_first", {}, None),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else str(value).split(":")[-1],
)
def test_a_pack_holds_the_models_own_result(build, tmp_path, registry, assert_runnable, builder, options, model_fn):
    path, x, expected = build(builder, **options)
    pack = fed(path, x, tmp_path, model_fn=model_fn)
    np.testing.assert_allclose(result(pack), expected, rtol=1e-4, atol=1e-5)
    assert_runnable(pack)
    assert captured_cases(registry, pack)[1] == []


def test_a_training_graph_needs_no_flags(build):
    pack = open_model(build("trainer", pipeline="placeholder", rate_name="keep_prob")[0])
    assert list(pack.graph.outputs) == ["logits"] and list(pack.graph.inputs) == ["x"]
    assert "Relu" in ops(pack) and "Sigmoid" not in ops(pack)
    assert result(pack).std() > 0.01
    notes = "\n".join(pack.graph.notes)
    assert "is_training: assumed false" in notes and "keep_prob: assumed 1" in notes and "batch size of 2" in notes


def test_flags_can_be_set_and_random_draws_repeat(build, home):
    path = build("trainer", pipeline="placeholder", rate_name="keep_prob")[0]
    first = open_model(path, ["is_training=true", "keep_prob=0.5"])
    second = open_model(path, ["keep_prob=0.5", "is_training=True"])
    assert "Sigmoid" in ops(first) and first.path != second.path
    np.testing.assert_array_equal(result(first), result(second))


def test_indices_span_their_table(build):
    pack = open_model(build("recurrent", version=3)[0], batch=20)
    ids = pack.array(*pack.graph.inputs.values())
    assert ids.shape == (20, 5) and 40 < ids.max() < 50


def test_a_model_that_rescales_pixels_gets_them_from_0_to_255(build):
    pack = open_model(build("rescaling"))
    assert pack.array(*pack.graph.inputs.values()).max() == 255


def test_batch_sizes_are_captured(build):
    packs = open_models(build("keras_file", version=2, name="model.h5")[0], batches=[1, 3])
    assert [result(pack).shape for pack in packs] == [(1, 3), (3, 3)]


def test_outputs_and_inputs_may_be_inner_tensors(build):
    path = build("frozen")[0]
    assert ops(open_model(path, outputs=["conv"])) == ["Conv2D"]
    assert ops(open_model(path, ["conv=1x4x4x2"])) == ["Add"]
    with pytest.raises(KregError, match='did you mean "conv"'):
        open_model(path, outputs=["conw"])
    assert result(open_model(build("keras_file", version=3, name="m.keras")[0], outputs=["first"])).shape == (
        1,
        6,
        6,
        4,
    )


def test_an_unknown_shape_is_taken_from_the_first_op(build):
    path = build("frozen", shape=None)[0]
    assert result(open_model(path)).shape == (1, 64, 64, 2)
    assert result(open_model(path, ["x=1x3x3x2"])).shape == (1, 3, 3, 2)


def test_gradients_match_the_jacobian(build, tmp_path, registry, assert_runnable):
    path, x, jacobian = build("keras_gradients")
    pack = fed(path, x, tmp_path, gradients=True)
    upstream = pack.array(pack.graph.inputs["gradient/scores"])
    actual = pack.array(pack.graph.outputs["gradient/image"])
    np.testing.assert_allclose(actual, np.tensordot(upstream, jacobian, 2), rtol=1e-4, atol=1e-6)
    assert {"ReluGrad", "BiasAddGrad", "Conv2DBackpropFilter", "FusedBatchNormGradV3"} <= set(ops(pack))
    assert_runnable(pack)


def test_weights_need_the_model_that_they_belong_to(build):
    path = build("object_checkpoint", key="net")[0]
    with pytest.raises(KregError, match="--model-fn"):
        open_model(path)
    with pytest.raises(KregError, match="no values for 1 of the model's 1 weights"):
        open_model(path, ["x=2x3"], model_fn=f"{MODELS}:Affine")
    with pytest.raises(KregError, match='did you mean "build_convnet"'):
        open_model(path, model_fn=f"{MODELS}:build_covnet")


@pytest.mark.parametrize(("version", "name"), [(2, "model.h5"), (3, "model.keras")])
def test_code_in_a_model_runs_only_if_allowed(build, tmp_path, version, name):
    path, x, expected = build("with_lambda", version=version, name=name)
    with pytest.raises(KregError, match=r"Lambda.*--allow-code"):
        open_model(path)
    np.testing.assert_array_equal(result(fed(path, x, tmp_path, allow_code=True)), expected)


@pytest.mark.parametrize(
    "layer",
    [
        {"module": "subprocess", "class_name": "Popen", "config": {}},
        {"module": "builtins", "class_name": "function", "config": "eval"},
        {"class_name": "TFOpLambda", "config": {"function": "load_library"}},
    ],
)
def test_a_keras_file_cannot_name_other_code(warm_tensorflow, tmp_path, layer):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}}))
    with pytest.raises(KregError, match="--allow-code"):
        open_model(tmp_path / "model.keras")


def test_ops_with_side_effects_never_run(build, tmp_path):
    assert ops(open_model(build("with_side_effects", feeds_output=False))) == ["Relu"]
    (tmp_path / "secret").write_text("1")
    with pytest.raises(KregError, match=r"ReadFile.*side effects"):
        open_model(build("with_side_effects", feeds_output=True))
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("builder", "options", "pattern"),
    [
        ("keras_file", {"version": 2, "name": "model.h5"}, "*.h5"),
        ("keras_file", {"version": 3, "name": "model.keras"}, "*.keras"),
        ("autoencoder", {}, "*.meta"),
        ("autoencoder", {}, "*.data*"),
        ("autoencoder", {}, "*.index"),
        ("tf1_saved_model", {}, "saved/*.pb"),
        ("frozen", {}, "*.pb"),
    ],
)
def test_a_truncated_model_is_named_in_the_error(build, tmp_path, builder, options, pattern):
    path = build(builder, **options)[0]
    [file] = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    imported = "tensorflow" in sys.modules
    with pytest.raises(KregError, match=f"^{path}: "):
        open_model(path)
    assert ("tensorflow" in sys.modules) == imported
