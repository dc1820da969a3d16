"""Checks and times the best known kernel for a case."""

from kreg.check.expected import Tolerance, prepare
from kreg.check.runner import Runner
from kreg.check.verify import Job
from kreg.core.case import Case
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.tune.selection import Choice, Selector

_SECONDS = 0.1


def bench(selector: Selector, runner: Runner, case: Case, pattern: str = "*") -> tuple[Choice, Trial]:
    registry = selector.registry
    choice = selector.choose(case.problem, pattern)
    tolerance = Tolerance.of(registry.op_of(case.problem), choice.kernel)
    job = Job(choice.plan, Shared(prepare(registry, case)), tolerance)
    trial = runner.check(job)
    return choice, runner.compare([job], _SECONDS)[0] if trial.passed else trial
