"""Builds and runs the generated tests."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kreg.cases.edge import edge_cases
from kreg.cases.supply import Supply
from kreg.check.expected import Tolerance, prepare
from kreg.check.runner import Runner
from kreg.check.settings import Checks
from kreg.check.verify import Job
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.dtypes import FLOATS, PRECISIONS
from kreg.core.errors import KregError
from kreg.core.plan import Plan
from kreg.core.problem import Config
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry
from kreg.tune.selection import Selector


@dataclass(frozen=True)
class Test:
    """One kernel on one case. A test without a case, or without a kernel, carries its verdict already."""

    __test__ = False  # not a pytest class

    op: str
    kernel: Kernel | None
    case: Case | None
    config: Config | None = None  # None: the best known one
    verdict: Trial | None = None
    draw: str | None = None  # spells a fuzzed case for --draw
    sanitize: bool = False  # runs under Oclgrind


@dataclass(frozen=True)
class Result:
    test: Test
    trial: Trial
    config: Config | None = None
    plan: Plan | None = None


def collect(
    supply: Supply, device: Device, ops: Sequence[str], pattern: str = "*", edges: bool = True, seed: int = 0
) -> list[Test]:
    """Every test of the matching kernels."""
    tests: list[Test] = []
    for op in ops:
        kernels = supply.registry.kernels(op, pattern)
        if not kernels and pattern == "*":
            tests.append(Test(op, None, None, verdict=Trial("fail", f"{op} has no kernel; add [kernel.{op}.NAME]")))
        for kernel in kernels:
            tests += _kernel_tests(supply, device, kernel, edges, seed)
    return tests


def _kernel_tests(supply: Supply, device: Device, kernel: Kernel, edges: bool, seed: int) -> list[Test]:
    registry = supply.registry
    if cause := _ruled_out(kernel, device, supply.precision):
        return [Test(kernel.op, kernel, None, verdict=Trial("skip", cause))]
    cases = supply.cases(kernel.op, lambda problem: not registry.refusal(kernel, problem, device))
    if edges:
        cases = cases + edge_cases(registry, kernel, device, supply.precision, seed)
    if cases:
        return [Test(kernel.op, kernel, case) for case in cases]
    if not edges:
        return [Test(kernel.op, kernel, None, verdict=Trial("skip", "it applies to none of these cases"))]
    cause = "no case: no captured, derived or generated problem meets its `when` and `require` rules"
    return [Test(kernel.op, kernel, None, verdict=Trial("fail", cause))]


def _ruled_out(kernel: Kernel, device: Device, precision: str) -> str | None:
    """Why no problem at all can use the kernel in this run."""
    if all(dtype in FLOATS and dtype != PRECISIONS[precision] for dtype in kernel.dtypes):
        return f"it takes {', '.join(kernel.dtypes)}; choose that with --precision"
    facts = {"device": device, "precision": precision}
    unmet = (rule for rule in kernel.when if rule.names and rule.names <= facts.keys() and not rule(facts))
    return next((f"it needs {rule}" for rule in unmet), None)


class Tester:
    def __init__(
        self,
        registry: Registry,
        runner: Runner,
        selector: Selector,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        self.registry, self.runner, self.selector = registry, runner, selector
        self._override = rtol, atol
        self._fatal: dict[Kernel, str] = {}  # kernels that crashed or hung, which would do so again at great cost

    def run(self, test: Test) -> Result:
        if test.verdict:
            return Result(test, test.verdict)
        assert test.kernel and test.case
        if test.kernel in self._fatal:
            return Result(test, Trial("skip", f"not run after this kernel's {self._fatal[test.kernel]}"))
        problem = test.case.problem
        try:
            choice = self.selector.choose(problem, test.kernel, test.config)
        except KregError as error:
            return Result(test, Trial("build-error", f"build error: {error}"))
        tolerance = Tolerance.of(self.registry.op_of(problem), test.kernel, *self._override)
        trial = self.runner.check(Job(choice.plan, Shared(prepare(self.registry, test.case)), tolerance))
        if trial.status in ("crash", "timeout"):
            self._fatal[test.kernel] = trial.status
        return Result(test, trial, choice.config, choice.plan)

    def run_all(self, tests: Sequence[Test]) -> Iterator[Result]:
        """Results in the tests' order. Cases of one problem go to one worker, which then builds it once."""
        groups: list[list[Test]] = []
        for test in tests:
            last = groups[-1][-1] if groups else None
            same = last and last.kernel is test.kernel and last.case and test.case
            if same and last.case.problem == test.case.problem:  # type: ignore[union-attr]
                groups[-1].append(test)
            else:
                groups.append([test])
        pool = ThreadPoolExecutor(self.runner.slots)
        try:
            for results in pool.map(lambda group: [self.run(test) for test in group], groups):
                yield from results
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self.runner.cancel()


class Suite:
    def __init__(
        self,
        supply: Supply,
        runner: Runner,
        selector: Selector,
        checks: Checks,
        save_to: Callable[[Test], Path | None] = lambda test: None,
    ) -> None:
        self.supply, self.runner, self.selector, self.checks = supply, runner, selector, checks

    def collect(self, ops: Sequence[str], pattern: str = "*", edges: bool = True) -> list[Test]:
        return collect(self.supply, self.runner.device, ops, pattern, edges, self.checks.seed)

    def run(self, tests: Sequence[Test]) -> Iterator[Result]:
        tester = Tester(self.supply.registry, self.runner, self.selector, self.checks.rtol, self.checks.atol)
        return tester.run_all(tests)
