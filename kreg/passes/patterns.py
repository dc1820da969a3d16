"""The pattern language of fusion rules: `Relu(AddV2(x, 1) | x)`, with named parts."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kreg.core.errors import KregError
from kreg.core.expr import MAX_LENGTH
from kreg.core.problem import freeze
from kreg.graph.builder import Value
from kreg.graph.graph import Layer
from kreg.registry import Op, Registry

_CLOSE = 1e-6  # relative; models spell constants such as sqrt(2) to different lengths


@dataclass(frozen=True)
class Match:
    values: dict[str, Any] = field(default_factory=dict)  # a Value for each name, or a list of them
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    """Every use of one name must meet the same tensor."""

    name: str
    definition: "Part | None"


@dataclass(frozen=True)
class Call:
    op: str
    inputs: tuple["Part", ...]
    attrs: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Either:
    options: tuple["Part", ...]


Part = Number | Name | Call | Either


class Pattern:
    """Lines of `name = part`, then the part that gives the result."""

    def __init__(self, lines: Sequence[str], where: str) -> None:
        self.where = where
        self.names: dict[str, Name] = {}
        self.calls: list[Call] = []
        if not lines:
            raise KregError(f"{where}: is empty")
        for line in lines[:-1]:
            name, part = self._line(line)
            if not name or name in self.names:
                raise KregError(
                    f'{where}: "{line}": each line but the last must define a new name, as in "y = Relu(x)"'
                )
            self.names[name] = Name(name, part)
        name, part = self._line(lines[-1])
        self.root = self.names.setdefault(name, Name(name, part)) if name else part
        self.root_ops = set(self._root_ops(self.root))

    def _line(self, line: str) -> tuple[str, Part]:
        try:
            if len(line) > MAX_LENGTH:
                raise ValueError(f"a line is limited to {MAX_LENGTH} characters")
            match ast.parse(" ".join(line.split())).body:
                case [ast.Assign(targets=[ast.Name(id=name)], value=tree)]:
                    return name, self._part(tree)
                case [ast.Expr(value=tree)]:
                    return "", self._part(tree)
            raise ValueError('write "name = Op(...)" or "Op(...)"')
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
            raise KregError(f'{self.where}: "{line[:200]}": {getattr(error, "msg", error)}') from None

    def _part(self, tree: ast.expr) -> Part:
        match tree:
            case ast.Name(id=name):
                return self.names.setdefault(name, Name(name, None))
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return Either((self._part(left), self._part(right)))
            case ast.Call(func=ast.Name(id=op), args=args, keywords=keywords):
                attrs = tuple((str(keyword.arg), freeze(ast.literal_eval(keyword.value))) for keyword in keywords)
                self.calls.append(Call(op, tuple(self._part(arg) for arg in args), attrs))
                return self.calls[-1]
            case ast.Constant(value=int() | float()) | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                return Number(float(ast.literal_eval(tree)))
        raise ValueError(f"{ast.unparse(tree)} is not an op call, a name, a number or a choice with |")

    def _root_ops(self, part: Part | None) -> Iterator[str]:
        match part:
            case Call(op=op):
                yield op
            case Either(options=options):
                for option in options:
                    yield from self._root_ops(option)
            case Name(definition=definition) if definition:
                yield from self._root_ops(definition)
            case _:
                raise KregError(f"{self.where}: the last line must be an op call, or a choice of them")

    def matches(self, registry: Registry, value: Value) -> Iterator[Match]:
        """Every way in which the pattern fits, earlier choices first."""
        return _fit(registry, self.root, value, Match())


def _fit(registry: Registry, part: Part, value: Any, so_far: Match) -> Iterator[Match]:
    match part:
        case Name(name=name) if name in so_far.values:
            if so_far.values[name] == value:
                yield so_far
        case Name(name=name, definition=definition):
            bound = Match(so_far.values | {name: value}, so_far.layers)
            yield from _fit(registry, definition, value, bound) if definition else [bound]
        case Either(options=options):
            for option in options:
                yield from _fit(registry, option, value, so_far)
        case Number(value=number) if isinstance(value, Value):
            if value.const and value.size == 1 and abs(float(value.array.item()) - number) <= _CLOSE * abs(number):
                yield so_far
        case Call() if isinstance(value, Value):
            yield from _fit_call(registry, part, value, so_far)


def _fit_call(registry: Registry, call: Call, value: Value, so_far: Match) -> Iterator[Match]:
    layer = value.layer
    if not layer or layer.problem.op != call.op or layer.output != value.name:
        return
    inputs = list(value.inputs.values())
    if len(inputs) != len(call.inputs) or any(layer.problem.attrs.get(key) != wanted for key, wanted in call.attrs):
        return

    def fit_all(values: list[Any], parts: Sequence[Part], match: Match) -> Iterator[Match]:
        if not parts:
            yield match
            return
        for extended in _fit(registry, parts[0], values[0], match):
            yield from fit_all(values[1:], parts[1:], extended)

    start = Match(so_far.values, (*so_far.layers, layer))
    yield from fit_all(inputs, call.inputs, start)
    if _commutes(registry.op_of(layer.problem)) and inputs[0] != inputs[1]:
        yield from fit_all(inputs[::-1], call.inputs, start)


def _commutes(op: Op) -> bool:
    """An op with a shape function of its own treats its inputs differently, whatever its expression."""
    expr = op.table.expr
    return isinstance(expr, str) and not op.shape and bool(re.fullmatch(r"a\s*[+*]\s*b", expr.strip()))
