"""Adding an op takes a registry edit, and a template unless it is elementwise. TensorFlow supplies the rest."""

import pytest

from kreg.core.problem import Tensor
from kreg.frameworks.process import has_tensorflow

needs_tensorflow = pytest.mark.skipif(not has_tensorflow(), reason="TensorFlow supplies the reference")

L2_LOSS = """
${kernel("l2_loss", x, y, items=[1])} {
    float sum = 0;
    for (int i = 0; i < ${x.size}; i++) sum += ${x.load("i")} * ${x.load("i")};
    ${y.store(0, "sum / 2")};
}
"""
EVERYTHING = """
schema = 1

[op.Softsign]
expr = "x / (1 + fabs(x))"

[kernel.Relu.mine]
source = "relu.cl"
dtypes = ["float32"]
tune = { WG = [64, 128, 256] }
launch = [{ entry = "relu", args = ["x", "y", "int32(y.size)"], items = ["y.size"], local = ["WG"] }]

[op.Conv2D]
inputs = { x = "input", w = "filter" }
attrs = { strides = [1, 1, 1, 1], dilations = [1, 1, 1, 1], padding = "VALID", explicit_paddings = [] }
shape = "conv/op.py:shape"
ref = "conv/op.py:reference"

[kernel.Conv2D.winograd]
source = "conv/winograd.cl.mako"
dtypes = ["float32"]
when = ["R == S == 3", "stride == dilation == (1, 1)", "w.const"]
tune = { WG = [64, 128], BM = [32, 64], BN = [32, 64] }
require = ["BM * BN <= 32 * WG"]

[kernel.MatMul.loopy]
source = "matmul/tiled.py:build"
when = ["not (transpose_a or transpose_b)"]
tune = { TILE = [16, 8, 32] }
"""
RELU = """
__kernel void relu(__global const float *x, __global float *y, int n) {
    const int i = get_global_id(0);
    if (i < n) y[i] = x[i] < 0 ? 0 : x[i];
}
"""


@pytest.mark.parametrize("name", ["Relu.mine", "Conv2D.plain", "Conv2D.winograd", "MatMul.loopy"])
def test_entries_restated_with_few_keys_work(own, passes, name):
    passes(own(EVERYTHING, {"relu.cl": RELU}), *name.split("."), most=2)


@needs_tensorflow
def test_an_expr_op_is_tested_against_tensorflow(own, passes, trials):
    passes(own('[op.Softsign]\nexpr = "x / (1 + fabs(x))"'), "Softsign", "plain")
    wrong = trials(own('[op.Softsign]\nexpr = "x / (1 + x)"'), "Softsign", "plain", most=3)
    assert any(trial.status == "fail" for trial in wrong)


@needs_tensorflow
def test_a_mako_op_is_tested_against_tensorflow(own, passes, trials):
    text = '[op.L2Loss]\n[kernel.L2Loss.mine]\nsource = "l2.cl.mako"'
    passes(own(text, {"l2.cl.mako": L2_LOSS}), "L2Loss")
    assert own(text).op("L2Loss").terms({"x": Tensor((7, 9)), "y": Tensor(())}) == 63
    wrong = trials(own(text, {"l2.cl.mako": L2_LOSS.replace("/ 2", "")}), "L2Loss", most=1)
    assert [trial.status for trial in wrong] == ["fail"]


@needs_tensorflow
def test_tensorflow_supplies_inputs_and_attributes(own, passes, device):
    text = '[op.ApproximateEqual]\n[kernel.ApproximateEqual.mine]\nsource = "k.mako"'
    template = """
    ${kernel("near", a, b, y, items=[y.size])} {
        const int i = get_global_id(0);
        ${y.store("i", f"fabs({a.load('i')} - {b.load('i')}) < LIMIT")};
    }
    """
    for limit, handled in (("1e-5f", False), ("{literal(tolerance)}", True)):
        registry = own(text, {"k.mako": template.replace("LIMIT", limit)})
        passes(registry, "ApproximateEqual", most=2)
        tensors, outputs = {"a": Tensor((3,)), "b": Tensor((3,))}, {"y": Tensor((3,), "bool")}
        problem = registry.problem("ApproximateEqual", tensors, {"tolerance": 0.5}, outputs=outputs)
        assert bool(registry.applicable(problem, device)) == handled
