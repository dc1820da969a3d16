"""Allowances that depend on the data: for half arithmetic, and for an op whose entry does not describe its errors."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from kreg.cases.references import name_outputs, reference, widen
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES, MIXED_TERMS
from kreg.core.errors import KregError
from kreg.core.files import is_shipped
from kreg.core.problem import Problem
from kreg.registry import Op, Registry

_HALF, _SINGLE = DTYPES["float16"], DTYPES["float32"]
_NUDGES = 3
_ROUND_BITS = 0xFF  # a float32 without these, such as 2.5, is no result of rounding, and may sit on a step of the op


@dataclass(frozen=True)
class Margin:
    """What each element of an output may be off by, beyond the float32 model."""

    worst: Array
    usual: Array  # bounds the errors' root mean square


def half_margin(arithmetic: str, terms: int, ulps: float, value: Array, magnitude: Array, operand: float) -> Margin:
    """`operand` is the size of a product's larger factor, which a flushed subnormal takes with it."""
    run = min(terms, MIXED_TERMS) if arithmetic == "mixed" else terms  # terms that are added in half
    size, root = np.abs(value), math.sqrt(run - 1)
    coherence = np.fmin(size / magnitude, 1.0)  # 1 where all terms have one sign
    # A large sum swallows small terms of its own sign, so those errors add up rather than cancel.
    swallowed = (run - 1) / 2 * size * coherence**2
    independent = math.sqrt(run / terms)  # the runs' errors cancel each other as well
    usual = (magnitude * (1 + ulps / (root + 1)) + root / 2 * size) * independent + swallowed
    worst = magnitude * (ulps + min(root, 4 + root / 6)) + 1.5 * root * size + swallowed
    flushed = np.fmin(_HALF.smallest_normal * max(operand, 1.0) * (math.sqrt(terms) + terms * coherence), magnitude)
    return Margin(_HALF.roundoff * worst + 2 * flushed, _HALF.roundoff * usual + flushed)


def is_undescribed(op: Op) -> bool:
    """Whether it is a user's op that leaves the size of its errors to kreg."""
    stated = op.written.get("error", {})
    return not (is_shipped(op.folder) or op.table.expr or stated.keys() & {"magnitude", "ulps"})


def measured_margins(registry: Registry, problem: Problem, inputs: Arrays, values: Arrays) -> dict[str, Margin]:
    """What the reference loses in float32, with room for a kernel that adds its terms one after another.

    NumPy turns to float64 without being asked, as for an integer times a float32, and adds in blocks. So the reference
    is also run on inputs that are off by one rounding, which shows how much each output magnifies such errors.
    """
    rng = np.random.default_rng(0)
    nudged = ({name: _nudged(array, rng) for name, array in inputs.items()} for _ in range(_NUDGES))
    runs = [reference(registry, problem, arrays) for arrays in nudged]
    # A reference that is jitted for float64 alone has only the nudges.
    with contextlib.suppress(KregError):
        runs.append(_in_float32(registry, problem, inputs))
    longest = max((extent for tensor in problem.inputs.values() for extent in tensor.shape), default=1)
    margins = {}
    for name, value in values.items():
        moves = np.abs([np.reshape(run[name], value.shape) - value for run in runs])
        moved = np.nan_to_num(moves, posinf=0).max(axis=0)
        # A few runs may by chance leave an element in place; its row and the whole output say what is usual.
        if moved.ndim and moved.size:
            moved = moved + np.maximum(np.median(moved, axis=-1, keepdims=True), np.median(moved))
        worst = (4 + math.sqrt(longest)) * (moved + _SINGLE.roundoff * np.nan_to_num(np.abs(value), posinf=0))
        margins[name] = Margin(worst, worst / 4)
    return margins


def _nudged(array: Array, rng: np.random.Generator) -> Array:
    if array.dtype != np.float32:
        return array
    signs = rng.choice([-1.0, 1.0], array.shape) * (array.view(np.uint32) & _ROUND_BITS > 0)
    return np.asarray(widen(array) * (1 + _SINGLE.roundoff * signs))


def _in_float32(registry: Registry, problem: Problem, inputs: Arrays) -> Arrays:
    op = registry.op_of(problem)
    if not op.ref:
        return reference(registry, problem, inputs)
    floats = {name for name, tensor in problem.inputs.items() if DTYPES[tensor.dtype].is_float}
    arrays = {name: array.astype(np.float32) if name in floats else array for name, array in inputs.items()}
    return name_outputs(op, problem, op.ref(registry.scope(problem) | op.group(arrays)), op.ref.where)
