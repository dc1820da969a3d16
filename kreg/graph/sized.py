"""Constants that hold open sizes, such as a tensor's shape.

They are arrays of Python objects, so arithmetic on shapes folds as it does at fixed sizes. One that a kernel must read
is computed on the device instead.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from kreg.core.case import Arrays
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError
from kreg.core.problem import Problem
from kreg.core.size import FixedSizeNeeded, Size, is_open
from kreg.frameworks.roles import roles
from kreg.graph.evaluator import evaluate
from kreg.registry import Registry

if TYPE_CHECKING:
    from kreg.graph.value import Value

_MOST_ELEMENTS = 64  # more than any shape has


def holds_sizes(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(isinstance(item, Size) for item in value.flat)
    return isinstance(value, Size) or (isinstance(value, tuple | list) and is_open(value))


def folded(registry: Registry, problem: Problem, arrays: Arrays) -> Arrays | None:
    """None unless the results are a few integers that the op's reference can give in terms of the sizes."""
    outputs = problem.outputs.values()
    if is_open(problem) or any(DTYPES[y.dtype].is_float or y.size > _MOST_ELEMENTS for y in outputs):
        return None
    try:
        return evaluate(registry, problem, arrays)
    except (KregError, TypeError, AttributeError, ValueError):  # how NumPy's functions refuse objects
        return None


def on_device(value: "Value") -> "Value":
    """The constant as a tensor that is computed in each call."""
    g, array = value.builder, value.array
    if array.size > _MOST_ELEMENTS:
        raise FixedSizeNeeded(f"{value.name} has {array.size} elements that depend on open sizes")
    parts = [g.counted(1, item, 0, value.dtype) for item in array.flat]
    return (g.call(roles()["basic"]["concat"], parts, 0) if len(parts) > 1 else parts[0]).reshape(array.shape)
