"""ONNX's matrix products."""

import math
from collections import Counter

import numpy as np

from kreg.core.dtypes import FLOATS
from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value

from .packed import blocks_behind
from .stored import dequantized_pair


def _as_stored(x: Value) -> tuple[Value, bool]:
    """A stack of matrices, or their transposes if those need no copy."""
    flipped = x.moveaxis(-1, -2)
    return (flipped, True) if flipped.perm == x.stored.perm and not x.const else (x, False)


def matmul(g: Builder, a: Value, b: Value) -> Value:
    if b.rank == 1:
        y = matmul(g, a, b.reshape((b.size, 1)))
        return y.reshape(y.shape[:-1])
    if a.rank == 1:
        y = matmul(g, a.reshape((1, a.size)), b)
        return y.reshape((*y.shape[:-2], y.shape[-1]))
    if b.rank == 2 and (blocks := blocks_behind(b.transpose((1, 0)))):
        return g.BlockMatMul(a, blocks[0], format=blocks[1])
    if b.rank == 2 and (stored := dequantized_pair(a, b, 1)):
        return stored.product(g, "IntegerMatMul", stored.x, stored.w)
    (left, flip_a), (right, flip_b) = _as_stored(a), _as_stored(b)
    if a.rank == b.rank == 2 and a.dtype in FLOATS:
        return g.MatMul(left, right, transpose_a=flip_a, transpose_b=flip_b)
    return g.BatchMatMulV2(left, right, adj_x=flip_a, adj_y=flip_b)


def gemm(
    g: Builder, a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    if a.dtype not in FLOATS and (alpha % 1 or beta % 1):
        raise Unsupported("integer matrices need whole numbers for alpha and beta")
    y = matmul(g, a.moveaxis(-1, -2) if transA and a.rank > 1 else a, b.transpose((1, 0)) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or beta == 0:
        return y
    return y + (c if beta == 1 else c * beta)


def einsum(g: Builder, *inputs: Value, equation: str) -> Value:
    """TensorFlow's takes two inputs at most, so more are multiplied from the left."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, dots = left.split(","), "..." if "..." in left else ""
    if not arrow:
        result = dots + "".join(sorted(x for x, count in Counter(left).items() if count == 1 and x.isalpha()))
    operands = list(inputs)
    while len(terms) > 2:
        later = "".join([*terms[2:], result])
        kept = dots + "".join(x for x in dict.fromkeys(terms[0] + terms[1]) if x.isalpha() and x in later)
        operands[:2] = [g.Einsum(operands[:2], equation=f"{terms[0]},{terms[1]}->{kept}")]
        terms[:2] = [kept]
    return g.Einsum(operands, equation=f"{','.join(terms)}->{result}")


def determinant(g: Builder, x: Value) -> Value:
    """By elimination, a column at a time. Taking out the pivot's row moves it past the rows above it."""
    rows = x.astype("float32").reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))
    result = g.constant(np.ones(rows.shape[0]), "float32")
    for size in range(x.shape[-1], 0, -1):
        at = g.ArgMax(g.Abs(g.GatherV2(rows, 0, 2)), 1, output_type="int32").reshape((-1, 1))
        chosen, others = g.GatherV2(rows, at, 1, batch_dims=1), g.constant(np.arange(size - 1), "int32")
        pivot, after = g.GatherV2(chosen, [0], 2), np.arange(1, size)
        result = result * pivot.reshape([-1]) * (g.FloorMod(at, 2) * -2 + 1).astype("float32").reshape([-1])
        rest = g.GatherV2(rows, g.GreaterEqual(others, at).astype("int32") + others, 1, batch_dims=1)
        rows = g.GatherV2(rest, after, 2) - g.DivNoNan(g.GatherV2(rest, [0], 2), pivot) * g.GatherV2(chosen, after, 2)
    return result.reshape(x.shape[:-2]).astype(x.dtype)
