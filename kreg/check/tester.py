"""Runs tests: lowers each kernel, computes what to expect, and hands both to a worker."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from kreg.cases.edge import is_built_in
from kreg.cases.fills import SPECIAL_FILLS, random_inputs
from kreg.cases.references import reference
from kreg.check.captured import reference_fault, vacuity
from kreg.check.choice import Chooser
from kreg.check.expected import TooLarge, prepare
from kreg.check.runner import Runner
from kreg.check.verify import Job
from kreg.check.workload import Tolerance
from kreg.codegen import locate
from kreg.core.case import Case
from kreg.core.errors import DoesNotFit, KregError
from kreg.core.plan import Plan
from kreg.core.problem import Config
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry

EDGE_FAILURES = 3  # each failure costs a new worker, and more of them would say nothing new
_GROUP = 32  # tests that go to one worker together, at most


@dataclass(frozen=True)
class Test:
    """One kernel on one case. A test without a case carries its verdict already, or is to be fuzzed."""

    __test__ = False  # not a pytest class

    op: str
    kernel: Kernel | None
    case: Case | None
    config: Config | None = None  # None: the best known one
    verdict: Trial | None = None
    draw: str | None = None  # spells a fuzzed case for --draw
    sanitize: bool = False  # runs under Oclgrind
    plan: Plan | None = None  # runs exactly this, and then needs no kernel
    tolerance: Tolerance | None = None  # None: the entry's own
    compared: bool = True  # False leaves only the checks that need no reference
    pinned: bool = False  # the user asked for `config`, so no other may stand in
    open_sizes: bool = False  # `plan` is the kernel's own, made for open sizes


@dataclass(frozen=True)
class Result:
    test: Test
    trial: Trial
    config: Config | None = None
    plan: Plan | None = None
    tolerance: Tolerance | None = None


class Tester:
    __test__ = False

    def __init__(
        self,
        registry: Registry,
        runner: Runner,
        selector: Chooser,
        rtol: float | None = None,
        atol: float | None = None,
        sanitizer: Runner | None = None,
        save_to: Callable[[Test], Path | None] = lambda test: None,
    ) -> None:
        self.registry, self.runner, self.selector, self.sanitizer = registry, runner, selector.for_testing, sanitizer
        self._override, self._save_to = (rtol, atol), save_to
        self._stopped: dict[object, str] = {}  # kernels that would only fail again, at great cost
        self._failures: Counter[object] = Counter()

    def run(self, test: Test, before: Result | None = None) -> Result:
        """`before` may lend its plan. A kernel that has crashed, hung or failed often is not run again."""
        if test.verdict:
            return Result(test, test.verdict)
        assert test.case
        subject = (test.kernel or test.plan, test.sanitize)
        edge = test.case.origin == "edge"
        if subject in self._stopped:
            return Result(test, _not_run(f"its {self._stopped[subject]}"))
        if edge and self._failures[subject] >= EDGE_FAILURES:
            return Result(test, _not_run(f"{EDGE_FAILURES} of its edge cases failed"))
        result = self.attempt(test, before)
        if result.trial.status in ("crash", "timeout"):
            self._stopped[subject] = result.trial.status
        self._failures[subject] += edge and result.trial.failed
        return result

    def attempt(self, test: Test, before: Result | None = None) -> Result:
        """Runs the test whatever has failed so far."""
        result, tried = self._attempt(test, before), set()
        while result.plan and result.plan.key not in tried and _may_go_on(result):
            tried.add(result.plan.key)
            other = self._attempt(replace(test, config=None), None)
            if not other.plan:
                break
            result = replace(other, test=test)
        return result

    def _attempt(self, test: Test, before: Result | None) -> Result:
        assert test.case
        case, kernel = test.case, test.kernel
        try:
            config, plan = self._plan(test, before)
        except DoesNotFit as error:
            return Result(test, Trial.of(error), test.config)
        except KregError as error:
            return Result(test, Trial("build-error", f"build error: {error}"), test.config)
        op = self.registry.op_of(case.problem)
        tolerance = test.tolerance or (Tolerance.of(op, kernel, *self._override) if kernel else Tolerance())
        trial = self._check(test, config, plan, tolerance)
        if trial.cause == "rewrite-refused" and kernel and is_built_in(kernel):
            # No driver promises to take one, and every other command falls back to the next kernel.
            trial = Trial("skip", trial.message.removeprefix("build error: "))
        names_lines = (test.sanitize or trial.status == "build-error") and not test.open_sizes
        if trial.failed and kernel and config is not None and names_lines:
            located = locate(trial.message, self.registry, kernel, case.problem, config, self.runner.device)
            trial = replace(trial, message=located)
        return Result(test, trial, config, plan, tolerance)

    def _plan(self, test: Test, before: Result | None) -> tuple[Config | None, Plan]:
        if test.plan:
            return test.config, test.plan
        if before and before.plan and not before.test.plan and _same_build(before.test, test):
            return before.config, before.plan
        assert test.case and test.kernel
        choice = self.selector.choose(test.case.problem, test.kernel, test.config)
        return choice.config, choice.plan

    def _check(self, test: Test, config: Config | None, plan: Plan, tolerance: Tolerance) -> Trial:
        case, device = test.case, self.runner.device
        assert case
        if large := next((buffer for buffer in plan.buffers if buffer.nbytes > device.max_buffer), None):
            return Trial("skip", f"{large.name} needs {large.nbytes:,} bytes; {device} allows {device.max_buffer:,}")
        try:
            workload = prepare(self.registry, case, test.compared)
            fault = reference_fault(self.registry.op_of(case.problem), case, workload)
        except (TooLarge, MemoryError) as error:
            return Trial("skip", str(error) or "this machine has too little memory for the reference")
        except KregError as error:
            return Trial("fail", f"no reference: {error}")
        if fault:
            return Trial("fail", fault)
        runner = self.sanitizer if test.sanitize else self.runner
        assert runner
        trial = runner.check(Job(plan, Shared(workload), tolerance, self._save_to(test)))
        if test.kernel and config is not None and self._counts(test, trial):
            self.selector.note(test.kernel, config, plan, case, trial)
        vacuous = vacuity(workload) if trial.passed and case.origin != "edge" else ""
        return replace(trial, warning=vacuous) if vacuous and not self._always_zero(case) else trial

    def _counts(self, test: Test, trial: Trial) -> bool:
        """Whether later choices should go by this verdict: not if the test asked for more, or less, than they do."""
        assert test.case
        if trial.refusal:
            return not (test.sanitize or test.plan)
        strict = test.case.fill in SPECIAL_FILLS or not all(t.size for t in test.case.problem.tensors.values())
        unusual = strict or (test.plan and not test.open_sizes) or test.tolerance or self._override != (None, None)
        return not unusual and (test.compared or trial.failed)

    def _always_zero(self, case: Case) -> bool:
        """Some ops give zeros whatever the data, and better data would not help them."""
        op = self.registry.op_of(case.problem)
        others = reference(self.registry, case.problem, random_inputs(self.registry, case.problem)) if op.ref else {}
        return bool(others) and not any(array.any() for array in others.values())

    def run_all(self, tests: Sequence[Test]) -> Iterator[Result]:
        """Results in the tests' order. One result stands for all of a kernel's tests that were not run."""
        said = set()
        pool = ThreadPoolExecutor(self.runner.slots)
        try:
            with threadpool_limits(1):  # idle BLAS threads spin
                for results in pool.map(self._run_group, _groups(tests)):
                    for result in results:
                        note = (result.test.kernel, result.trial.message)
                        if note not in said:
                            yield result
                        if result.trial.cause == "not-run":
                            said.add(note)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self.runner.cancel()

    def _run_group(self, tests: list[Test]) -> list[Result]:
        results: list[Result] = []
        for test in tests:
            results.append(self.run(test, results[-1] if results else None))
        return results


def _may_go_on(result: Result) -> bool:
    """Whether a case that the device had no room for should run with another configuration."""
    test, trial = result.test, result.trial
    if trial.cause != "does-not-fit" or trial.failed or test.pinned or test.draw or test.plan or test.sanitize:
        return False
    return test.config is None or trial.work_group_limit is not None


def _not_run(after: str) -> Trial:
    return Trial("skip", f"the rest of this kernel's cases were not run after {after}", cause="not-run")


def _same_build(a: Test, b: Test) -> bool:
    return bool(
        a.kernel is b.kernel and a.config == b.config and a.case and b.case and a.case.problem == b.case.problem
    )


def _groups(tests: Sequence[Test]) -> list[list[Test]]:
    """Tests that may share a binary go to one worker, which then builds it once."""
    groups: list[list[Test]] = []
    for test in tests:
        last = groups[-1][-1] if groups else None
        related = last and last.kernel is test.kernel and last.config == test.config and test.config is not None
        if last and len(groups[-1]) < _GROUP and (_same_build(last, test) or (related and not test.sanitize)):
            groups[-1].append(test)
        else:
            groups.append([test])
    return groups
