"""Finds the 8-bit tensors behind a product of dequantised values, so that it can sum the integers themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.graph.builder import Builder, Value

from ..integer.products import REDUCED_RANGE

BYTES = ("int8", "uint8")


def integer_product(
    g: Builder,
    op: str,
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    bias: Value | None,
    **attrs: Any,
) -> Value:
    """w has its output channels last."""
    channels = w.shape[-1:]
    given = [x_zero.reshape(()) if x_zero else g.constant(0, x.dtype), bias or g.constant(np.zeros(channels), "int32")]
    if w_zero and not (w_zero.const and not w_zero.array.any()):
        given.append(g.BroadcastTo(w_zero.reshape([-1]), channels))
    is_small = w.const and w.dtype == "int8" and np.abs(w.array, dtype=np.int16).max(initial=0) <= REDUCED_RANGE
    return g.call(op, x, w, *given, reduced_range=bool(is_small), **attrs)


@dataclass(frozen=True)
class StoredPair:
    x: Value
    w: Value
    x_zero: Value
    w_zero: Value
    scale: Array  # of the sums, for each output channel

    def product(self, g: Builder, op: str, x: Value, w: Value, **attrs: Any) -> Value:
        """`x` and `w` are this pair's, laid out for `op`."""
        return integer_product(g, op, x, w, self.x_zero, self.w_zero, None, out_type="float32", **attrs) * self.scale


def _behind(value: Value, axis: int | None) -> tuple[Value, Array, Array] | None:
    """The integers, scales and zero points, if those two are constant and vary along `axis` at most."""
    made = value.made_by("DequantizeLinear")
    if not made or made.inputs[0].dtype not in BYTES or not all(each.const for each in made.inputs[1:]):
        return None
    vectors = []
    for parameter in made.inputs[1:]:
        array = parameter.array.reshape((1,) * (value.rank - parameter.rank) + parameter.shape).transpose(value.perm)
        if array.size > 1 and (axis is None or array.size != array.shape[axis]):
            return None
        vectors.append(array.ravel())
    return made.inputs[0].transpose(value.perm), vectors[0], vectors[1]


def dequantized_pair(x: Value, w: Value, output_axis: int) -> StoredPair | None:
    left, right = _behind(x, None), _behind(w, output_axis)
    if not (left and right):
        return None
    zeros = (x.builder.constant(zero, integers.dtype) for integers, _, zero in (left, right))
    return StoredPair(left[0], right[0], next(zeros), next(zeros), left[1] * right[1])
