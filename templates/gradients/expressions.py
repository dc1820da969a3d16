"""Builds an OpenCL C expression out of the registry's ops, so that it can be differentiated through them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pycparser import CParser, c_ast

from kreg.core.dtypes import FLOATS
from kreg.graph.builder import Builder, Value
from kreg.passes.gradients import NoGradient

_ARITHMETIC = {"+": "AddV2", "-": "Sub", "*": "Mul", "/": "RealDiv"}
_COMPARISONS = {"<": "Less", "<=": "LessEqual", ">": "Greater", ">=": "GreaterEqual", "==": "Equal", "!=": "NotEqual"}
_LOGIC = {"&&": "LogicalAnd", "||": "LogicalOr"}
_NAMED_ALIKE = "exp expm1 log log1p sqrt rsqrt erf erfc sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_FUNCTIONS = {name: name.capitalize() for name in f"{_NAMED_ALIKE} floor ceil rint sign pow atan2".split()}
_FUNCTIONS |= {"fabs": "Abs", "fmod": "TruncateMod", "isnan": "IsNan", "isinf": "IsInf", "isfinite": "IsFinite"}
_FUNCTIONS |= {"fmax": "Maximum", "max": "Maximum", "fmin": "Minimum", "min": "Minimum", "powr": "Pow", "pown": "Pow"}
# Functions in terms of those above. Their arguments are a, b and c.
_DEFINED = {
    "fma": "a * b + c",
    "mad": "a * b + c",
    "clamp": "fmin(fmax(a, b), c)",
    "mix": "a + (b - a) * c",
    "step": "(float)(b >= a)",
    "fdim": "fmax(a - b, 0)",
    "hypot": "sqrt(a * a + b * b)",
    "exp2": "exp(a * M_LN2)",
    "exp10": "exp(a * M_LN10)",
    "log2": "log(a) * M_LOG2E",
    "log10": "log(a) * M_LOG10E",
    "cbrt": "sign(a) * pow(fabs(a), 1.0 / 3)",
    "trunc": "sign(a) * floor(fabs(a))",
    "round": "sign(a) * floor(fabs(a) + 0.5)",
    "copysign": "b < 0 ? -fabs(a) : fabs(a)",
    "sinpi": "sin(a * M_PI)",
    "cospi": "cos(a * M_PI)",
    "recip": "1 / a",
    "divide": "a / b",
}
_CONSTANTS = {"M_PI": math.pi, "M_PI_2": math.pi / 2, "M_PI_4": math.pi / 4, "M_1_PI": 1 / math.pi, "M_E": math.e}
_CONSTANTS |= {"M_2_PI": 2 / math.pi, "M_2_SQRTPI": 2 / math.sqrt(math.pi), "M_SQRT2": 2**0.5, "M_SQRT1_2": 0.5**0.5}
_CONSTANTS |= {"M_LN2": math.log(2), "M_LN10": math.log(10), "M_LOG2E": 1 / math.log(2), "M_LOG10E": 1 / math.log(10)}
_CONSTANTS |= {"INFINITY": math.inf, "NAN": math.nan}


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    try:
        return CParser().parse(f"float result = ({text});").ext[0].init
    except Exception:  # its error's class has moved between releases
        raise NoGradient("it is not plain C") from None


def built(g: Builder, text: str, names: Mapping[str, Any], dtype: str) -> Value:
    """`names` holds values of the graph and numbers. Floats are computed as `dtype`."""
    return _Expression(g, names, dtype).real(_parsed(text))


class _Expression:
    def __init__(self, g: Builder, names: Mapping[str, Any], dtype: str) -> None:
        self.g, self.names, self.dtype = g, names, dtype

    def real(self, node: Any) -> Value:
        return self.value(node).astype(self.dtype)

    def truth(self, node: Any) -> Value:
        value = self.value(node)
        return value if value.dtype == "bool" else self.g.NotEqual(value, 0)

    def number(self, value: Any) -> Value:
        if isinstance(value, Value):
            return value
        return self.g.constant(value, self.dtype if isinstance(value, float) else "int32")

    def alike(self, *values: Value) -> list[Value]:
        """C's usual conversions, under which 1 / 2 is 0."""
        dtype = self.dtype if any(value.dtype in FLOATS for value in values) else "int32"
        return [value.astype(dtype) for value in values]

    def value(self, node: Any) -> Value:
        g = self.g
        match node:
            case c_ast.Constant(type="float" | "double"):
                return self.number(float(node.value.rstrip("fF")))
            case c_ast.Constant(type="int") if node.value == "0" or not node.value.startswith("0"):
                return self.number(int(node.value))
            case c_ast.ID(name=name) if name in self.names or name.removesuffix("_F") in _CONSTANTS:
                return self.number(self.names[name] if name in self.names else _CONSTANTS[name.removesuffix("_F")])
            case c_ast.UnaryOp(op="!"):
                return g.LogicalNot(self.truth(node.expr))
            case c_ast.UnaryOp(op="-" | "+"):
                (operand,) = self.alike(self.value(node.expr))
                return g.Neg(operand) if node.op == "-" else operand
            case c_ast.BinaryOp(op=sign) if sign in _LOGIC:
                return g.call(_LOGIC[sign], self.truth(node.left), self.truth(node.right))
            case c_ast.BinaryOp(op=sign) if sign in _ARITHMETIC | _COMPARISONS:
                left, right = self.alike(self.value(node.left), self.value(node.right))
                whole = sign == "/" and left.dtype not in FLOATS
                return g.call("TruncateDiv" if whole else (_ARITHMETIC | _COMPARISONS)[sign], left, right)
            case c_ast.TernaryOp():
                return self.choice(node)
            case c_ast.Cast() if (kind := getattr(node.to_type.type.type, "names", [])) in (["float"], ["int"]):
                return self.value(node.expr).astype(self.dtype if kind == ["float"] else "int32")
            case c_ast.FuncCall(name=c_ast.ID(name=name)):
                return self.call(name, [self.real(each) for each in node.args or ()])
        raise NoGradient(f"it uses {getattr(node, 'op', None) or getattr(node, 'name', type(node).__name__)}")

    def call(self, name: str, arguments: list[Value]) -> Value:
        plain = name.removeprefix("native_").removeprefix("half_")
        if plain in _DEFINED:
            return built(self.g, _DEFINED[plain], dict(zip("abc", arguments, strict=False)), self.dtype)
        if plain not in _FUNCTIONS:
            raise NoGradient(f"it uses {name}()")
        return self.g.call(_FUNCTIONS[plain], *arguments)

    def choice(self, node: Any) -> Value:
        """Each side's inputs pass gradients only where it is taken, so a NaN on the other side goes nowhere."""
        g, condition = self.g, self.truth(node.cond)
        if condition.const and condition.size == 1:
            return self.value(node.iftrue if condition.array.item() else node.iffalse)

        def side(part: Any, taken: bool) -> Value:
            names = dict(self.names)
            for name, x in self.names.items():
                if isinstance(x, Value) and x.dtype in FLOATS and not x.const and not isinstance(part, c_ast.ID):
                    names[name] = g.SelectV2(condition, *(x, g.StopGradient(x))[:: 1 if taken else -1])
            return _Expression(g, names, self.dtype).value(part)

        return g.SelectV2(condition, *self.alike(side(node.iftrue, True), side(node.iffalse, False)))
