"""Paddle's fusions leave the launches that they should. `kreg test` holds each to its unfused chain."""

import numpy as np
import pytest

from kreg.compile.planner import Options, plan_graph
from kreg.graph.builder import Builder
from kreg.tune.selection import Selector

OFFSETS = np.int32([0, 2, 6])


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def sequence_conv(g, x):
    return g.Relu(g.BiasAdd(g.SequenceConv(x, weights(12, 8), OFFSETS, context_start=-1), weights(8)))


def expand_concat_dense(g, x):
    expanded = [
        g.SequenceExpand(g.input(name, (2, 3)), offsets, rows=6)
        for name, offsets in zip("ab", [g.constant(OFFSETS)] * 2, strict=True)
    ]
    return g.Tanh(g.MatMul(g.ConcatV2([x, *expanded], 1), weights(10, 8)))


def repeated_dense(g, x):
    for _ in range(3):
        x = g.Relu(g.BiasAdd(g.MatMul(x, weights(4, 4)), weights(4)))
    return x


def squared_difference(g, x):
    w = g.constant(weights(4, 8))
    return g.Sub(g.Square(g.MatMul(x, w)), g.MatMul(g.Square(x), g.Square(w))) * 0.5


def conv_affine(g, x):
    convolved = g.BiasAdd(g.Conv2D(g.input("image", (1, 5, 5, 3)), weights(3, 3, 3, 8)), weights(8))
    return convolved * weights(8) + weights(8)


@pytest.mark.parametrize(
    ("chain", "left"),
    [
        (sequence_conv, ["SequenceConv"]),
        (expand_concat_dense, ["MatMul", "MatMul", "MatMul", "SequenceExpand"]),
        (repeated_dense, ["RepeatedDenseRelu"]),
        (squared_difference, ["SquaredMatSub"]),
        (conv_affine, ["Conv2D"]),
    ],
)
def test_what_is_left(registry, device, chain, left):
    g = Builder(registry)
    graph = g.finish({"y": chain(g, g.input("x", (6, 4)))})
    layers = plan_graph(Selector(registry, device), graph, Options()).graph.layers
    assert sorted(layer.problem.op for layer in layers) == left
    assert chain is not conv_affine or layers[0].title == "Conv2D+AddV2"
