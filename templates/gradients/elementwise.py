"""Gradients of the elementwise ops that others are built from, and of those that TensorFlow has a gradient op for."""

from collections.abc import Sequence
from typing import Any

from kreg.graph.builder import Builder, Value
from kreg.registry import Op

from .expressions import built

# For each input in turn, its gradient in terms of the inputs, the result y and y's gradient d.
_FORMULAS = {
    "AddV2": ["d", "d"],
    "Sub": ["d", "-d"],
    "Mul": ["d * b", "d * a"],
    "RealDiv": ["d / b", "-d * y / b"],
    "Maximum": ["a >= b ? d : 0", "a >= b ? 0 : d"],
    "Minimum": ["a <= b ? d : 0", "a <= b ? 0 : d"],
    "Pow": ["b == 0 ? 0 : d * b * pow(a, b - 1)", "a > 0 ? d * y * log(a) : 0"],
    "Atan2": ["d * b / (a * a + b * b)", "-d * a / (a * a + b * b)"],
    "TruncateMod": ["d", "-d * trunc(a / b)"],
    "SelectV2": ["", "condition ? d : 0", "condition ? 0 : d"],
    "Neg": ["-d"],
    "Abs": ["d * sign(x)"],
    "Square": ["d * x * 2"],
    "Exp": ["d * y"],
    "Expm1": ["d * exp(x)"],
    "Log": ["d / x"],
    "Log1p": ["d / (1 + x)"],
    "Erf": ["d * exp(-x * x) * M_2_SQRTPI"],
    "Erfc": ["d * exp(-x * x) * -M_2_SQRTPI"],
    "Sin": ["d * cos(x)"],
    "Cos": ["-d * sin(x)"],
    "Tan": ["d * (1 + y * y)"],
    "Asin": ["d * rsqrt(1 - x * x)"],
    "Acos": ["-d * rsqrt(1 - x * x)"],
    "Atan": ["d / (1 + x * x)"],
    "Sinh": ["d * cosh(x)"],
    "Cosh": ["d * sinh(x)"],
    "Asinh": ["d * rsqrt(x * x + 1)"],
    "Acosh": ["d * rsqrt(x * x - 1)"],
    "Atanh": ["d / (1 - x * x)"],
    # The tanh form is x times a sigmoid, whose slope in this form stays finite.
    "Gelu": [
        """approximate
        ? d * (1 + x * 0.7978845608 * (1 + 0.134145 * x * x) * (1 - tanh(0.7978845608 * (x + 0.044715 * x * x * x))))
            * 0.5 * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
        : d * (0.5 * erfc(x * -M_SQRT1_2) + x * exp(-0.5 * x * x) * 0.3989422804)"""
    ],
}


def by_formula(g: Builder, op: Op, seed: Value, y: Value, wanted: Sequence[str], **names: Any) -> dict[str, Value]:
    known = {name: names[name] for name in op.inputs} | names["attrs"] | {"d": seed, "y": y}
    formulas = zip(op.inputs, _FORMULAS[op.name], strict=True)
    return {name: built(g, formula, known, seed.dtype) for name, formula in formulas if name in wanted}


def stopped(wanted: Sequence[str]) -> dict[str, None]:
    """For StopGradient, and for steps, which are flat wherever they have a slope."""
    return dict.fromkeys(wanted)


def by_input(g: Builder, op: Op, seed: Value, x: Value, attrs: dict[str, Any]) -> Value:
    return g.call(f"{op.name}Grad", seed, x, **attrs)


def by_output(g: Builder, op: Op, seed: Value, y: Value) -> Value:
    return g.call(f"{op.name}Grad", *((seed, y) if op.name in ("Elu", "Selu") else (y, seed)))


def add_n(seed: Value, x: Sequence[Value]) -> dict[str, list[Value]]:
    return {"x": [seed] * len(x)}


def cast(seed: Value, x: Value) -> Value:
    return seed.astype(x.dtype)
