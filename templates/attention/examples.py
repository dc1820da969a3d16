"""Chains for the tests of the attention rules, as PyTorch, Keras and ONNX spell them."""

from collections.abc import Iterator

import numpy as np

from kreg.graph.builder import Builder, Value

from ..fusion.examples import Maker

BY_HEAD = (0, 2, 1, 3)
LOWEST = float(np.finfo(np.float32).min)


def _guarded(g: Builder, scores: Value) -> Value:
    shares = g.Softmax(scores)
    return g.SelectV2(g.IsNan(shares), 0.0, shares)


def _attend(g: Builder, q: Value, k: Value, v: Value) -> Value:
    """Of tensors that are stored by token."""
    q, k, v = (g.Transpose(x, BY_HEAD) for x in (q, k, v))
    return g.BatchMatMulV2(g.Softmax(g.RealDiv(g.BatchMatMulV2(q, k, adj_y=True), 4.0)), v)


def attention(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    q, k, v = activation((2, 9, 4, 16)), activation((2, 11, 4, 16)), activation((2, 11, 4, 8))
    shown = g.Greater(activation((2, 1, 1, 11)), -0.5)
    # PyTorch scales both operands, adds its mask, and guards against NaN.
    scores = g.BatchMatMulV2(g.Transpose(g.Mul(q, 0.5), BY_HEAD), g.Transpose(g.Mul(k, 0.5), (0, 2, 3, 1)))
    masked = g.AddV2(scores, g.SelectV2(shown, np.float32(0), np.float32(LOWEST)))
    yield g.BatchMatMulV2(_guarded(g, masked), g.Transpose(v, BY_HEAD))
    # Keras masks before the softmax and after it. Here two heads share their keys, which have a bias.
    keys = g.Reshape(g.Tile(activation((2, 11, 2, 1, 16)), (1, 1, 1, 2, 1)), k.shape)
    scores = g.AddV2(g.Einsum([keys, g.Mul(q, 0.25)], equation="aecd,abcd->acbe"), weights((4, 9, 11)))
    shares = g.SelectV2(shown, g.Softmax(g.SelectV2(shown, scores, -1e9)), 0.0)
    yield g.Einsum([shares, v], equation="acbe,aecd->abcd")
    # The softmax is spelled out.
    scores = g.Einsum([q, k], equation="btnh,bsnh->bnts")
    powers = g.Exp(g.Sub(scores, g.Max(scores, [-1], keep_dims=True)))
    yield g.Einsum([g.RealDiv(powers, g.Sum(powers, [-1], keep_dims=True)), v], equation="bnts,bsnh->btnh")
    # One tensor holds all three, and the mask is causal.
    parts = g.Transpose(activation((2, 9, 3, 2, 8)), (2, 0, 3, 1, 4))
    q, k, v = (g.GatherV2(parts, index, 0) for index in range(3))
    triangle = np.where(np.tri(9), 0, LOWEST).astype(np.float32)
    yield g.BatchMatMulV2(_guarded(g, g.AddV2(g.BatchMatMulV2(q, k, adj_y=True), triangle)), v)


def transposed(g: Builder, activation: Maker) -> Iterator[Value]:
    yield g.Transpose(_attend(g, *(activation((2, 7, 3, 16)) for _ in range(3))), (2, 0, 1, 3))


def _rotated(g: Builder, x: Value, weights: Maker) -> Value:
    first, second = g.Split(x, -1, num_split=2)
    cos, sin = (weights((x.shape[1], 1, x.shape[3])) for _ in range(2))
    return g.AddV2(g.Mul(x, cos), g.Mul(g.ConcatV2([g.Neg(second), first], -1), sin))


def projected(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    x = activation((2, 7, 24))
    q, k, v = (g.Reshape(g.BatchMatMulV2(x, weights((24, 32))), (2, 7, 2, 16)) for _ in range(3))
    yield _attend(g, _rotated(g, q, weights), _rotated(g, k, weights), g.AddV2(v, weights((2, 16))))


def rotated_half(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    x = activation((2, 5, 3, 12))
    yield _rotated(g, x, weights)
    even, odd = (g.StridedSlice(x, (0, 0, 0, start), x.shape, (1, 1, 1, 2)) for start in (0, 1))
    partners = g.Reshape(g.Pack([g.Neg(odd), even], axis=-1), x.shape)
    yield g.AddV2(g.Mul(x, weights((5, 1, 12))), g.Mul(partners, weights((5, 1, 12))))


def rotated_pairs(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    first, second = g.Split(activation((2, 5, 3, 12)), -1, num_split=2)
    cos, sin = weights((5, 1, 6)), weights((5, 1, 6))
    yield g.ConcatV2([g.Sub(g.Mul(cos, first), g.Mul(sin, second)), g.AddV2(g.Mul(sin, first), g.Mul(cos, second))], -1)
