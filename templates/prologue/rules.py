"""Rules that make what comes before a pointwise convolution or a matrix product a part of it."""

from collections.abc import Iterator

import numpy as np

from kreg.core.case import Array
from kreg.graph.builder import Builder, Value

from ..fusion.examples import IMAGE, Maker
from ..fusion.tracing import Readers, named_sizes, reshaped

_ACTIVATIONS = {None: "none", "Relu": "relu", "Relu6": "relu6", "HardSwish": "hard_swish"}


def _matrix(g: Builder, product: Value, rows: Value) -> Value | None:
    """The product's weights, if it multiplies each of these rows by them and does no more."""
    gemm, w = named_sizes(g, product)["gemm"], list(product.inputs.values())[1]
    if not (gemm.dense and gemm.batch == gemm.channel_stride == 1 and product.size and rows.shape[-1:] == (gemm.k,)):
        return None
    matrix = w.array.T if product.attrs.get("transpose_b") else w.array.reshape(gemm.k, gemm.n)
    return g.constant(np.ascontiguousarray(matrix), name=w.name) if rows.rank > 1 and gemm.k else None


def _row(value: Value | None, x: Value, absent: float) -> Array | None:
    """One float64 for each of x's channels, if the constant holds no more."""
    if value is None:
        return np.full(x.shape[-1], absent)
    is_row = value.size == 1 or value.shape[-1:] == (value.size,) == x.shape[-1:]
    return np.broadcast_to(value.array.astype(np.float64).reshape(-1), x.shape[-1:]) if is_row else None


def _constant(g: Builder, row: Array, x: Value) -> Value:
    return g.constant(row.astype(np.float32).astype(x.dtype), name=f"{x.name}/prologue")


def gated(g: Builder, result: Value, excited: Value, x: Value) -> Value | None:
    if not (matrix := _matrix(g, result, x)):
        return None
    return g.ScaledMatMul(x, matrix, g.ChannelGates(**excited.inputs, **excited.attrs))


def scaled(
    g: Builder,
    result: Value,
    x: Value,
    mean: Value | None,
    gain: Value,
    shift: Value | None,
    active: Value | None,
    readers: Readers,
) -> Value | None:
    is_epilogue = readers(x) == 1 and x.op and "moves" not in named_sizes(g, x)  # and so it costs nothing already
    if is_epilogue or not x.rank or (mean and x.dtype != "float32") or not (matrix := _matrix(g, result, x)):
        return None
    centre, factor, offset = _row(mean, x, 0), _row(gain, x, 1), _row(shift, x, 0)
    if centre is None or factor is None or offset is None:
        return None
    rows = (_constant(g, row, x) for row in (factor, offset - centre * factor))
    activation = _ACTIVATIONS[active.op if active else None]
    return reshaped(g, g.ScaledMatMul(x, matrix, *rows, activation=activation), result.shape)


def normed(g: Builder, result: Value, norm: Value, x: Value, gain: Value, shift: Value | None) -> Value | None:
    if {int(axis) % x.rank for axis in np.ravel(norm.attrs["axes"])} != {x.rank - 1}:
        return None
    rows = [_row(one, x, 0) for one in (gain, shift) if one]
    if any(row is None for row in rows) or not (matrix := _matrix(g, result, x)):
        return None
    kind = {"norm": "layer" if norm.op == "LayerNorm" else "rms", "epsilon": norm.attrs["epsilon"]}
    product = g.ScaledMatMul(x, matrix, *(_constant(g, row, x) for row in rows if row is not None), **kind)
    return reshaped(g, product, result.shape)


def separable(
    g: Builder, result: Value, filtered: Value, x: Value, filter: Value, bias: Value | None, active: Value | None
) -> Value | None:
    if filter.shape[3] != 1 or (row := _row(bias, x, 0)) is None or not (matrix := _matrix(g, result, filtered)):
        return None
    window = {name: value for name, value in filtered.attrs.items() if name != "data_format"}
    activation = _ACTIVATIONS[active.op if active else None]
    return g.SeparableConv2D(x, filter, _constant(g, row, x), matrix, **window, activation=activation)


def gated_examples(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    layers = weights((8, 3)), weights((3,)), weights((3, 8)), weights((8,))
    yield g.Conv2D(g.SqueezeExcite(activation(IMAGE), *layers), weights((1, 1, 8, 12)))


def scaled_examples(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    normalised = g.AddV2(g.Mul(g.Sub(activation(IMAGE), weights((8,))), weights((8,))), weights((8,)))
    yield g.Conv2D(g.Relu(normalised), weights((1, 1, 8, 12)))
    yield g.MatMul(g.Mul(activation((20, 24)), weights((1, 24))), weights((17, 24)), transpose_b=True)


def normed_examples(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    rows = g.AddV2(g.Mul(g.LayerNorm(activation((1, 2, 40))), weights((40,))), weights((40,)))
    yield g.MatMul(g.Reshape(rows, (2, 40)), weights((40, 17)))
    yield g.MatMul(g.Mul(g.RMSNorm(activation((1, 40))), weights((40,))), weights((40, 24)))


def separable_examples(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    filtered = g.DepthwiseConv2dNative(activation(IMAGE), weights((3, 3, 8, 1)), strides=[1, 2, 2, 1], padding="SAME")
    yield g.Conv2D(g.Relu6(g.BiasAdd(filtered, weights((8,)))), weights((1, 1, 8, 12)))
