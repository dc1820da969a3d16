"""Squeeze-and-excitation: an image's channels are scaled by two small layers on their means."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.graph.builder import Builder, Value


def shape(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> dict[str, Any]:
    C, R = b2.size, b1.size
    given = [x.shape[3:], w1.shape, b1.shape, w2.shape, b2.shape]
    if given != [(C,), (C, R), (R,), (R, C), (C,)] or not R or len({t.dtype for t in (x, w1, b1, w2, b2)}) > 1:
        raise KregError(
            f"needs an NHWC image, then CxR, R, RxC and C weights of its type, not {x}, {w1}, {b1}, {w2}, {b2}"
        )
    return {"y": x.shape, "N": x.shape[0], "pixels": x.shape[1] * x.shape[2], "C": C, "R": R, "scales": True}


def gates_shape(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> dict[str, Any]:
    sizes = shape(x, w1, b1, w2, b2)
    if not sizes["pixels"]:
        raise KregError(f"an image of {x} has no mean")
    return sizes | {"y": (sizes["N"], 1, 1, sizes["C"]), "scales": False}


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def reference(x: Array, w1: Array, b1: Array, w2: Array, b2: Array, activation: str, gate: str, scales: bool) -> Array:
    hidden = x.mean((1, 2), keepdims=True) @ w1 + b1
    level = (np.maximum(hidden, 0) if activation == "relu" else hidden * _sigmoid(hidden)) @ w2 + b2
    return (x if scales else 1) * (_sigmoid(level) if gate == "sigmoid" else np.clip(level, 0, 1))


def magnitude(x: Array, w1: Array, b1: Array, w2: Array, b2: Array, scales: bool) -> Array:
    """Neither activation is much steeper than 1, so errors grow as they would without them."""
    hidden = np.abs(x).mean((1, 2), keepdims=True) @ np.abs(w1) + np.abs(b1)
    return np.abs(x if scales else 1) * (1 + hidden @ np.abs(w2) + np.abs(b2))


def samples(pick: Picker) -> Sample:
    C, R = pick.size("channels", long=520), pick.size("hidden", most=33)
    x = (pick.size("batch", most=3), pick.size("height", most=33), pick.size("width", most=17), C)
    weights = {"w1": (C, R), "b1": (R,), "w2": (R, C), "b2": (C,)}
    attrs = {
        "activation": pick.choice("activation", ["relu", "swish"]),
        "gate": pick.choice("gate", ["sigmoid", "clip"]),
    }
    return Sample({"x": x} | {name: Tensor(size, pick.dtype, const=True) for name, size in weights.items()}, attrs)


def _dense(product: Value, bias: Value | None) -> tuple[Array, Array] | None:
    """A layer on one row for each image, as its matrix and its bias."""
    x, w = product.inputs.values()
    matrix = w.array.T if product.attrs.get("transpose_b") else w.array.reshape(-1, w.shape[-1])
    columns = matrix.shape[1]
    if len(matrix) != x.shape[-1] or product.size != x.size // len(matrix) * columns:
        return None
    if bias and bias.size != 1 and not bias.shape[-1:] == (bias.size,) == (columns,):
        return None
    return matrix, np.broadcast_to(bias.array.reshape(-1) if bias else 0, columns).astype(matrix.dtype)


def rewrite(
    g: Builder,
    x: Value,
    pooled: Value,
    first: Value,
    b1: Value | None,
    active: Value,
    second: Value,
    b2: Value | None,
    gate: Value,
    six: Value | None,
    factors: Value,
) -> Value | None:
    if x.rank != 4 or not x.size or factors.shape != (x.shape[0], 1, 1, x.shape[3]):
        return None
    if pooled.op == "Mean":
        whole = sorted(np.atleast_1d(pooled.attrs["axis"]) % 4) == [1, 2]
    else:
        whole = pooled.attrs["ksize"] == (1, *x.shape[1:3], 1) and pooled.attrs["padding"] == "VALID"
    squeeze, expand = _dense(first, b1), _dense(second, b2)
    if not (whole and squeeze and expand) or not len(squeeze[0]) == len(expand[1]) == x.shape[3]:
        return None
    if six:
        if x.dtype != "float32":
            return None  # its weights would be rounded again
        expand = expand[0] / 6, expand[1] / 6
    weights = [g.constant(np.ascontiguousarray(array), name="excite") for array in (*squeeze, *expand)]
    activation = "relu" if active.op == "Relu" else "swish"
    return g.SqueezeExcite(x, *weights, activation=activation, gate="sigmoid" if gate.op == "Sigmoid" else "clip")
