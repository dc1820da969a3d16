"""The short Python expressions of a registry: `when`, `require`, launch sizes and the like."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from kreg.core.errors import KregError, suggestion

MAX_LENGTH = 1000
MAX_BITS = 256
MAX_REPEAT = 1000


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return cdiv(a, multiple) * multiple


FUNCTIONS: dict[str, Any] = {
    **{function.__name__: function for function in (abs, all, any, bool, float, int, len, max, min, sum)},
    **{function.__name__: function for function in (cdiv, round_up, math.prod, math.sqrt, math.log2, math.gcd)},
    "ceil": math.ceil,
    "floor": math.floor,
    "inf": math.inf,
    "true": True,
    "false": False,
}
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
    return value * _power(2, bits)


def _times(a: Any, b: Any) -> Any:
    for items, count in ((a, b), (b, a)):
        if isinstance(items, str | list | tuple) and len(items) * count > MAX_REPEAT:
            raise OverflowError(f"sequences are limited to {MAX_REPEAT} items")
    return a * b


_BOUNDED = {ast.Pow: _power, ast.LShift: _shift, ast.Mult: _times}
_GLOBALS = {"__builtins__": {}, **FUNCTIONS, **{function.__name__: function for function in _BOUNDED.values()}}


class _Bound(ast.NodeTransformer):
    """Routes the operators that can explode through versions that refuse to."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        bounded = _BOUNDED.get(type(node.op))
        return ast.Call(ast.Name(bounded.__name__, ast.Load()), [node.left, node.right], []) if bounded else node


class Expr:
    """A checked expression. `where` names its file and key for error messages."""

    def __init__(self, text: str | float, where: str) -> None:
        self.text, self.where = str(text).strip(), where
        if len(self.text) > MAX_LENGTH:
            raise KregError(f"{where}: an expression is limited to {MAX_LENGTH} characters, not {len(self.text)}")
        try:
            tree = ast.parse(self.text, mode="eval")
            nodes = list(ast.walk(tree))
            self._check(nodes)
            self.names = frozenset(node.id for node in nodes if isinstance(node, ast.Name))
            self._code = compile(ast.fix_missing_locations(_Bound().visit(tree)), where, "eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._error(f"not a Python expression: {getattr(error, 'msg', error)}") from None

    def _check(self, nodes: list[ast.AST]) -> None:
        for node in nodes:
            if not isinstance(node, _SYNTAX):
                raise self._error(f"{type(node).__name__} is not allowed; use arithmetic, comparisons and calls")
            name = getattr(node, "attr", None) or getattr(node, "id", "")
            if name.startswith("_"):
                raise self._error(f'the name "{name}" is private')
            if isinstance(node, ast.Call) and not isinstance(node.func, ast.Name):
                raise self._error(f"methods cannot be called; the functions are {', '.join(sorted(FUNCTIONS))}")

    def _error(self, cause: str) -> KregError:
        return KregError(f'{self.where}: "{self.text}": {cause}')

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
