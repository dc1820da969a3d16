"""Batches of sequences: one matrix, in which sequence n has the rows from offsets[n] up to offsets[n + 1]."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import one_type


def _check_offsets(offsets: Tensor) -> None:
    if offsets.rank != 1 or offsets.size < 2 or "int" not in offsets.dtype:
        raise KregError(f"the offsets must be a vector of two or more integers, not {offsets.dtype} {offsets}")


def _sequence_of(rows: int, offsets: Array) -> Array:
    """Counts the inner offsets that each row has reached, which is defined even for offsets out of order."""
    return np.searchsorted(np.sort(offsets[1:-1]), np.arange(rows), side="right")


def conv_shape(x: Tensor, w: Tensor, offsets: Tensor) -> dict[str, Any]:
    _check_offsets(offsets)
    one_type(x, w)
    if x.rank != 2 or w.rank != 2 or not x.shape[1] or w.shape[0] % x.shape[1]:
        raise KregError(f"x must be T x M and the filter (context length * M) x D, not {x} and {w}")
    return {"y": (x.shape[0], w.shape[1]), "M": x.shape[1], "context_length": w.shape[0] // x.shape[1]}


def conv(x: Array, w: Array, offsets: Array, y: Tensor, context_start: int, context_length: int) -> Array:
    """Row t reads the rows from t + context_start on. One outside its own sequence counts as zero."""
    total, rows, sequence = np.zeros(y.shape), np.arange(len(x)), _sequence_of(len(x), offsets)
    for tap, weights in enumerate(w.reshape(context_length, x.shape[1], y.shape[1]), context_start):
        inside = rows[(rows + tap >= 0) & (rows + tap < len(x))]
        own = inside[sequence[inside + tap] == sequence[inside]]
        total[own] += x[own + tap] @ weights
    return total


def _pick_offsets(pick: Picker) -> Tensor:
    return Tensor((pick.size("sequences", most=9) + 1,), pick.choice("index_type", ["int32", "int64"]))


def conv_samples(pick: Picker) -> Sample:
    x = (pick.size("rows", most=70), pick.size("channels", most=18))
    length, start = pick.choice("context", [[3, -1], [1, 0], [4, -5], [2, 1]])
    w = (length * x[1], pick.size("filters", most=66))
    return Sample({"x": x, "w": w, "offsets": _pick_offsets(pick)}, {"context_start": start})


def expand_shape(x: Tensor, offsets: Tensor, rows: int) -> dict[str, Any]:
    """x has a row for each sequence, which the result repeats for each of that sequence's rows."""
    _check_offsets(offsets)
    if x.rank != 2 or x.shape[0] != offsets.size - 1:
        raise KregError(f"x must have a row for each of the {offsets.size - 1} sequences, and is {x}")
    return {"y": (rows, x.shape[1])}


def expand(x: Array, offsets: Array, rows: int) -> Array:
    return x[_sequence_of(rows, offsets)]


def expand_samples(pick: Picker) -> Sample:
    offsets = _pick_offsets(pick)
    x = (offsets.size - 1, pick.size("channels", most=66))
    return Sample({"x": x, "offsets": offsets}, {"rows": pick.size("rows", most=70)})
