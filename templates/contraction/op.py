"""What an op that is written in index notation gets: shapes, a reference, an error model and test problems."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.sample import Picker, Sample
from kreg.registry.contraction import Contraction, parse_contraction

_MOST_POINTS = 1 << 23


def shape(contraction: str, **names: Any) -> dict[str, Any]:
    formula = parse_contraction(contraction)
    tensors = {name: names[name] for name in formula.inputs}
    if len({tensor.dtype for tensor in tensors.values()}) > 1:
        raise KregError("its inputs must have one type")
    extents = formula.extents(tensors)
    totals = {"points": math.prod(extents.values()), "reduction": math.prod(extents[i] for i in formula.summed)}
    return totals | extents | {formula.output: tuple(extents[index] for index in formula.kept)}


def reference(contraction: str, **names: Any) -> Array:
    formula = parse_contraction(contraction)
    return _evaluate(formula, {name: names[name] for name in formula.inputs}, signed=True)


def magnitude(contraction: str, **names: Any) -> Array:
    formula = parse_contraction(contraction)
    return _evaluate(formula, {name: np.abs(names[name]) for name in formula.inputs}, signed=False)


def _evaluate(formula: Contraction, arrays: dict[str, Array], signed: bool) -> Array:
    extents = formula.extents(arrays)
    labels = {index: label for label, index in enumerate(extents)}
    total = np.zeros([extents[index] for index in formula.kept])
    for term in formula.terms:
        operands: list[Any] = [np.float64(term.scale if signed else abs(term.scale)), []]
        for name in term.factors:
            operands += [arrays[name], [labels[index] for index in formula.inputs[name]]]
        # A term is the same all along an index that none of its factors has.
        present = {index for name in term.factors for index in formula.inputs[name]}
        for index in (*formula.kept, *term.summed):
            operands += [] if index in present else [np.ones(extents[index]), [labels[index]]]
        total += np.einsum(*operands, [labels[index] for index in formula.kept], optimize=True)
    return total


def samples(pick: Picker, contraction: str) -> Sample:
    formula = parse_contraction(contraction)
    extents = {index: pick.size(index, most=3) for index in formula.kept[:-2]}
    extents |= {index: pick.size(index, most=130) for index in formula.kept[-2:]}
    extents |= {index: pick.size(index, most=5) for index in formula.summed[:-1]}
    extents |= {index: pick.size(index, most=70, long=2100) for index in formula.summed[-1:]}
    while math.prod(extents.values()) > _MOST_POINTS:
        widest = max(formula.kept or formula.summed, key=extents.__getitem__)
        widest = widest if extents[widest] > 1 else max(extents, key=extents.__getitem__)
        extents[widest] //= 2
    return Sample({name: tuple(extents[index] for index in indices) for name, indices in formula.inputs.items()})
