import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kreg.capture.models import DEFAULT_PACK
from kreg.core.errors import KregError
from kreg.mokt import TestData, TestEnvironment, test_kernel_from_file

RELU = "__kernel void relu(__global const float *x, __global float *y) {{ int i = get_global_id(0); {} }}"
RIGHT = "y[i] = fmax(x[i], 0.0f);"
VALUES = {"input": "block_add:0", "output": "block_relu:0"}


@pytest.fixture
def run(tmp_path):
    @TestData(tf_checkpoint_dir=DEFAULT_PACK, tf_values=VALUES)
    def run(body, test_data, name="relu", local_size=(1,)):
        (tmp_path / "relu.cl").write_text(RELU.format(body))
        x, y = test_data["input"].flatten(), test_data["output"].flatten()
        test_kernel_from_file(
            str(tmp_path / "relu.cl"),
            kernel_name=name,
            inputs=[x],
            expected_outputs=[y],
            global_size=x.shape,
            local_size=local_size,
        )

    return run


def test_a_right_kernel_passes(run, capsys):
    run(RIGHT)
    assert "output 0 matches" in capsys.readouterr().out
    assert "test_data" not in inspect.signature(run).parameters


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[i] = fmax(x[i], 0.0f) * 1.001f;", "elements differ; the worst is"),
        ("if (x[i] > 0) y[i] = x[i];", "expected 0, got nan"),
        (RIGHT + "if (i == 0) y[get_global_size(0)] = 0;", "past the end"),
    ],
)
def test_a_mismatch_raises(run, body, message):
    with pytest.raises(AssertionError, match=message):
        run(body)


def test_mistakes_are_explained(run):
    with pytest.raises(KregError, match=r'relu\.cl: has no kernel "rleu" \(did you mean "relu"'):
        run(RIGHT, name="rleu")
    with pytest.raises(KregError, match="cannot be launched"):
        run(RIGHT, local_size=(1 << 20,))
    with pytest.raises(KregError, match='did you mean "block_add:0"'):
        TestData(DEFAULT_PACK, {"x": "blok_add:0"})


def test_the_environment_runs_kernels(tmp_path):
    (tmp_path / "relu.cl").write_text(RELU.format(RIGHT))
    environment, x = TestEnvironment(), np.float32([-1, 2, -3, 4])
    kernel = environment.kernel_from_file(tmp_path / "relu.cl", "relu")
    event, [y] = environment.run_kernel(kernel, [x], environment.output_defs([x]), x.shape, None)
    assert y.tolist() == [0, 2, 0, 4] and event.profile.end >= event.profile.start


def test_tensors_of_a_checkpoint_come_from_one_run(build):
    folder = build("benchmark")[0]
    names = {"x": "images:0", "w": "kernel:0", "product": "product:0", "y": "Relu:0"}
    data = TestData(str(folder), names).test_data
    np.testing.assert_allclose(data["product"], data["x"] @ data["w"], atol=1e-5)
    np.testing.assert_array_equal(data["y"], np.maximum(data["product"], 0))
    assert data["y"].any()


def test_the_documented_script_runs(tmp_path):
    root = Path(__file__).parents[2]
    blocks = dict(re.findall(r"```(c|python)\n(.*?)```", (root / "docs" / "mokt.md").read_text(), re.DOTALL))
    (tmp_path / "relu.cl").write_text(blocks["c"])
    script = blocks["python"].replace("kreg/data/digits", str(DEFAULT_PACK))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "output 0 matches" in done.stdout, done.stderr
