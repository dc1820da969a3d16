"""Which of a copying op's tensors can be views of another, so that a model need not run it."""

from collections.abc import Iterator, Sequence
from typing import Any

from kreg.core.problem import Problem
from kreg.core.view import View

from .moves import Move

Way = tuple[str, dict[str, View]]  # a tensor, and how each of the others lies in it


def _view(move: Move, problem: Problem, of_source: bool) -> View | None:
    """The target as a view of the source, or else the other way round."""
    tensors = problem.tensors
    part, whole = (tensors[name] for name in (move.target, str(move.source))[:: 1 if of_source else -1])
    steps = [
        (loop.write, loop.extent, loop.read) if of_source else (loop.read, loop.extent, loop.write)
        for loop in move.loops
    ]
    own, shape, strides = zip(*sorted(steps, reverse=True), strict=True)
    own_start, start = (move.write_start, move.read_start)[:: 1 if of_source else -1]
    if View.of(own_start, shape, own, part.size, part.dtype) != View.whole(part.size, part.dtype) or min(strides) < 1:
        return None
    return View.of(start, shape, strides, whole.size, whole.dtype)


def parts(problem: Problem, moves: Sequence[Move] = ()) -> list[Way]:
    return [] if any(move.edges or not move.source for move in moves) else list(_ways(problem, moves))


def _ways(problem: Problem, moves: Sequence[Move]) -> Iterator[Way]:
    for of_source, wholes, others in (
        (True, problem.inputs, problem.outputs),
        (False, problem.outputs, problem.inputs),
    ):
        views: dict[Any, Any] = {
            move.target if of_source else move.source: _view(move, problem, of_source) for move in moves
        }
        if len(wholes) == 1 and len(moves) == len(views) == len(others) and all(views.values()):
            yield next(iter(wholes)), views
