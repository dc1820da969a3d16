"""Lets a host kernel start out right, by leaning on its op's reference."""

from functools import cache

from kreg.cases import references
from kreg.core.case import Array, Arrays
from kreg.core.problem import Problem
from kreg.registry import Registry, load_registry


@cache
def _registry() -> Registry:
    return load_registry()


def reference(problem: str, **inputs: Array) -> Arrays:
    """The true outputs, by name. `problem` is what a host function is passed under that name."""
    return references.reference(_registry(), Problem.from_json(problem), inputs)
