import random
from dataclasses import replace

import numpy as np
import pytest

from kreg.compile.planner import plan_graph
from kreg.core.errors import KregError
from kreg.graph.builder import Builder
from kreg.importers.packs import read_pack
from kreg.model_check.cases import find_case, fused_cases, fusion_tests
from kreg.passes.fusion import fused
from kreg.passes.rules import load_rules, rule_faults
from kreg.registry import load_registry
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session
from kreg.tune.selection import Selector

SHAPE = (2, 5, 5, 4)


def titles(registry, net):
    return [layer.title for layer in fused(registry, net).layers]


def batch_norm(g, x, rng):
    scale, offset, mean, variance = rng.uniform(0.5, 1.5, (4, x.shape[-1])).astype(np.float32)
    return g.FusedBatchNormV3(x, scale, offset, mean, variance, is_training=False)[0]


def random_net(registry, seed):
    """Ops over one shape, each reading recent tensors, so that chains branch and rejoin."""
    pick, rng, g = random.Random(seed), np.random.default_rng(seed), Builder(registry)
    made = [g.input("x", SHAPE)]

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / 3

    def operand():
        shape = pick.choice([(), (4,), (5, 1), (1, 1, 1, 4), None, None])
        return pick.choice(made) if shape is None else weights(*shape)

    steps = [
        lambda x: g.Conv2D(x, weights(3, 3, 4, 4), padding="SAME"),
        lambda x: g.Conv2D(g.Pad(x, [[0, 0], [1, 1], [0, 2], [0, 0]]), weights(3, 3, 4, 4)),
        lambda x: g.DepthwiseConv2dNative(x, weights(3, 3, 4, 1), padding="SAME"),
        lambda x: g.Reshape(g.MatMul(g.Reshape(x, [50, 4]), weights(4, 4), transpose_b=pick.random() < 0.5), SHAPE),
        lambda x: g.MaxPool(g.Pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), ksize=[1, 3, 3, 1]),
        lambda x: g.Reshape(g.AddV2(g.Reshape(x, [20, 10]), weights(10)), SHAPE),
        lambda x: g.Transpose(x, [0, 2, 1, 3]),
        lambda x: g.Transpose(g.BiasAdd(g.Transpose(x, [0, 3, 1, 2]), weights(4), data_format="NCHW"), [0, 2, 3, 1]),
        lambda x: batch_norm(g, x, rng),
        lambda x: g.BiasAdd(x, weights(4)),
        g.Identity,
        g.Relu,
        g.Tanh,
        *[lambda x: g.call(pick.choice(["AddV2", "Mul", "Sub"]), *pick.sample([x, operand()], 2))] * 5,
    ]
    for _ in range(14):
        made.append(pick.choice(steps)(pick.choice([made[-1], made[-1], made[-1], *made[-3:]])))
    net = g.finish({"last": made[-1], "other": pick.choice(made)})
    return net, {"x": rng.standard_normal(SHAPE, np.float32)}


def test_fusion_never_changes_what_a_graph_means(registry, by_references):
    before = after = 0
    for seed in range(150):
        net, inputs = random_net(registry, seed)
        result = fused(registry, net)
        before, after = before + len(net.layers), after + len(result.layers)
        expected = by_references(net, inputs)
        for key, value in by_references(result, inputs).items():
            np.testing.assert_allclose(value, expected[key], atol=1e-5 * np.abs(expected[key]).max(), err_msg=str(seed))
        ready = {*result.inputs.values(), *result.constants}
        for layer in result.layers:
            assert ready.issuperset(layer.inputs.values())
            ready.update(layer.outputs.values())
    assert after < 0.7 * before


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_run(registry, selector, by_references, seed):
    net, inputs = random_net(registry, seed)
    outputs = Pipeline(Session.open(selector.device), plan_graph(selector, net).schedule)(inputs)
    for key, expected in by_references(net, inputs).items():
        np.testing.assert_allclose(outputs[key], expected, atol=1e-5 * np.abs(expected).max())


def test_a_resnet_convolution_keeps_one_bias_a_residual_and_relu(registry, g, rng):
    x = g.input("x", SHAPE)
    y = g.Conv2D(g.Pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), np.ones((3, 3, 4, 4), np.float32), name="conv")
    y = g.Relu(g.AddV2(x, batch_norm(g, g.BiasAdd(y, np.ones(4, np.float32)), rng)))
    net = g.finish({"y": y})
    (layer,) = fused(registry, net).layers
    assert (layer.name, layer.title) == ("conv", "Conv2D+AddV2+AddV2+Relu")
    assert sorted(layer.nodes) == sorted(original.name for original in net.layers)


def test_a_result_that_is_needed_elsewhere_is_kept(registry, g):
    product = g.MatMul(g.input("x", (2, 4)), np.ones((4, 4), np.float32))
    assert titles(registry, g.finish({"y": g.Mul(product, 2.0), "product": product})) == ["MatMul", "Mul"]


def test_zero_padding_stays_before_a_pool_whose_input_may_be_negative(registry, g):
    y = g.MaxPool(g.Pad(g.input("x", SHAPE), [[0, 0], [1, 1], [1, 1], [0, 0]]), ksize=[1, 3, 3, 1])
    assert titles(registry, g.finish({"y": y})) == ["Pad", "MaxPool"]


def test_a_near_miss_is_not_taken_for_gelu(registry, g):
    x = g.input("x", SHAPE)
    y = g.Mul(g.Mul(x, 0.5), g.AddV2(1.0, g.Erf(g.Mul(x, 0.7))))
    assert not any("Gelu" in title for title in titles(registry, g.finish({"y": y})))


def test_statistics_over_other_axes_are_not_taken_for_layer_norm(registry, g):
    x = g.input("x", (4, 4))
    mean = g.Mean(x, [1], keep_dims=True)
    y = g.Mul(g.Sub(x, mean), g.Rsqrt(g.AddV2(g.Mean(g.SquaredDifference(x, mean), [0], keep_dims=True), 1e-5)))
    assert "LayerNorm" not in titles(registry, g.finish({"y": y}))


def test_every_built_in_rule_is_valid_and_agrees_with_its_chain(registry, selector, digits):
    assert rule_faults(registry) == []
    tests = fusion_tests(selector, [digits])
    assert [test.verdict for test in tests if test.verdict] == []
    assert {f"fusion:{rule.name}" for rule in load_rules(registry)} <= {test.case.fill for test in tests}
    captured = next(test.case for test in tests if test.case.origin == "captured")
    assert find_case(selector, [digits], captured.problem, captured.fill).name == captured.name


def test_tuning_gets_the_problems_that_a_run_launches(registry, selector, digits):
    planned = plan_graph(selector, read_pack(registry, digits))
    problems = [*(stage.problem for stage in planned.schedule.stages), *planned.left_out.values()]
    cases = fused_cases(selector, [digits])
    assert {case.problem for case in cases} == set(problems)
    assert sum(case.count for case in cases) == len(problems)


HOOKS = """
def twice(g, x):
    return g.AddV2(x, x)

def again(g, x):
    return g.Mul(x, 2.0)

def example(g, activation):
    yield g.Mul(activation((3, 5)), FACTOR)

def rectify(g, x):
    return g.Relu(x)

def drop(x):
    return x

def rectified(g, activation):
    yield g.Mul(g.Relu(activation((3, 5))), FACTOR)

def stranger(g, nobody):
    return None
"""


def user_registry(tmp_path, text, factor=2.0):
    (tmp_path / "hooks.py").write_text(f"FACTOR = {factor}\n{HOOKS}")
    (tmp_path / "registry.toml").write_text(f"[fusion.mine]\n{text}")
    return load_registry([tmp_path / "registry.toml"])


@pytest.mark.parametrize(
    ("match", "factor", "examples", "complaint"),
    [
        ("Mul(x, 2)", 2.0, True, None),
        ("Mul(x, 2.001)", 2.001, True, "fusion by mine changes the result"),
        ("Mul(x, 2)", 3.0, True, "does not apply to its own example 1"),
        ("Mul(x, 2)", 2.0, False, "no case"),
    ],
)
def test_a_users_rule_is_tested(tmp_path, device, digits, match, factor, examples, complaint):
    text = f'match = "{match}"\nrewrite = "hooks.py:twice"\n' + 'examples = "hooks.py:example"' * examples
    tests = fusion_tests(Selector(user_registry(tmp_path, text, factor), device), [digits])
    messages = [test.verdict.message for test in tests if test.verdict]
    assert len(messages) == bool(complaint)
    assert complaint in messages[0] if complaint else any(test.case.fill == "fusion:mine" for test in tests)


@pytest.mark.parametrize(
    ("inner", "rewrite", "factor"), [("Relu(x)", "rectify", 1.5), ("x", "drop", 1.5), ("x", "drop", 1.0)]
)
def test_a_rule_that_only_drops_an_op_is_tested(tmp_path, device, digits, inner, rewrite, factor):
    text = f'match = "Mul({inner}, {factor})"\nrewrite = "hooks.py:{rewrite}"\nexamples = "hooks.py:rectified"'
    tests = fusion_tests(Selector(user_registry(tmp_path, text, factor), device), [digits])
    messages = [test.verdict.message for test in tests if test.verdict]
    assert ["changes the result" in message for message in messages] == [True] * (factor != 1), messages


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('match = "Reloo(x)"', 'unknown op "Reloo" (did you mean "Relu"?)'),
        ('match = "Add(x, z)"', 'unknown op "Add" (write "AddV2")'),
        ('match = "Relu(x, z)"', "Relu has the inputs x, and the pattern gives 2"),
        ('match = "Conv2D(x, w, paddding=1)"', 'no attribute "paddding"'),
        ('match = "Relu(x"', "never closed"),
        ('match = "Relu(x + 1)"', "x + 1 is not an op call"),
        ('match = "x"', "the last line must be an op call"),
        ('match = ["Relu(x)", "Relu(x)"]', "must define a new name"),
        ('match = "Relu(x)"\nconst = ["w"]', 'has no name "w"'),
        ('match = "Relu(x)"\nwhen = "y.size > 1"', 'has no name "y"'),
        ('match = "Relu(x)"\nshare = ["x"]', 'did you mean "shared"'),
        ('match = "Relu(z)"', 'twice() asks for "x"'),
        ('match = "Relu(x)"\nexamples = "hooks.py:stranger"', 'asks for "nobody"'),
        ('like = "layernorm"', 'did you mean "layer_norm"'),
        ("", "needs either `match` and `rewrite`, or `epilogue_of`"),
    ],
)
def test_faults_in_a_rule_name_its_file_and_key(tmp_path, text, complaint):
    (fault,) = rule_faults(user_registry(tmp_path, f'rewrite = "hooks.py:twice"\n{text}'))
    assert f"{tmp_path / 'registry.toml'}: fusion.mine" in fault
    assert complaint in fault


def test_a_rule_that_matches_its_own_result_is_an_error(tmp_path):
    g = Builder(user_registry(tmp_path, 'match = "Mul(x, 2)"\nrewrite = "hooks.py:again"'))
    with pytest.raises(KregError, match=r"fusion\.mine: keeps matching its own result"):
        fused(g.registry, g.finish({"y": g.Mul(g.input("x", (3,)), 2.0)}))


def test_a_built_in_rule_can_be_turned_off(tmp_path):
    (tmp_path / "registry.toml").write_text("[fusion.elementwise_chain]\nenabled = false")
    g = Builder(load_registry([tmp_path / "registry.toml"]))
    assert titles(g.registry, g.finish({"y": g.Tanh(g.Relu(g.input("x", (3,))))})) == ["Relu", "Tanh"]


def test_a_prologue_is_made_only_where_it_pays(registry, g, rng, cpu_devices):
    x, cpu = g.input("x", SHAPE), cpu_devices[0]
    y = g.Conv2D(g.Relu(batch_norm(g, x, rng)), np.ones((1, 1, 4, 6), np.float32))
    net = g.finish({"y": g.Relu(batch_norm(g, y, rng))})
    assert [layer.title for layer in fused(registry, net, cpu, "fp32").layers] == ["ScaledMatMul+AddV2+Relu"]
    phone = replace(cpu, kind="gpu", family="mali")
    assert [layer.problem.op for layer in fused(registry, net, phone, "fp32").layers] == ["Sub", "Conv2D"]
