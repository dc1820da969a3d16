"""Index notation, such as `y[i,j] = sum(k, a[i,k] * b[k,j])`."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kreg.core.errors import KregError
from kreg.core.expr import MAX_LENGTH, PARSING

MAX_TERMS = 64
MAX_INDICES = 12
_EXAMPLE = "y[i,j] = sum(k, a[i,k] * b[k,j])"
Indices = tuple[str, ...]


@dataclass(frozen=True)
class Term:
    """A number times a product of tensors, added up over the `summed` indices."""

    scale: float
    factors: tuple[str, ...] = ()
    summed: Indices = ()


@dataclass(frozen=True)
class Contraction:
    output: str
    kept: Indices  # the output's
    summed: Indices
    inputs: dict[str, Indices]
    right: str  # the right-hand side, as written
    terms: tuple[Term, ...]  # the same, multiplied out

    def extents(self, tensors: Mapping[str, Any]) -> dict[str, int]:
        """Each index's extent, from the shapes of the inputs, and of the output if it is there."""
        found: dict[str, int] = {}
        for name, indices in (self.inputs | ({self.output: self.kept} if self.output in tensors else {})).items():
            shape, written = tensors[name].shape, f"{name}[{','.join(indices)}]"
            if len(shape) != len(indices):
                raise KregError(f"{written} needs {len(indices)} axes, not the shape {shape}")
            for index, extent in zip(indices, shape, strict=True):
                if found.setdefault(index, extent) != extent:
                    raise KregError(f"the index {index} runs to {extent} in {written}, and to {found[index]} before")
        return found


@lru_cache(maxsize=256)
def parse_contraction(text: str, where: str = "contraction") -> Contraction:
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is limited to {MAX_LENGTH} characters")
        with PARSING:
            statements = ast.parse(re.sub(r"\[\s*\]", "[()]", text.strip())).body
        match statements:
            case [ast.Assign(targets=[target], value=right)]:
                return _Parser().whole(target, right)
        raise ValueError("it must be one assignment")
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise KregError(f'{where}: "{text[:80]}": {getattr(error, "msg", error)}; an example is {_EXAMPLE}') from None


class _Parser:
    def __init__(self) -> None:
        self._inputs: dict[str, Indices] = {}
        self._summed: Indices = ()

    def whole(self, target: ast.expr, right: ast.expr) -> Contraction:
        output, kept = _element(target)
        terms = self._terms(right, kept)
        used = {index for indices in self._inputs.values() for index in indices}
        everything = (*kept, *self._summed)
        if len(set(everything)) != len(everything) or len(everything) > MAX_INDICES:
            raise ValueError(f"the output and the sum may name up to {MAX_INDICES} indices, each once")
        if unused := [index for index in everything if index not in used]:
            raise ValueError(f"no input has the index {unused[0]}")
        if not self._inputs or output in self._inputs or used & {output, *self._inputs}:
            raise ValueError("it needs inputs, and the output, the inputs and the indices need different names")
        return Contraction(output, kept, self._summed, self._inputs, ast.unparse(right), tuple(terms))

    def _terms(self, node: ast.expr, bound: Indices) -> list[Term]:
        match node:
            case ast.Constant(value=int() | float() as number):
                return [Term(float(number))]
            case ast.Subscript():
                name, indices = _element(node)
                if free := [index for index in indices if index not in bound]:
                    raise ValueError(f"the index {free[0]} is neither the output's nor summed over")
                if self._inputs.setdefault(name, indices) != indices:
                    raise ValueError(f"{name} must have the same indices each time")
                return [Term(1.0, (name,))]
            case ast.Call(func=ast.Name(id="sum"), args=[over, body], keywords=[]) if not self._summed:
                self._summed = _indices(over)
                return [Term(t.scale, t.factors, self._summed) for t in self._terms(body, (*bound, *self._summed))]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _product([Term(-1.0)], self._terms(operand, bound))
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as sign, right=right):
                scale = Term(1.0 if isinstance(sign, ast.Add) else -1.0)
                return self._terms(left, bound) + _product([scale], self._terms(right, bound))
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return _product(self._terms(left, bound), self._terms(right, bound))
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2)):
                terms = self._terms(left, bound)
                return _product(terms, terms)
        raise ValueError(f'"{ast.unparse(node)}" is not allowed: use tensors, numbers, +, -, *, **2 and one sum()')


def _product(left: list[Term], right: list[Term]) -> list[Term]:
    if any(term.summed for term in left) and any(term.summed for term in right):
        raise ValueError("a sum cannot be squared")
    terms = [Term(a.scale * b.scale, a.factors + b.factors, a.summed or b.summed) for a in left for b in right]
    if len(terms) > MAX_TERMS or any(len(term.factors) > MAX_INDICES for term in terms):
        raise ValueError(f"multiplied out, it is limited to {MAX_TERMS} terms of {MAX_INDICES} factors")
    return terms


def _element(node: ast.expr) -> tuple[str, Indices]:
    match node:
        case ast.Subscript(value=ast.Name(id=name), slice=indices):
            return name, _indices(indices)
    raise ValueError(f'"{ast.unparse(node)}" must be a tensor with indices')


def _indices(node: ast.expr) -> Indices:
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    names = tuple(item.id for item in items if isinstance(item, ast.Name))
    if len(names) != len(items):
        raise ValueError(f'indices must be plain names, not "{ast.unparse(node)}"')
    return names
