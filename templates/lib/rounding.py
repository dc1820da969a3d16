"""What a product's result may move by, where a kernel is allowed to round an operand that it has computed."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import numpy_dtype

Product = Callable[[Array], Array]


def float_steps(x: Array, dtype: str) -> Array:
    """The distance between the type's numbers at each value."""
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    return np.ldexp(float(limits.eps), np.maximum(np.frexp(x)[1] - 1, limits.minexp))


def moved(x: Array, steps: Array, doubt: Array, times: Product, times_sizes: Product) -> Array:
    """By how much `times(x)` changes when x goes to whole steps. A value within `doubt` of a tie may go either way."""
    moves = np.rint(np.divide(x, steps, out=np.zeros_like(x), where=steps > 0)) * steps - x
    return np.abs(times(moves)) + times_sizes(np.where(np.abs(moves) > steps / 2 - doubt, steps, 0))
