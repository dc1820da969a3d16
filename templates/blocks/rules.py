"""Fusion rules that end in a product with block-quantised weights."""

from collections.abc import Callable, Iterator

import numpy as np

from kreg.core.size import same
from kreg.graph.builder import Builder, Value

from .formats import format_named, with_finite_scales
from .op import TURNED_RUN


def _normed_product(g: Builder, product: Value, norm: Value, x: Value, gain: Value, **weights: Value) -> Value | None:
    axes = {int(axis) % x.rank for axis in np.ravel(norm.attrs["axes"])}
    if axes != {x.rank - 1} or gain.shape != x.shape[-1:] or gain.dtype != x.dtype:
        return None
    return g.NormedBlockMatMul(x, gain=gain, **weights, **product.attrs, epsilon=norm.attrs["epsilon"])


def normed(g: Builder, result: Value, norm: Value, x: Value, gain: Value, w: Value) -> Value | None:
    return _normed_product(g, result, norm, x, gain, w=w)


def gated(
    g: Builder, gate: Value, other: Value, norm: Value, x: Value, gain: Value, w: Value, up: Value
) -> Value | None:
    is_alike = gate.attrs == other.attrs and w.shape == up.shape
    return _normed_product(g, gate, norm, x, gain, w=w, up=up) if is_alike else None


def turned(g: Builder, result: Value, product: Value, cosines: Value, sines: Value) -> Value | None:
    has_own_angles = same(cosines.size, product.size) and same(sines.size, product.size)
    if result.attrs["x_view"] or not has_own_angles or product.shape[-1] % TURNED_RUN:
        return None
    tables = {"cosines": cosines.reshape(product.shape), "sines": sines.reshape(product.shape)}
    return g.NormedBlockMatMul(**product.inputs, **tables, **product.attrs).reshape(result.shape)


def _product(g: Builder, x: Value, seed: int = 0, outputs: int = 40) -> Value:
    stored = np.random.default_rng(seed).integers(256, size=(outputs, 36), dtype=np.uint8)
    return g.BlockMatMul(x, g.constant(with_finite_scales(stored, format_named("Q4_0"))), format="Q4_0")


def epilogue_examples(g: Builder, activation: Callable) -> Iterator[Value]:
    yield g.AddV2(_product(g, activation((3, 64))), activation((3, 40)))


def normed_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    yield _product(g, g.Mul(g.RMSNorm(activation((3, 64)), epsilon=1e-5), weights((64,))))


def turned_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    heads = _product(g, g.Mul(g.RMSNorm(activation((3, 64)), epsilon=1e-5), weights((64,))), outputs=48)
    yield g.Rotary(heads.reshape((1, 3, 4, 12)), activation((3, 4, 12)), activation((3, 4, 12)), interleaved=True)


def gated_examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    rows = g.Mul(g.RMSNorm(activation((3, 64)), epsilon=1e-5), weights((64,)))
    gate = _product(g, rows)
    yield g.Mul(g.Mul(gate, g.Sigmoid(gate)), _product(g, rows, seed=1))
