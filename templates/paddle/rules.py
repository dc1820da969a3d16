"""Rewrites into this family's ops, and the chains that test them."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from kreg.graph.builder import Builder, Value

# Past these, MatMul's own kernels gain more than the saved launches cost.
_MOST_WEIGHTS = 2**16
_MOST_PRODUCTS = 2**21
_MOST_WIDTH = 512
_MOST_LAYERS = 16
_OFFSETS = np.array([0, 3, 3, 10, 12], np.int32)


def expand_dense(g: Builder, joined: Value, parts: Sequence[Value], w: Value) -> Value | None:
    """The expanded inputs' share of the product is computed once for each sequence."""
    expanded = [part for part in parts if part.op == "SequenceExpand"]
    if joined.attrs["axis"] not in (1, -1) or len({part.inputs["offsets"].name for part in expanded}) != 1:
        return None
    blocks = np.split(w.array, np.cumsum([part.shape[1] for part in parts])[:-1])

    def product(of_expanded: bool) -> Value | None:
        pairs = [pair for pair in zip(parts, blocks, strict=True) if (pair[0].op == "SequenceExpand") == of_expanded]
        terms = [g.MatMul(part.inputs["x"] if of_expanded else part, g.constant(block)) for part, block in pairs]
        return reduce(g.AddV2, terms) if terms else None

    shared = g.SequenceExpand(product(True), expanded[0].inputs["offsets"], rows=joined.shape[0])
    return shared if (own := product(False)) is None else g.AddV2(own, shared)


def squared_mat_sub(g: Builder, a: Value, b: Value, squared: Value) -> Value | None:
    """The square of constant weights was computed when the graph was built, so it is known by its values."""
    if b.const and squared.const:
        is_square = np.array_equal(b.array * b.array, squared.array)
    else:
        is_square = squared.op in ("Square", "Mul") and all(x.name == b.name for x in squared.inputs.values())
    return g.SquaredMatSub(a, b) if is_square else None


def repeated_dense(
    g: Builder,
    x: Value,
    last: Value,
    w: Value,
    b: Value,
    first: Value | None,
    first_w: Value | None,
    first_b: Value | None,
    ws: Sequence[Value] | None,
    bs: Sequence[Value] | None,
) -> Value | None:
    def upright(product: Value, weights: Value) -> Value:
        return g.constant(np.ascontiguousarray(weights.array.T)) if product.attrs["transpose_b"] else weights

    before = [first_w] if first_w else list(ws or ())
    count, biases = sum(each.size for each in (*before, w)), [*([first_b] if first_b else bs or ()), b]
    if count > _MOST_WEIGHTS or count * x.shape[0] > _MOST_PRODUCTS or len(biases) > _MOST_LAYERS:
        return None
    layers = [*([upright(first, first_w)] if first and first_w else before), upright(last, w)]
    fits = all(bias.shape == layer.shape[1:] for layer, bias in zip(layers, biases, strict=True))
    return g.RepeatedDenseRelu(x, layers, biases) if fits and max(max(e.shape) for e in layers) <= _MOST_WIDTH else None


def sequence_conv_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    convolved = g.SequenceConv(activation((12, 5)), weights((15, 8)), g.constant(_OFFSETS), context_start=-1)
    yield g.Relu(g.BiasAdd(convolved, weights((8,))))


def expand_dense_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    offsets = g.constant(_OFFSETS)
    parts = [activation((12, 5)), *(g.SequenceExpand(activation((4, n)), offsets, rows=12) for n in (3, 6))]
    yield g.Tanh(g.BiasAdd(g.MatMul(g.ConcatV2(parts, 1), weights((14, 8))), weights((8,))))


def squared_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    a = activation((6, 9))
    for b in (weights((9, 16)), activation((9, 5))):
        yield g.Mul(g.Sub(g.Square(g.MatMul(a, b)), g.MatMul(g.Square(a), g.Square(b))), 0.5)


def repeated_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    x = activation((5, 12))
    for depth, width in pairwise((12, 32, 7, 16)):
        x = g.Relu(g.BiasAdd(g.MatMul(x, weights((depth, width))), weights((width,))))
    yield x
