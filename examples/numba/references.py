"""A reference is passed float64 arrays by name, and returns the output."""

import numba
import numpy as np


@numba.njit
def distances(a, b):
    y = np.zeros((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            for k in range(a.shape[1]):
                y[i, j] += (a[i, k] - b[j, k]) ** 2
    return y
