"""Several products in one op: a stack of dense layers with Relu, and (a b)^2 - a^2 b^2 with elementwise squares."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import one_type


def squared_shape(a: Tensor, b: Tensor) -> dict[str, Any]:
    one_type(a, b)
    if a.rank != 2 or b.rank != 2 or a.shape[1] != b.shape[0]:
        raise KregError(f"it needs an M x K and a K x N matrix, not {a} and {b}")
    return {"y": (a.shape[0], b.shape[1]), "M": a.shape[0], "K": a.shape[1], "N": b.shape[1]}


def squared(a: Array, b: Array) -> Array:
    return (a @ b) ** 2 - a**2 @ b**2


def squared_magnitude(a: Array, b: Array) -> Array:
    """The two terms may cancel, so the allowance follows their sizes."""
    return 2 * np.abs(a @ b) * (np.abs(a) @ np.abs(b)) + a**2 @ b**2


def squared_samples(pick: Picker) -> Sample:
    m, n, k = pick.size("m", most=34), pick.size("n", most=66), pick.size("k")
    return Sample({"a": (m, k), "b": (k, n)})


def repeated_shape(x: Tensor, w: Sequence[Tensor] = (), b: Sequence[Tensor] = ()) -> dict[str, Any]:
    one_type(x, *w, *b)
    if x.rank != 2 or not w or any(each.rank != 1 for each in b):
        raise KregError("it needs a matrix, and for each layer a matrix of weights and a vector of biases")
    widths = (x.shape[1], *(each.size for each in b))
    if [each.shape for each in w] != list(pairwise(widths)):
        raise KregError(f"the weights {', '.join(map(str, w))} do not lead through the widths {widths}")
    return {"y": (x.shape[0], widths[-1]), "M": x.shape[0], "widths": widths, "sizes": tuple(each.size for each in w)}


def repeated(x: Array, w: Sequence[Array], b: Sequence[Array]) -> Array:
    for weights, bias in zip(w, b, strict=True):
        x = np.maximum(x @ weights + bias, 0)
    return x


def repeated_samples(pick: Picker) -> Sample:
    widths = [pick.size(f"width{layer}", most=66) for layer in range(pick.choice("layers", [2, 3, 1]) + 1)]
    layers: dict[str, Any] = {"w": list(pairwise(widths)), "b": [(width,) for width in widths[1:]]}
    return Sample({"x": (pick.size("rows", most=18), widths[0])} | layers)
