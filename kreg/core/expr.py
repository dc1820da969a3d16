"""The short Python expressions of a registry: `when`, `require`, launch sizes and the like."""

import ast
import math
import re
import threading
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

from kreg.core.errors import EntryError, KregError, suggestion
from kreg.core.size import common_factor, example, is_multiple, is_open, least, most, same

MAX_LENGTH = 1000
MAX_BITS = 256
MAX_REPEAT = 1000
PARSING = threading.RLock()  # ast.parse is not thread-safe in Python 3.11


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return cdiv(a, multiple) * multiple


_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > MAX_BITS:
        raise OverflowError(f"numbers are limited to {MAX_BITS} bits")
    return base**exponent


def _shift(value: int, bits: int) -> int:
    return _times(value, _power(2, bits))


def _times(a: Any, b: Any) -> Any:
    if type(a) is not int or type(b) is not int:
        for items, count in ((a, b), (b, a)):
            if isinstance(items, _SEQUENCES) and len(items) * count > MAX_REPEAT:
                raise OverflowError(f"sequences are limited to {MAX_REPEAT} items")
            if isinstance(items, list | tuple) and any(isinstance(item, _SEQUENCES) for item in items):
                raise OverflowError("only a sequence of numbers can be repeated")
    return a * b


def _remainder(a: Any, b: Any) -> Any:
    if isinstance(a, str | bytes):
        raise TypeError("% cannot format text here")
    return a % b


def _product(values: Iterable[Any]) -> Any:
    product = 1
    for value in values:
        product = _times(product, value)
        if isinstance(product, int) and product.bit_length() > MAX_BITS:
            raise OverflowError(f"numbers are limited to {MAX_BITS} bits")
    return product


SIZE_FUNCTIONS: dict[str, Any] = {
    function.__name__: function for function in (common_factor, example, is_multiple, is_open, least, most, same)
}
FUNCTIONS: dict[str, Any] = {
    **{function.__name__: function for function in (abs, all, any, bool, float, int, len, max, min, sum)},
    **{function.__name__: function for function in (cdiv, round_up, math.sqrt, math.log2, math.gcd)},
    **SIZE_FUNCTIONS,
    "prod": _product,
    "ceil": math.ceil,
    "floor": math.floor,
    "inf": math.inf,
    "true": True,
    "false": False,
}
_SEQUENCES = (str, bytes, list, tuple)
_BOUNDED = {ast.Pow: _power, ast.LShift: _shift, ast.Mult: _times, ast.Mod: _remainder}
_GLOBALS = {"__builtins__": {}, **FUNCTIONS, **{function.__name__: function for function in _BOUNDED.values()}}
# Habits from C, and what to write here.
_SLIPS = {r"&&": "and for &&", r"\|\|": "or for ||", r"!(?!=)": "not for !", r"\?": "a if c else b for c ? a : b"}
_SLIPS[r"(?<![=!<>])=(?!=)"] = "== to compare"


class _Bound(ast.NodeTransformer):
    """Routes the operators that can explode through versions that refuse to."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        bounded = _BOUNDED.get(type(node.op))
        return ast.Call(ast.Name(bounded.__name__, ast.Load()), [node.left, node.right], []) if bounded else node


@lru_cache(maxsize=8192)
def _compile(text: str) -> tuple[CodeType, frozenset[str]]:
    """The code, and the names that it reads. Raises ValueError."""
    try:
        with PARSING:
            tree = ast.parse(f"({text}\n)" if "\n" in text else text, mode="eval")
        nodes = list(ast.walk(tree))
        for node in nodes:
            _check(node)
        names = frozenset(node.id for node in nodes if isinstance(node, ast.Name))
        return compile(ast.fix_missing_locations(_Bound().visit(tree)), "<expression>", "eval"), names
    except (SyntaxError, RecursionError, MemoryError) as error:
        hint = next((f"; write {advice}" for pattern, advice in _SLIPS.items() if re.search(pattern, text)), "")
        raise ValueError(f"not a Python expression: {getattr(error, 'msg', 'it is nested too deeply')}{hint}") from None


def _check(node: ast.AST) -> None:
    if not isinstance(node, _SYNTAX):
        raise ValueError(f"{type(node).__name__} is not allowed; use arithmetic, comparisons and calls")
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    if name.startswith("_"):
        raise ValueError(f'the name "{name}" is private')
    if isinstance(node, ast.Call) and not isinstance(node.func, ast.Name):
        raise ValueError(f"methods cannot be called; the functions are {', '.join(sorted(FUNCTIONS))}")


class Expr:
    """A checked expression. `where` names its file and key for error messages."""

    def __init__(self, text: str | float, where: str) -> None:
        self.text, self.where = str(text).strip(), where
        if len(self.text) > MAX_LENGTH:
            raise KregError(f"{where}: an expression is limited to {MAX_LENGTH} characters, not {len(self.text)}")
        try:
            self._code, self.names = _compile(self.text)
        except ValueError as error:
            raise self._error(str(error)) from None

    def _error(self, cause: str) -> KregError:
        return EntryError.at(self.where, f'"{self.text}": {cause}')

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        try:
            return eval(self._code, _GLOBALS, scope)
        except NameError as error:
            name = error.name or ""
            hint = suggestion(name, [*scope, *FUNCTIONS]) or f"; the names here are {', '.join(sorted(scope))}"
            raise self._error(f'unknown name "{name}"{hint}') from None
        except AttributeError as error:
            name = error.name or ""
            raise self._error(f'unknown attribute "{name}"{suggestion(name, dir(error.obj))}') from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise self._error(str(error)) from None

    def __repr__(self) -> str:
        return self.text
