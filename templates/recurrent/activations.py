"""The functions that gates may use. Each has a NumPy form and a C form, in `v`, `alpha` and `beta`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError

_FORMS: dict[str, tuple[Callable[[Array, float, float], Array], str]] = {
    "Sigmoid": (lambda v, alpha, beta: 1 / (1 + np.exp(-v)), "1.0f / (1.0f + exp(-v))"),
    "Tanh": (lambda v, alpha, beta: np.tanh(v), "tanh(v)"),
    "Relu": (lambda v, alpha, beta: np.maximum(v, 0), "v < 0.0f ? 0.0f : v"),
    "Affine": (lambda v, alpha, beta: alpha * v + beta, "alpha * v + beta"),
    "LeakyRelu": (lambda v, alpha, beta: np.where(v < 0, alpha * v, v), "v < 0.0f ? alpha * v : v"),
    "ThresholdedRelu": (lambda v, alpha, beta: np.where(v <= alpha, 0, v), "v <= alpha ? 0.0f : v"),
    "ScaledTanh": (lambda v, alpha, beta: alpha * np.tanh(beta * v), "alpha * tanh(beta * v)"),
    "HardSigmoid": (
        lambda v, alpha, beta: np.clip(alpha * v + beta, 0, 1),
        "isnan(v) ? v : clamp(alpha * v + beta, 0.0f, 1.0f)",
    ),
    "Elu": (lambda v, alpha, beta: np.where(v < 0, alpha * np.expm1(v), v), "v < 0.0f ? alpha * expm1(v) : v"),
    "Softsign": (lambda v, alpha, beta: v / (1 + np.abs(v)), "v / (1.0f + fabs(v))"),
    "Softplus": (lambda v, alpha, beta: np.logaddexp(v, 0), "fmax(v, 0.0f) + log1p(exp(-fabs(v)))"),
}


@dataclass(frozen=True)
class Activation:
    name: str
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def expression(self) -> str:
        return _FORMS[self.name][1]

    def __call__(self, values: Array) -> Array:
        return _FORMS[self.name][0](values, self.alpha, self.beta)


def chosen(given: Sequence[Any], defaults: Sequence[str]) -> list[Activation]:
    """Each is a name, or a name with its alpha and beta."""
    found = [Activation(each) if isinstance(each, str) else Activation(*each) for each in given or defaults]
    if len(found) != len(defaults) or any(each.name not in _FORMS for each in found):
        raise KregError(f"activations must be {len(defaults)} of {', '.join(_FORMS)}; not {list(given)}")
    return found
