"""Cases for an op that the model lacks: the model's tensors, put through that op."""

import random
from collections.abc import Callable
from functools import partial

from kreg.cases.draws import Draw, draw_problem, sample_problem
from kreg.cases.fills import borrowed_inputs
from kreg.core.case import Arrays, Case
from kreg.core.digest import seed_of
from kreg.core.dtypes import FLOATS, PRECISIONS
from kreg.core.errors import KregError
from kreg.core.problem import Problem
from kreg.core.sample import Sample
from kreg.registry import Op, Registry
from kreg.store.pack import Pack

_ATTEMPTS = {False: 80, True: 10}  # by whether the op is quantised, which most kernels refuse whatever is drawn
_LARGEST_DONOR = 1 << 20
_LARGEST_PROBLEM = 1 << 16


def donors(pack: Pack) -> list[str]:
    """Float activations, largest first; those with both signs come before the rest."""
    tensors = pack.graph.tensors
    floats = [name for name, tensor in tensors.items() if tensor.dtype in FLOATS and tensor.size > 1]
    floats.sort(key=lambda name: (tensors[name].const, tensors[name].size > _LARGEST_DONOR, -tensors[name].size))
    return sorted(floats[:12], key=lambda name: not pack.array(name).min() < 0 < pack.array(name).max())[:3]


def derived_case(
    registry: Registry, op: Op, pack: Pack, sources: list[str], precision: str, usable: Callable[[Problem], bool]
) -> Case | None:
    """Keeps the tensor's own shape where the op takes any shape. `usable` says which problems will do."""
    dtype = PRECISIONS[precision] if PRECISIONS[precision] in op.dtypes else op.dtypes[0]
    rng = random.Random(seed_of(op.name, "derived"))
    found: list[Problem] = []
    for attempt in range(_ATTEMPTS[op.quantized] if sources else 0):
        own_shape = attempt == 0 and not op.samples and not op.table.lists
        try:
            if own_shape:
                sample = Sample(dict.fromkeys(op.inputs, pack.graph.tensors[sources[0]].shape))
                problem = sample_problem(registry, op, sample, dtype)
            else:
                problem = draw_problem(registry, op, Draw(dtype, rng, allow_long=False), precision == "tf32")
        except KregError:
            continue
        if usable(problem):
            found.append(problem)
            if own_shape or len(found) == 6:
                break
    if not found:
        return None
    problem = max(found, key=_suitability)
    return Case(problem, "derived", partial(_inputs, registry, problem, pack, sources), source=sources[0])


def _suitability(problem: Problem) -> tuple[bool, int]:
    """The largest that is still quick to check."""
    size = sum(tensor.size for tensor in problem.tensors.values())
    return (True, size) if size <= _LARGEST_PROBLEM else (False, -size)


def derived_inputs(registry: Registry, problem: Problem, pack: Pack) -> Arrays:
    """The inputs of the derived case with this problem."""
    return _inputs(registry, problem, pack, donors(pack))


def _inputs(registry: Registry, problem: Problem, pack: Pack, sources: list[str]) -> Arrays:
    return borrowed_inputs(registry, problem, [pack.array(name).astype("float32").reshape(-1) for name in sources])
