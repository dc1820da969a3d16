"""Which fixed problems stand for an open one when its kernel is chosen."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from kreg.core.expr import cdiv
from kreg.core.problem import Problem
from kreg.core.size import Size, at_sizes, example, is_open, names_in, sizes_in
from kreg.store.results import Winner

MANY_ROWS = 128  # an untuned choice must suit this many, however few the first call has


def _open_extents(problem: Problem) -> list[Any]:
    return list({size.text: size for tensor in problem.tensors.values() for size in sizes_in(tensor.shape)}.values())


def is_single(problem: Problem) -> bool:
    """Whether all that is open in it is extents of 1.

    One row wants other kernels than many do, so this sets the condition that each open extent is 1, or is not.
    """
    ones = {extent.text for extent in _open_extents(problem) if extent == 1}
    return all(size.text in ones or size.names <= ones for size in sizes_in(problem))


def typical(problem: Problem) -> Problem:
    """Its example, with a few rows raised to many where the conditions allow that."""
    owner = next(sizes_in(problem)).owner
    values = dict(owner.examples)
    for tensor in problem.tensors.values():
        extents = list(sizes_in(tensor.shape))
        if 1 < (rows := int(math.prod(at_sizes(extents, values)))) < MANY_ROWS:
            name = max(names_in(extents), key=values.__getitem__)
            values[name] = cdiv(values[name] * MANY_ROWS, rows)
    return at_sizes(problem, values) if values != owner.examples and owner.test()(values) else example(problem)


def winner_in_range(problem: Problem, winners: Iterable[Winner], may_serve: Callable[[Winner], bool]) -> Winner | None:
    """Among the winners of its instances, the one whose range has the example. That range becomes a condition.

    Instances are ordered by the product of their open extents, and neighbours meet at their geometric mean.
    """
    extents, fastest = _open_extents(problem), {}
    for winner in sorted(winners, key=lambda winner: (not winner.best, winner.us)):
        found: dict[str, int] = {}
        if _matches(problem, winner.problem, found):
            rows = math.prod(found[extent.text] for extent in extents)
            if rows > 1 and rows not in fastest and may_serve(winner):  # a single row is chosen for by itself
                fastest[rows] = winner
    ordered = sorted(fastest.items())
    for (low, winner), (high, following) in itertools.pairwise(ordered):
        differs = (winner.kernel, winner.config) != (following.kernel, following.config)
        if differs and math.prod(extents) <= math.isqrt(low * high):
            return winner
    return ordered[-1][1] if ordered else None


def _matches(pattern: Any, value: Any, found: dict[str, int]) -> bool:
    """Whether `value` is `pattern` with a number for each of its Sizes, which `found` then has by their text."""
    if isinstance(pattern, Size):
        return isinstance(value, int) and found.setdefault(pattern.text, value) == value
    if not is_open(pattern):
        return bool(pattern == value)
    if type(pattern) is not type(value):
        return False
    if isinstance(pattern, dict):
        return pattern.keys() == value.keys() and all(_matches(pattern[key], value[key], found) for key in pattern)
    if isinstance(pattern, tuple):
        return len(pattern) == len(value) and all(_matches(*pair, found) for pair in zip(pattern, value, strict=True))
    return all(_matches(getattr(pattern, name), getattr(value, name), found) for name in pattern.__dataclass_fields__)
