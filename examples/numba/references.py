"""A reference is passed float64 arrays by name, and returns the output."""

import numba
import numpy as np


@numba.njit
def hypot(a, b):
    return np.sqrt(a * a + b * b)
