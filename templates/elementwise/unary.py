"""References for the elementwise ops of one input."""

from collections.abc import Callable

import numpy as np

from kreg.core.case import Array

SELU_SCALE = 1.0507009873554805
SELU_SCALE_ALPHA = 1.7580993408473768


def _of_x(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Hooks get their arguments by name, which NumPy's functions do not take."""
    return lambda x: function(x)


absolute, negative, sign, square = map(_of_x, (np.abs, np.negative, np.sign, np.square))
sqrt, reciprocal = map(_of_x, (np.sqrt, np.reciprocal))
exp, expm1, log, log1p = map(_of_x, (np.exp, np.expm1, np.log, np.log1p))
sin, cos, tan, asin, acos, atan = map(_of_x, (np.sin, np.cos, np.tan, np.asin, np.acos, np.atan))
sinh, cosh, tanh, asinh, acosh, atanh = map(_of_x, (np.sinh, np.cosh, np.tanh, np.asinh, np.acosh, np.atanh))
floor, ceil = map(_of_x, (np.floor, np.ceil))
is_nan, is_inf, is_finite = map(_of_x, (np.isnan, np.isinf, np.isfinite))
logical_not, invert = map(_of_x, (np.logical_not, np.invert))


def erf(x: Array) -> Array:
    from scipy import special  # slow to import

    return special.erf(x)


def erfc(x: Array) -> Array:
    from scipy import special

    return special.erfc(x)


def rint(x: Array) -> Array:
    """Unlike np.rint, this leaves integers as they are."""
    return np.round(x)


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def relu(x: Array) -> Array:
    return np.maximum(x, 0)


def relu6(x: Array) -> Array:
    return np.clip(x, 0, 6)


def hard_swish(x: Array) -> Array:
    return x * np.clip(x / 6 + 0.5, 0, 1)


def hard_swish_magnitude(x: Array, y: Array) -> Array:
    """x / 6 + 0.5 cancels near -3."""
    return np.abs(y) + np.where(np.abs(x) < 4, np.abs(x), 0)


def leaky_relu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, x * float(np.float32(alpha)))


def elu(x: Array) -> Array:
    return np.where(x < 0, np.expm1(x), x)


def selu(x: Array) -> Array:
    return np.where(x < 0, SELU_SCALE_ALPHA * np.expm1(x), SELU_SCALE * x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def exp_minus_one_magnitude(x: Array, y: Array) -> Array:
    """TensorFlow, like most kernels, computes the negative side as exp(x) - 1, which cancels near 0."""
    return np.abs(y) + (x < 0)
