"""Other people's trained models, with no flag. The slow tests also run the kernels on them."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kreg.capture.models import open_model
from kreg.cases.captured import captured_cases

ZOO = Path(__file__).with_name("zoo.py")
NAMES = runpy.run_path(str(ZOO))
AUDIO = {"DecodeWav", "AudioSpectrogram", "Mfcc"}
# Each with its output, and something that capture has to find out by itself.
MODELS = {
    "mlperf_tiny/pretrainedResnet.h5": ("dense", "from 0 to 255"),
    "mlperf_tiny/vww_96.h5": ("dense", "from 0 to 1"),
    "mlperf_tiny/kws_savedmodel": ("dense", "1x49x10x1"),
    "dcscn_ckpt": ("output", "x2: assumed 1x128x128x1"),
    "unmicst_ckpt": ("Softmax", "batch size of 16"),
    "arm_dscnn_pb/DS_CNN_S.pb": ("labels_softmax", "made-up WAV"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_public_model_is_captured_and_covered(warm_tensorflow, test_data, registry, assert_runnable, home, name):
    pack, (output, note) = open_model(test_data / "models" / name), MODELS[name]
    assert list(pack.graph.outputs) == [output]
    assert note in "\n".join(pack.graph.notes)
    assert 0.01 < pack.array(pack.graph.outputs[output]).std() < np.inf
    assert_runnable(pack)
    uncovered = captured_cases(registry, pack)[1]
    assert {entry.op for entry in uncovered} == (AUDIO if "dscnn" in name else set())
    assert all(entry.reason.startswith("audio") for entry in uncovered)
    pack.path.unlink()


def test_a_keyword_spotter_hears_silence(warm_tensorflow, test_data):
    folder = test_data / "models" / "arm_dscnn_pb"
    pack = open_model(folder, [f"wav_data={folder}/silence.wav"])
    assert pack.array(pack.graph.outputs["labels_softmax"]).argmax() == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_kernels_pass_on_a_public_model(kreg_cli, test_data, name):
    report = kreg_cli("test", "--all", "--model", test_data / "models" / name, "--json").json
    assert {entry["op"] for entry in report["uncovered"]} <= AUDIO


@pytest.fixture(scope="module")
def keras_hub(tmp_path_factory):
    """keras-hub needs an older Keras than kreg's environment has, so it gets a folder of its own."""
    folder = tmp_path_factory.mktemp("keras_hub")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
    subprocess.run([*install, "--no-deps", "keras-hub==0.32.*", "keras==3.15.1", "tokenizers"], check=True)
    subprocess.run([*install, "huggingface_hub<1", "regex", "safetensors", "sentencepiece"], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NAMES["PRETRAINED"], *NAMES["APPLICATIONS"]])
def test_kernels_pass_on_a_large_model(kreg_cli, tmp_path, home, request, name):
    extra = {"PYTHONPATH": str(request.getfixturevalue("keras_hub"))} if name in NAMES["PRETRAINED"] else {}
    subprocess.run([sys.executable, ZOO, tmp_path, name], env=os.environ | extra, check=True)
    model = tmp_path / (name if extra else f"{name}.keras")
    assert kreg_cli("test", "--all", "--model", model, "--json").json["uncovered"] == []
    pack = open_model(model)
    last_activation = [node for node in pack.graph.nodes if "MatMul" in node.op or node.op in ("Einsum", "Conv2D")][-1]
    assert pack.array(last_activation.outputs[0]).std() > 1e-3
