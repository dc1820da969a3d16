"""Checks and times the best known kernel for a case."""

import logging

from kreg.check.expected import Tolerance, prepare
from kreg.check.runner import Runner
from kreg.check.verify import Job
from kreg.core.case import Case
from kreg.core.errors import UnusablePlan
from kreg.core.problem import Problem
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.tune.selection import AllFailed, Choice, Selector

_SECONDS = 0.1


def selector_for(selector: Selector, problem: Problem, pattern: str) -> Selector:
    """Where every choice has failed before, one is run all the same: a timing checks it again first."""
    try:
        next(selector.options(problem, pattern))
    except AllFailed as error:
        logging.getLogger("kreg").warning("%s", error)
        return selector.for_testing
    return selector


def bench(selector: Selector, runner: Runner, case: Case, pattern: str = "*") -> tuple[Choice, Trial]:
    """Goes on to the next choice where the driver refuses one. If it refuses all, the result is the first's."""
    registry, selector = selector.registry, selector_for(selector, case.problem, pattern)
    workload = Shared(prepare(registry, case))
    refused: list[tuple[Choice, Trial]] = []

    def timed(choice: Choice) -> Trial:
        job = Job(choice.plan, workload, Tolerance.of(registry.op_of(case.problem), choice.kernel))
        trial = runner.check(job)
        if trial.refusal and not trial.circumstantial:
            refused.append((choice, trial))
            raise trial.refusal
        selector.note(choice.kernel, choice.config, choice.plan, case, trial)
        return runner.compare([job], _SECONDS)[0] if trial.passed else trial

    try:
        return selector.first_usable(case.problem, timed, pattern)
    except UnusablePlan:
        if not refused:
            raise
        return refused[0]
