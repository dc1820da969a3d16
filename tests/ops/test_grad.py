"""kreg.grad, on the device, and --gradients for the formats that kreg differentiates itself."""

import numpy as np
import pytest

import kreg
from kreg import KregError, ops
from kreg.model_check.derivatives import gradient_verdict
from kreg.registry import load_registry

OWN_OPS = """
schema = 1
[op.Bent]
expr = "x > 0 ? log(x) * (1 / 2 + 3) : fma(x, x, 1.5f)"
ref = "own.py:bent"
[op.Distances]
contraction = "y[i,j] = sum(k, (a[i,k] - b[j,k])**2)"
[op.Doubled]
expr = "2 * x"
ref = "own.py:doubled"
grad = "own.py:forgets_the_factor"
[op.Gamma]
expr = "tgamma(x)"
"""
OWN_CODE = """
import numpy as np
def bent(x): return np.where(x > 0, 3 * np.log(np.abs(x)), x * x + 1.5)
def doubled(x): return 2 * x
def forgets_the_factor(seed): return seed
"""


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE)
    (tmp_path / "registry.toml").write_text(OWN_OPS)
    return tmp_path / "registry.toml"


def test_gradients_keep_the_structure_of_their_arguments():
    def loss(layer, x):
        return ops.Sum(ops.Tanh(ops.BiasAdd(ops.MatMul(x, layer["w"]), layer["b"])), [0, 1])

    layer, x = {"w": normal(5, 3), "b": normal(3), "unused": normal(2)}, normal(4, 5)
    of_layer, of_x = kreg.grad(loss, (0, 1))(layer, x)
    slope = 1 - np.tanh(x @ layer["w"] + layer["b"]) ** 2
    np.testing.assert_allclose(of_layer["w"], x.T @ slope, atol=1e-5)
    np.testing.assert_allclose(of_layer["b"], slope.sum(0), atol=1e-5)
    np.testing.assert_allclose(of_x, slope @ layer["w"].T, atol=1e-5)
    assert not of_layer["unused"].any()


def test_a_gradient_can_be_differentiated_again():
    assert kreg.grad(kreg.grad(ops.Tanh))(0.5) == pytest.approx(-2 * np.tanh(0.5) / np.cosh(0.5) ** 2, rel=1e-5)


def test_an_inner_gradient_does_not_follow_the_outer_variable():
    assert kreg.grad(lambda x: ops.Mul(x, kreg.grad(lambda y: ops.AddV2(x, y))(x)))(3.0) == 1


def test_stop_gradient_stops_it():
    assert kreg.grad(lambda x: ops.Mul(x, ops.StopGradient(x)))(3.0) == 3


@pytest.mark.parametrize(
    ("function", "argument", "cause"),
    [
        (ops.Relu, normal(3), "float scalar"),
        (ops.Relu, np.int32(3), "needs floats"),
        (lambda x: ops.Sum(ops.Cumprod(x, 0), 0), normal(3), "Cumprod has no gradient"),
    ],
)
def test_what_has_no_gradient_is_named(function, argument, cause):
    with pytest.raises(KregError, match=cause):
        kreg.grad(function)(argument)


def test_own_ops_get_gradients_that_are_held_to_finite_differences(own):
    registry = load_registry([own])
    verdicts = {name: gradient_verdict(registry, registry.op(name)) for name in ("Bent", "Distances", "Doubled")}
    assert [verdict.status for verdict in verdicts.values()] == ["pass", "pass", "fail"], verdicts
    assert "finite differences" in verdicts["Doubled"].message


def test_the_side_that_is_not_taken_leaves_no_nan(own):
    mine = ops.using(registry=own)
    found = kreg.grad(lambda x: ops.Sum(mine.Bent(x), 0), registry=own)(np.float32([0, -2, 2]))
    np.testing.assert_allclose(found, [0, -4, 1.5], rtol=1e-6)


def test_an_onnx_model_gives_gradients_in_its_own_layout(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = "g (float[1, 2, 4, 4] x) => (float[1, 3, 3, 3] y) { y = Conv (x, w) }"
    model, w = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]>{text}'), normal(3, 2, 2, 2)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "conv.onnx")
    x, seed = normal(1, 2, 4, 4), normal(1, 3, 3, 3)
    found = kreg.load(tmp_path / "conv.onnx", gradients=True)({"x": x, "gradient/y": seed})
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (2, 3))
    np.testing.assert_allclose(found["gradient/w"], np.einsum("ncpqrs,nkpq->kcrs", windows, seed), atol=1e-5)
    assert found["gradient/x"].shape == x.shape
