"""Holds a tuning candidate to edge cases, where that needs no further build."""

from kreg.cases.binaries import binaries_of, takes_sizes
from kreg.cases.edge import Edges
from kreg.check.expected import prepare
from kreg.check.runner import Runner
from kreg.check.verify import Job
from kreg.check.workload import Tolerance
from kreg.codegen import lower
from kreg.core.errors import KregError
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry


def edge_failure(
    registry: Registry, runner: Runner, kernel: Kernel, problem: Problem, config: Config, plan: Plan
) -> Trial | None:
    """The first failure of the plan's binaries on other shapes and data; None if they pass, or serve one shape only.

    Other problems borrow a winner, so a binary that takes its sizes at run time must be right for all of them.
    """
    if kernel.kind == "python" or not (kernel.kind == "raw" or takes_sizes(plan)):
        return None
    op, device = registry.op_of(problem), runner.device
    try:
        for case, _ in Edges(registry, kernel, device, problem.precision, level="winner", pinned=config).cases():
            other = lower(registry, kernel, case.problem, config, device)
            if binaries_of(other) != binaries_of(plan):
                continue
            trial = runner.check(Job(other, Shared(prepare(registry, case)), Tolerance.of(op, kernel)))
            if trial.failed:
                return Trial(trial.status, f"{trial.message} (on the edge case {case.name})")
    except KregError:
        return None  # the entry's own fault, which `kreg test` reports
    return None
