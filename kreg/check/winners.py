"""Holds a tuning candidate to edge cases, since other problems will borrow it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby

from kreg.cases.binaries import binaries_of, takes_sizes
from kreg.cases.edge import Edges, is_built_in
from kreg.check.expected import prepare
from kreg.check.open_sizes import OpenCases
from kreg.check.runner import Runner
from kreg.check.verify import Job
from kreg.check.workload import Tolerance
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.errors import KregError
from kreg.core.files import is_shipped
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry
from kreg.runtime.remote.link import LinkLost


def is_users(kernel: Kernel) -> bool:
    """Whether a user wrote its source or its entry, so that kreg's own tests say nothing about it."""
    return not (is_built_in(kernel) and is_shipped(kernel.folder.resolve()))


def elsewhere(trial: Trial, case: str, place: str = "the edge case") -> Trial:
    """A failure, as told of a configuration that was right on its own problem."""
    return replace(trial, message=f"{trial.message} (on {place} {case})", error_map=None, used=None)


@dataclass(frozen=True)
class EdgeVerdict:
    failure: tuple[Case, Plan, Trial] | None = None
    cleared: tuple[Problem, ...] = ()  # those that it ran on, if a user's configuration passed all of its cases

    @property
    def trial(self) -> Trial | None:
        return elsewhere(self.failure[2], self.failure[0].name) if self.failure else None


@dataclass
class EdgeCheck:
    registry: Registry
    runner: Runner
    kernel: Kernel
    config: Config
    threads: int = 1  # of the runner's slots, those that the caller can spare

    def run(self, problem: Problem, plan: Plan, has_time: Callable[[], bool] = lambda: True) -> EdgeVerdict:
        """The plan's own binaries come first, as they need no build. A user's kernel then gets all of its cases."""
        verdict = EdgeVerdict()
        try:
            if self.kernel.kind == "raw" or (self.kernel.kind != "python" and takes_sizes(plan)):
                cases = [case for case, _ in self._edges(problem, "winner").cases()]
                same = [case for case in cases if binaries_of(self._plan(case)) == binaries_of(plan)]
                verdict = replace(self._check(same, lambda: True, {}), cleared=())
            if is_users(self.kernel) and not verdict.failure and has_time():
                edges = self._edges(problem, "default")
                opened = OpenCases(edges, "quick").cases()
                cases = [*(case for case, _ in edges.cases()), *(one.case for one in opened)]
                verdict = self._check(cases, has_time, {one.case.name: one.plan for one in opened})
        except LinkLost:
            raise
        except KregError:
            pass  # the entry's own fault, which `kreg test` reports
        return verdict

    def _edges(self, problem: Problem, level: str) -> Edges:
        return Edges(self.registry, self.kernel, self.runner.device, problem.precision, 0, level, self.config)

    def _plan(self, case: Case) -> Plan:
        return lower(self.registry, self.kernel, case.problem, self.config, self.runner.device)

    def _check(self, cases: Sequence[Case], has_time: Callable[[], bool], open_plans: dict[str, Plan]) -> EdgeVerdict:
        failures: list[tuple[Case, Plan, Trial]] = []
        passed: dict[Problem, None] = {}

        def finishes(group: list[Case]) -> bool:
            plan = open_plans.get(group[0].name) or self._plan(group[0])
            for case in group:
                if failures or not has_time():
                    return False
                tolerance = Tolerance.of(self.registry.op_of(case.problem), self.kernel)
                trial = self.runner.check(Job(plan, Shared(prepare(self.registry, case)), tolerance))
                if trial.failed:
                    failures.append((case, plan, trial))
                elif trial.passed:
                    passed[case.problem] = None
            return True

        groups = [list(group) for _, group in groupby(cases, lambda case: (case.problem, case.variant))]
        with ThreadPoolExecutor(self.threads) as pool:
            finished = list(pool.map(finishes, groups))
        return EdgeVerdict(failures[0]) if failures else EdgeVerdict(cleared=tuple(passed) if all(finished) else ())


def edge_failure(
    registry: Registry, runner: Runner, kernel: Kernel, problem: Problem, config: Config, plan: Plan
) -> Trial | None:
    return EdgeCheck(registry, runner, kernel, config).run(problem, plan).trial
