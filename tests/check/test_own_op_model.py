"""The default error model for a user's op, against float32 kernels written in NumPy."""

import numpy as np
import pytest

from kreg.cases.fills import FILLS, random_inputs
from kreg.check.compare import judge
from kreg.check.expected import Tolerance, prepare
from kreg.core.case import Case
from kreg.core.problem import Tensor
from kreg.registry import load_registry

ENTRIES = """
[op.Attend]
inputs = { q = "q", k = "k", v = "v" }
shape = "own.py:like_q"
ref = "own.py:attend"

[op.Nibbles]
inputs = { x = "x", w = "w", scales = "scales" }
input_dtypes = { w = "uint8" }
shape = "own.py:nibbles_shape"
ref = "own.py:nibbles"

[op.Steps]
inputs = { q = "q" }
shape = "own.py:like_q"
ref = "own.py:steps"
"""
CODE = """
import numpy as np

def like_q(q):
    return q.shape

def attend(q, k, v):
    scores = q @ k.T / np.sqrt(q.shape[1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)

def nibbles_shape(x, w):
    return x.shape[0], w.shape[0]

def nibbles(x, w, scales):
    codes = np.stack([w & 15, w >> 4], -1).reshape(len(w), -1).astype(int) - 8
    return x @ (codes * np.repeat(scales, 32, axis=1)).T

def steps(q):
    return np.rint(q)
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "registry.toml").write_text(ENTRIES)
    (folder / "own.py").write_text(CODE)
    registry = load_registry([folder / "registry.toml"])

    def case(op, fill, **tensors):
        problem = registry.problem(op, tensors)
        work = prepare(registry, Case(problem, "edge", lambda: random_inputs(registry, problem, fill)))
        return work.inputs, lambda y: judge("y", y, work.expected["y"], Tolerance())

    return case


def times(a, b):
    """a @ b.T in float32, one term after another."""
    return np.cumsum(a[:, None, :] * b[None], -1, np.float32)[..., -1]


def attend(q, k, v):
    scores = times(q, k) * np.float32(q.shape[1] ** -0.5)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return times(weights, v.T) / np.cumsum(weights, -1)[:, -1:]


def nibbles(x, w, scales):
    codes = np.stack([w & 15, w >> 4], -1).reshape(len(w), -1).astype(np.float32) - 8
    return times(x, codes * np.repeat(scales, 32, axis=1))


def as_half(array):
    return array.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize(("tokens", "width"), [(1, 3), (33, 64), (130, 17)])
def test_attention_in_float32_passes(own, tokens, width):
    for fill in FILLS:
        inputs, verdict = own("Attend", fill, **dict.fromkeys("qkv", Tensor((tokens, width))))
        assert verdict(attend(**inputs)).used <= 1, fill


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 32), (1, 70, 4096), (40, 90, 512)])
def test_a_4_bit_product_in_float32_passes(own, m, n, k):
    for fill in FILLS:
        inputs, verdict = own(
            "Nibbles", fill, x=Tensor((m, k)), w=Tensor((n, k // 2), "uint8"), scales=Tensor((n, k // 32))
        )
        assert verdict(nibbles(**inputs)).used <= 1, fill


def test_faults_still_fail(own):
    inputs, verdict = own("Attend", "normal", **dict.fromkeys("qkv", Tensor((130, 64))))
    q, k, v = inputs.values()
    assert verdict(attend(q, k[1:], v[1:])).used > 1
    assert verdict(attend(as_half(q), k, v)).used > 1
    tensors = {"x": Tensor((1, 4096)), "w": Tensor((70, 2048), "uint8"), "scales": Tensor((70, 128))}
    inputs, verdict = own("Nibbles", "normal", **tensors)
    assert verdict(nibbles(**inputs | {"x": as_half(inputs["x"])})).used > 1


def test_a_near_miss_names_the_keys_of_the_allowance(own):
    inputs, verdict = own("Attend", "normal", **dict.fromkeys("qkv", Tensor((33, 64))))
    right = attend(**inputs)
    assert "error.terms" in verdict(right * np.float32(1.0005)).message
    assert "error.terms" not in verdict(-right).message


def test_a_step_of_the_op_is_no_excuse(own):
    inputs, verdict = own("Steps", "ties", q=Tensor((9, 50)))
    assert verdict(np.rint(inputs["q"])).used == 0
    assert verdict(np.floor(inputs["q"] + 0.5)).used > 1
