"""Concatenations, slices, transposes and casts that become a part of their neighbours' loads and stores."""

import math
import random

import numpy as np
import pytest

from kreg.compile.planner import Options, plan_graph
from kreg.core.schedule import Place
from kreg.core.view import View
from kreg.graph.builder import Builder
from kreg.graph.evaluator import evaluate
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session

IMAGE = (2, 4, 4, 8)


def ops(selector, net, **options):
    return [stage.problem.op for stage in plan_graph(selector, net, Options(**options)).schedule.stages]


def pointwise(g, x, filters, seed=0):
    w = np.random.default_rng(seed).standard_normal((1, 1, x.shape[-1], filters), np.float32)
    return g.Conv2D(x, w / math.sqrt(x.shape[-1]))


def random_net(registry, seed):
    """Copies and computations in any order. Every tensor is an image of 2 x 4 x 4 pixels."""
    pick, g = random.Random(seed), Builder(registry)
    made = [g.Tanh(g.input("x", IMAGE))]

    def part(x):
        start = pick.choice([0, 4, 4, 1]) % x.shape[-1]
        return g.Slice(x, (0, 0, 0, start), (-1, -1, -1, min(pick.choice([4, 8]), x.shape[-1] - start)))

    def halves(x):
        return g.Split(x, 3, num_split=2) if x.shape[-1] % 2 == 0 else [x]

    steps = [
        lambda x: [g.Tanh(x)],
        lambda x: [g.AddV2(g.Tanh(x), x)],
        lambda x: [pointwise(g, x, pick.choice([4, 8]), seed)],
        lambda x: [g.Transpose(x, [0, 2, 1, 3])],
        lambda x: [g.Reshape(g.Transpose(g.Reshape(x, (4, 2, -1)), [1, 0, 2]), x.shape)],
        lambda x: [part(x)],
        halves,
        lambda x: [g.ConcatV2(made[-pick.choice([2, 3]) :], 3)],
        lambda x: [g.ConcatV2([x, pick.choice(made)], 3)],
    ]
    for _ in range(9):
        made += [y for y in pick.choice(steps)(pick.choice(made[-3:])) if y.shape[-1] <= 64]
    net = g.finish({"last": g.Neg(made[-1]), "other": pick.choice(made), "third": g.Abs(pick.choice(made[-4:]))})
    return net, {"x": np.random.default_rng(seed).standard_normal(IMAGE, np.float32)}


def emulated(registry, schedule, inputs):
    """Runs each stage by its reference, on the very bytes that its kernel would be given."""
    arenas = [np.full(size, 0xFF, np.uint8) for size in schedule.arenas]

    def memory(at, dtype):
        return (
            arenas[at.arena][at.offset :][: at.nbytes].view(dtype) if isinstance(at, Place) else schedule.constants[at]
        )

    for key, port in schedule.inputs.items():
        memory(port.location, port.dtype)[:] = inputs[key].reshape(-1)
    for stage in schedule.stages:
        specs, problem = {spec.name: spec for spec in stage.plan.buffers}, stage.problem
        held = {name: memory(stage.buffers[name], specs[name].dtype) for name in problem.tensors}
        given = {name: specs[name].unpack(held[name]).reshape(x.shape) for name, x in problem.inputs.items()}
        for name, result in evaluate(registry, problem, given).items():
            target = specs[name].view.select(held[name]) if specs[name].view else held[name]
            target[...] = result.reshape(target.shape)
    return {key: memory(port.location, port.dtype).reshape(port.tensor.shape) for key, port in schedule.outputs.items()}


def test_views_never_change_what_a_graph_means(registry, selector, by_references):
    left_out = 0
    for seed in range(120):
        net, inputs = random_net(registry, seed)
        planned = plan_graph(selector, net)
        outputs, left_out = emulated(registry, planned.schedule, inputs), left_out + len(planned.left_out)
        for key, expected in by_references(net, inputs).items():
            np.testing.assert_allclose(outputs[key], expected, atol=1e-5, err_msg=str(seed))
    assert left_out > 120


@pytest.mark.parametrize(("seed", "precision"), [(0, "fp32"), (1, "fp32"), (2, "fp16"), (3, "bf16")])
def test_views_change_no_bit(registry, selector, monkeypatch, seed, precision):
    net, inputs = random_net(registry, seed)
    session, options = Session.open(selector.device), Options(precision, wide_ports=True)
    viewed = plan_graph(selector, net, options)
    monkeypatch.setattr("kreg.compile.placement.takes_views", lambda kernel: False)
    copied = plan_graph(selector, net, options)
    assert viewed.schedule.launches < copied.schedule.launches
    outputs = Pipeline(session, viewed.schedule)(inputs)
    for key, expected in Pipeline(session, copied.schedule)(inputs).items():
        assert np.array_equal(outputs[key], expected)


def test_a_view_of_a_view_reaches_the_same_elements():
    pick, composed = random.Random(0), 0

    def any_view(size):
        shape = pick.choice(
            [s for s in ((size,), (2, size // 2), (size // 4, 2, 2), (3, size // 3)) if math.prod(s) == size]
        )
        cuts = tuple(slice(pick.randrange(2) * (extent > 2), None, pick.choice([1, 1, 2])) for extent in shape)
        part = np.arange(size).reshape(shape)[cuts].transpose(pick.sample(range(len(shape)), len(shape)))
        return View.of(int(part.flat[0]), part.shape, [stride // 8 for stride in part.strides], size, "int64")

    for _ in range(500):
        outer, numbers = any_view(48), np.arange(48)
        inner = any_view(math.prod(outer.shape))
        if both := inner.within(outer):
            composed += 1
            assert (
                both.select(numbers).ravel().tolist() == inner.select(outer.select(numbers).flatten()).ravel().tolist()
            )
    assert composed > 200


def test_a_growing_concatenation_is_written_once(g, selector):
    features = [pointwise(g, g.input("x", IMAGE), 8)]
    for seed in range(3):
        features.append(pointwise(g, g.ConcatV2(features, 3), 4, seed))
    net = g.finish({"y": g.ConcatV2(features, 3)})
    assert ops(selector, net) == ["Conv2D"] * 4
    assert "ConcatV2" in ops(selector, net, fuse=False)


def test_halves_that_are_joined_again_never_move(g, selector):
    left, right = g.Split(pointwise(g, g.input("x", IMAGE), 16), 3, num_split=2)
    joined = g.ConcatV2([left, right, g.AddV2(pointwise(g, right, 8), right)], 3)
    assert ops(selector, g.finish({"y": pointwise(g, joined, 8)})) == ["Conv2D"] * 3


def test_a_copy_stays_where_a_view_would_be_slow_or_is_the_callers(g, selector):
    x = g.input("x", IMAGE)
    assert ops(selector, g.finish({"y": g.Tanh(g.Transpose(x, [0, 3, 1, 2]))})) == ["Transpose", "Tanh"]
    assert ops(selector, g.finish({"y": g.ConcatV2([x, g.Tanh(x)], 3)})) == ["Tanh", "ConcatV2"]


@pytest.mark.parametrize("batch", [1, 2])
def test_a_stacked_product_reads_a_slice_from_its_start(g, selector, batch):
    rng = np.random.default_rng(0)
    inputs = {
        "x": rng.standard_normal((batch, 48, 96), np.float32),
        "b": rng.standard_normal((batch, 64, 48), np.float32),
    }
    part = g.Slice(g.Tanh(g.input("x", inputs["x"].shape)), (0, 0, 32), (-1, -1, -1))
    net = g.finish({"y": g.BatchMatMulV2(part, g.input("b", inputs["b"].shape))})
    assert "Slice" not in ops(selector, net)
    outputs = Pipeline(Session.open(selector.device), plan_graph(selector, net, Options()).schedule)(inputs)
    np.testing.assert_allclose(outputs["y"], np.tanh(inputs["x"][..., 32:]) @ inputs["b"], atol=1e-4)
