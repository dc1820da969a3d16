"""BatchMatMulV2 and Einsum."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from .contraction import describe

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"{_TERM}(?:,{_TERM})?->{_TERM}")
_SAMPLES = (
    "ij,jk->ik",
    "abc,cde->abde",  # this and the next three make up Keras's attention
    "aecd,abcd->acbe",
    "acbe,aecd->abcd",
    "abcd,cde->abe",
    "...ij,...kj->...ik",
    "abc,abd->cd",
    "ij,jk->ki",
    "ab,ab->b",
    "a,b->ab",
    "abc,cb->a",
    "iij->j",
    "a...b->b...a",
)


def matmul_shape(a: Tensor, b: Tensor, adj_x: bool, adj_y: bool) -> dict[str, Any]:
    if min(a.rank, b.rank) < 2:
        raise KregError(f"x and y must have at least 2 axes, not the shapes {a.shape} and {b.shape}")
    labels = [[*range(2 - a.rank, 0), *("km" if adj_x else "mk")], [*range(2 - b.rank, 0), *("nk" if adj_y else "kn")]]
    return describe({"a": a, "b": b}, labels, [*range(2 - max(a.rank, b.rank), 0), "m", "n"])


def matmul(a: Array, b: Array, adj_x: bool, adj_y: bool) -> Array:
    return (a.swapaxes(-1, -2) if adj_x else a) @ (b.swapaxes(-1, -2) if adj_y else b)


def matmul_samples(pick: Picker) -> Sample:
    m, n, k = pick.size("m"), pick.size("n"), pick.size("k", long=1100)
    batches = [((3,), (3,)), ((2, 3), (2, 3)), ((2, 1), (3,)), ((3,), ()), ((), (2,)), ((1, 2), (2, 2))]
    a, b = pick.choice("batch", batches)
    adj_x, adj_y = (pick.choice(name, [False, True]) for name in ("adj_x", "adj_y"))
    weights = Tensor((*b, *((n, k) if adj_y else (k, n))), pick.dtype, const=pick.choice("const", [False, True]))
    return Sample({"a": (*a, *((k, m) if adj_x else (m, k))), "b": weights}, {"adj_x": adj_x, "adj_y": adj_y})


def from_row(m: int, n: int, k: int, batch: int) -> Sample:
    return Sample({"a": (batch, m, k), "b": (batch, k, n)})


def _labels(term: str, spare: int) -> list[object]:
    """An ellipsis becomes `spare` batch axes, counted from its end."""
    before, _, after = term.partition("...")
    return [*before, *range(-spare, 0), *after]


def einsum_shape(x: Sequence[Tensor], equation: str) -> dict[str, Any]:
    text = equation.replace(" ", "")
    if not _EQUATION.fullmatch(text) or text.count(",") + 1 != len(x):
        raise KregError(f'the equation "{equation}" must have the form "ij,jk->ik", with a term for each input')
    *terms, result = re.split(",|->", text)
    spares = [tensor.rank - len(term.replace("...", "")) for term, tensor in zip(terms, x, strict=True)]
    for term, tensor, spare in zip(terms, x, spares, strict=True):
        if spare < 0 or (spare and "..." not in term):
            raise KregError(f'the term "{term}" does not fit the shape {tensor.shape}')
    letters = Counter(result.replace("...", ""))
    if any(count > 1 or letter not in "".join(terms) for letter, count in letters.items()):
        raise KregError(f'each letter of the output "{result}" must come from an input, and only once')
    if max(spares) and "..." not in result:
        raise KregError(f'the output "{result}" needs an ellipsis, as the inputs have batch axes')
    tensors = {f"x{index}": tensor for index, tensor in enumerate(x)}
    return describe(tensors, list(map(_labels, terms, spares)), _labels(result, max(spares)))


def einsum(x: Sequence[Array], equation: str) -> Array:
    return np.einsum(equation, *x, optimize=len(x) > 1)


def einsum_samples(pick: Picker) -> Sample:
    equation = pick.choice("equation", _SAMPLES)
    terms = equation.partition("->")[0].split(",")
    letters = sorted(set("".join(terms)) - {"."})
    most = dict.fromkeys(letters, 66) if len(letters) < 4 else {"a": 3, "b": 34, "c": 5, "d": 34, "e": 18}
    extents = {letter: pick.size(f"axis{index}", most=most[letter]) for index, letter in enumerate(letters)}
    shapes = []
    for term, batch in zip(terms, [(2, 1), (3,)], strict=False):
        before, dots, after = term.partition("...")
        shapes.append((*map(extents.__getitem__, before), *(batch if dots else ()), *map(extents.__getitem__, after)))
    return Sample({"x": shapes}, {"equation": equation})
