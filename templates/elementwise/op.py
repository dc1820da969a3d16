"""References for the elementwise ops."""

import numpy as np

from kreg.core.case import Array


def relu(x: Array) -> Array:
    return np.maximum(x, 0)


def add(a: Array, b: Array) -> Array:
    return a + b
