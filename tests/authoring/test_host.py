from pathlib import Path

import pytest

from kreg.registry import load_registry

EXAMPLES = Path(__file__).parents[2] / "examples/numba"
HOST = '[kernel.Relu.mine]\nsource = "k.py:relu"\nhost = true\ntune = { STEP = [1, 2] }'
JITTED = "import numba\n@numba.njit\ndef relu(x, y):\n    "


@pytest.mark.parametrize(("op", "kernel"), [("MatMul", "numba"), ("Conv2D", "numba"), ("Distances", "tiled")])
def test_the_examples_pass(passes, op, kernel):
    pytest.importorskip("numba")
    passes(load_registry([EXAMPLES]), op, kernel, most=2)


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("def relu(x, y):\n    y[x > 0] = x[x > 0]", "fail", "not written"),
        ("def relu(x, y):\n    y[...] = x.clip(0)\n    x[...] = 0", "fail", "input modified"),
        ("def relu(x, y):\n    raise ValueError('no')", "crash", "k.py:2: ValueError: no"),
        ("def relu(x, y, STEPS): pass", "build-error", 'did you mean "STEP"'),
        ("def relu(x): return x", "build-error", "must take the output y"),
        ("import nothing_so_named\ndef relu(x, y): pass", "build-error", "k.py:1: ModuleNotFoundError"),
        (JITTED + "y.reshape(-1)[y.size] = 1", "fail", "out-of-bounds write"),
        (JITTED + "y[0] = x.nonsense", "build-error", 'File "k.py", line 4'),
    ],
)
def test_a_faulty_host_kernel_is_caught(own, trials, source, status, message):
    if "numba" in source:
        pytest.importorskip("numba")
    (trial,) = trials(own(HOST, {"k.py": source}), "Relu", most=1)
    assert trial.status == status
    assert message in trial.message


def test_a_host_kernel_is_tuned_and_timed(own, kreg_cli):
    own(HOST, {"k.py": "def relu(x, y, STEP):\n    y[...] = x.clip(0) * STEP"})
    tuned = kreg_cli("tune", "Relu", "--kernel", "mine", "--json").json["results"]
    assert tuned
    for row in tuned:
        assert row["config"] == {"STEP": 1}
        assert [entry["config"] for entry in row["rejected"]] == [{"STEP": 2}]
        assert row["best_us"] > 0
