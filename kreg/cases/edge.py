"""Edge cases for one kernel: a small design that covers pairs of its op's factors."""

import itertools
import random
from functools import partial

from kreg.cases.draws import Draw, draw_problem
from kreg.cases.fills import FILLS, random_inputs
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.digest import seed_of
from kreg.core.dtypes import FLOATS, PRECISIONS
from kreg.core.errors import KregError
from kreg.core.problem import Problem
from kreg.frameworks.oracle import Refused
from kreg.registry import Kernel, Registry

_ATTEMPTS = 600
_POOL = 48
_PROBLEMS = 8  # for a kernel that is built anew for each
_PROBLEMS_SHARING_A_BINARY = 16


def edge_cases(
    registry: Registry, kernel: Kernel, device: Device, precision: str = "fp32", seed: int = 0
) -> list[Case]:
    wanted = _PROBLEMS_SHARING_A_BINARY if kernel.kind == "raw" else _PROBLEMS
    others = itertools.cycle(list(FILLS)[1:])
    return [
        Case(problem, "edge", partial(random_inputs, registry, problem, fill, seed), fill=fill)
        for problem in _cover(_candidates(registry, kernel, device, precision, seed), wanted)
        for fill in ("normal", next(others), next(others))
    ]


def _candidates(registry: Registry, kernel: Kernel, device: Device, precision: str, seed: int) -> dict[Problem, Draw]:
    op = registry.op(kernel.op, kernel.table.quantized)
    dtypes = [dtype for dtype in kernel.dtypes if dtype == PRECISIONS[precision] or dtype not in FLOATS]
    values = {value for values in kernel.tunables.values() for value in values if isinstance(value, int) and value > 3}
    tiles = sorted(values | {4, 8, 16, 32})
    rng = random.Random(seed_of(str(kernel), seed))
    pool: dict[Problem, Draw] = {}
    for _ in range(_ATTEMPTS if dtypes else 0):
        # Varying a draw that the kernel took finds more of them than starting afresh.
        parent = rng.choice(list(pool.values())).picks if pool and rng.random() < 0.6 else {}
        draw = Draw("", rng, tiles, {name: pick for name, pick in parent.items() if rng.random() < 0.6})
        draw.dtype = dtypes[0] if rng.random() < 0.6 else rng.choice(dtypes)
        draw.picks["dtype"] = (draw.dtype, 0)
        try:
            problem = draw_problem(registry, op, draw, precision == "tf32")
        except KregError as error:
            if isinstance(error, Refused) or str(error).startswith(op.name):
                continue
            raise
        if all(tensor.size for tensor in problem.tensors.values()) and not registry.refusal(kernel, problem, device):
            pool[problem] = draw
            if len(pool) == _POOL:
                break
    return pool


def _cover(pool: dict[Problem, Draw], wanted: int) -> list[Problem]:
    """Greedily takes the problems that add the most levels, then the most pairs of levels."""
    levels = {problem: {(name, pick[0]) for name, pick in draw.picks.items()} for problem, draw in pool.items()}
    pairs = {problem: set(itertools.combinations(sorted(found), 2)) for problem, found in levels.items()}
    chosen: list[Problem] = []
    while levels and len(chosen) < wanted:
        best = max(levels, key=lambda problem: (len(levels[problem]), len(pairs[problem])))
        chosen.append(best)
        covered_levels, covered_pairs = levels.pop(best), pairs.pop(best)
        for problem in levels:
            levels[problem] -= covered_levels
            pairs[problem] -= covered_pairs
    return chosen
