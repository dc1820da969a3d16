"""Rewrites around products with constant weights, which treat every row alike."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.graph.builder import Builder, Value

from .tracing import Readers, is_reshape, rebuilt, reshaped, unreshaped

_LONGEST_CHAIN = 48


def plain_product(g: Builder, result: Value, x: Value, w: Value) -> Value | None:
    if w.size != w.shape[-2] * w.shape[-1] or not (x.size and w.size) or x.dtype not in FLOATS:
        return None
    rows, matrix = g.Reshape(x, (-1, x.shape[-1])), g.Reshape(w, w.shape[-2:]) if w.rank > 2 else w
    return reshaped(g, g.MatMul(rows, matrix, transpose_b=result.attrs["adj_y"]), result.shape)


def bias_before_reshape(g: Builder, result: Value, product: Value, bias: Value) -> Value | None:
    """A bias over heads and their elements is one row of the product, and so can be its epilogue."""
    if bias.size != product.shape[-1] or bias.size in bias.shape[-1:] or result.shape[-bias.rank :] != bias.shape:
        return None
    return g.Reshape(g.AddV2(product, g.Reshape(bias, (-1,))), result.shape)


@dataclass(frozen=True)
class Projection:
    """rows x weights + bias"""

    rows: Value
    weights: Array
    bias: Array | None

    @staticmethod
    def of(g: Builder, value: Value, readers: Readers) -> "Projection | None":
        """None unless the value is one, whose steps nothing else reads."""
        bias = None
        while value.op != "MatMul":
            if not (_is_sum(value) or is_reshape(g, value)):
                return None
            x, *others = sorted(value.inputs.values(), key=lambda x: x.const)
            if readers(x) > 1 or x.size != value.size:
                return None
            if others:
                if bias is not None or not others[0].const or others[0].shape[-1:] != (others[0].size,):
                    return None
                bias = others[0].array.reshape(-1)
            value = x
        rows, w = value.inputs.values()
        if (
            value.quant
            or not w.const
            or value.attrs["transpose_a"]
            or (bias is not None and bias.size != value.shape[1])
        ):
            return None
        return Projection(rows, w.array.T if value.attrs["transpose_b"] else w.array, bias)


def _is_sum(value: Value) -> bool:
    return value.op == "AddV2" or (value.op == "BiasAdd" and value.attrs["data_format"] == "NHWC")


def merged(g: Builder, values: Sequence[Value], readers: Readers) -> dict[Value, Value]:
    """Those of the values that are projections of one input, each as its columns of a single wider product."""
    found = {value: projection for value in values if (projection := Projection.of(g, value, readers))}
    inputs = {value: (unreshaped(g, one.rows), one.rows.shape) for value, one in found.items()}
    common = [key for key, count in Counter(inputs.values()).most_common(1) if count > 1]
    parts = {value: one for value, one in found.items() if inputs[value] in common}
    if not parts:
        return {}
    rows = next(iter(parts.values())).rows
    whole = g.MatMul(rows, g.constant(np.hstack([one.weights for one in parts.values()]), name="merged_weights"))
    if any(one.bias is not None for one in parts.values()):
        biases = [np.zeros_like(one.weights[0]) if one.bias is None else one.bias for one in parts.values()]
        whole = g.AddV2(whole, g.constant(np.hstack(biases), name="merged_bias"))
    columns, start = {}, 0
    for value, one in parts.items():
        columns[value] = g.Reshape(g.Slice(whole, (0, start), (rows.shape[0], one.weights.shape[1])), value.shape)
        start += one.weights.shape[1]
    return columns


def _rows_read(g: Builder, value: Value) -> list[str] | None:
    """If each of its rows comes from the same row of some inputs, and from nothing else that varies: those inputs."""
    if not value.op or value.const or value.quant or not value.rank:
        return None
    inputs, table = value.inputs, g.registry.op(value.op).table
    if value.op == "MatMul":
        return None if value.attrs["transpose_a"] or not inputs["b"].const else ["a"]
    if value.op in ("LayerNorm", "RMSNorm"):
        return ["x"] if value.attrs["axes"] in ((-1,), (value.rank - 1,)) else None
    if is_reshape(g, value):
        return list(inputs) if all(x.shape[-1:] == value.shape[-1:] for x in inputs.values()) else None
    if table.expr and value.attrs.get("data_format", "NHWC") == "NHWC":
        varying = [key for key, x in inputs.items() if x.size != 1 and x.shape[-1:] != (x.size,)]
        return varying if varying and all(inputs[key].shape == value.shape for key in varying) else None
    return None


def cancel_transposes(g: Builder, result: Value, y: Value, readers: Readers) -> Value | None:
    """Ops that treat every row alike do not mind the rows' order, so a transpose into them and one back both go."""
    perm = result.attrs["perm"]
    if perm[-1:] != (y.rank - 1,) or not y.size:
        return None
    back, reads, chain, ends = tuple(np.argsort(perm).tolist()), Counter([y]), [y], set()
    for value in chain:
        if value.op == "Transpose" and value.attrs["perm"] == back and value.shape[:-1] == y.shape[:-1]:
            ends.add(value)
        elif (keys := _rows_read(g, value)) and len(chain) < _LONGEST_CHAIN:
            reads.update(value.inputs[key] for key in keys)
            chain += [x for x in reads if x not in chain]
        else:
            return None
    if any(readers(value) > reads[value] for value in chain if value not in ends):
        return None
    made = {value: g.Reshape(value.inputs["x"], value.shape) for value in chain if value in ends}

    def again(value: Value) -> Value:
        if value not in made:
            made[value] = rebuilt(g, value, **{key: again(value.inputs[key]) for key in _rows_read(g, value) or ()})
        return made[value]

    return reshaped(g, again(y), result.shape)
