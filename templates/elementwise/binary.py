"""References for the elementwise ops of two inputs."""

from collections.abc import Callable

import numpy as np

from kreg.core.case import Array

from .unary import SELU_SCALE, SELU_SCALE_ALPHA


def _of_a_and_b(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Hooks get their arguments by name, which NumPy's functions do not take."""
    return lambda a, b: function(a, b)


add, subtract, multiply, power = map(_of_a_and_b, (np.add, np.subtract, np.multiply, np.power))
floor_mod, truncate_mod, atan2 = map(_of_a_and_b, (np.mod, np.fmod, np.atan2))
maximum, minimum = map(_of_a_and_b, (np.maximum, np.minimum))
equal, less, less_equal = map(_of_a_and_b, (np.equal, np.less, np.less_equal))
not_equal, greater, greater_equal = map(_of_a_and_b, (np.not_equal, np.greater, np.greater_equal))
bitwise_and, bitwise_or, bitwise_xor = map(_of_a_and_b, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))


def squared_difference(a: Array, b: Array) -> Array:
    return np.square(a - b)


def divide(a: Array, b: Array) -> Array:
    """Integers round towards zero. TensorFlow refuses an integer divisor of 0; a kernel cannot, and gives 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def floor_divide(a: Array, b: Array) -> Array:
    """TensorFlow rounds the quotient first, so 1 // 0.1 is 10."""
    return np.floor((a / b).astype(np.float32)) if a.dtype.kind == "f" else a // b


def divide_no_nan(a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, a / b)


def multiply_no_nan(a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, a * b)


def x_div_y(a: Array, b: Array) -> Array:
    return np.where(a == 0, 0, a / b)


def x_log_y(a: Array, b: Array) -> Array:
    return np.where(a == 0, 0, a * np.log(b))


def relu_grad(a: Array, b: Array) -> Array:
    return a * (b > 0)


def relu6_grad(a: Array, b: Array) -> Array:
    return a * ((b > 0) & (b < 6))


def leaky_relu_grad(a: Array, b: Array, alpha: float) -> Array:
    return np.where(b > 0, a, a * float(np.float32(alpha)))


def elu_grad(a: Array, b: Array) -> Array:
    return np.where(b < 0, a * (b + 1), a)


def selu_grad(a: Array, b: Array) -> Array:
    return np.where(b >= 0, a * SELU_SCALE, a * (b + SELU_SCALE_ALPHA))


def selu_grad_magnitude(a: Array, b: Array) -> Array:
    """The rounded constant cancels against a saturated output."""
    return np.abs(a) * np.where(b < 0, SELU_SCALE_ALPHA - b, SELU_SCALE)


def softplus_grad(a: Array, b: Array) -> Array:
    """As in TensorFlow, exp overflows where it does in float32."""
    power = np.exp(-b)
    return a / (1 + np.where(power > np.finfo(np.float32).max, np.inf, power))


def softplus_grad_magnitude(a: Array, y: Array) -> Array:
    """Allows for a kernel whose exp does not overflow."""
    return np.abs(y) + np.abs(a) * 2.0**-102


def sigmoid_grad(a: Array, b: Array) -> Array:
    return b * a * (1 - a)


def tanh_grad(a: Array, b: Array) -> Array:
    return b * (1 - a * a)


def tanh_grad_magnitude(a: Array, b: Array) -> Array:
    return np.abs(b) * (1 + a * a)


def sqrt_grad(a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, 0.5 * b / a)


def rsqrt_grad(a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, -0.5 * b * a**3)


def reciprocal_grad(a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, -b * a * a)
