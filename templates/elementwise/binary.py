"""References for the elementwise ops of two inputs."""

from collections.abc import Callable

import numpy as np

from kreg.core.case import Array


def _of_a_and_b(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Hooks get their arguments by name, which NumPy's functions do not take."""
    return lambda a, b: function(a, b)


add, subtract, multiply = map(_of_a_and_b, (np.add, np.subtract, np.multiply))
