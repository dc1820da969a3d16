"""What configurations have shown on one device: refusals by its driver, wrong results, and passed edge cases."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kreg.check.choice import Choice
from kreg.check.runner import Runner
from kreg.check.winners import EdgeCheck, elsewhere, is_users
from kreg.check.workload import Tolerance
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.errors import KregError, UnusablePlan
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.size import example
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry
from kreg.store.results import Clearance, Failure, Results, StoredTrial


@dataclass
class _OfOp:
    refusals: dict[str, Trial] = field(default_factory=dict)  # by plan
    failures: list[Failure] = field(default_factory=list)
    clearances: list[Clearance] = field(default_factory=list)


class TrackRecord:
    """A verdict lasts while its kernel takes the same problems and renders the same plans for them.

    Without `results`, verdicts last only as long as this object.
    """

    def __init__(self, registry: Registry, device: Device, results: Results | None) -> None:
        self.registry, self.device, self.results = registry, device, results
        self._ops: dict[str, _OfOp] = {}
        self._seals: dict[object, str | None] = {}
        self._refused_now: set[str] = set()
        self._failed_now: set[str] = set()
        self._vetting: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self._vetted: dict[object, Trial | None] = {}

    def _of(self, op: str) -> _OfOp:
        if op not in self._ops:
            found, results, device = _OfOp(), self.results, self.device
            if results:
                refusals = {t.plan: t.trial for t in results.refusals(device, op) if not t.trial.circumstantial}
                found = _OfOp(refusals, results.failures(device, op), results.clearances(device, op))
            self._ops.setdefault(op, found)
        return self._ops[op]

    def refusal(self, choice: Choice) -> UnusablePlan | None:
        plan = example(choice.plan) if choice.problem.open_sizes else choice.plan
        trial = self._of(choice.problem.op).refusals.get(plan.key)
        return trial.refusal if trial else None

    def was_refused_now(self, plan: Plan) -> bool:
        """As opposed to in an earlier run, whose cause may have passed."""
        return example(plan).key in self._refused_now

    def add_refusal(self, kernel: Kernel, config: Config, plan: Plan, problem: Problem, trial: Trial) -> None:
        plan, problem = example((plan, problem))
        self._of(problem.op).refusals[plan.key] = trial
        self._refused_now.add(plan.key)
        if self.results:
            self.results.add_trial(self.device, problem, StoredTrial(kernel.name, config, plan.key, trial))

    def note(self, kernel: Kernel, config: Config, plan: Plan, case: Case, trial: Trial) -> None:
        """Takes in a checked run. A pass cancels an earlier run's failure of the same case."""
        problem, own = case.problem, self._of(case.problem.op)
        name = f"{case.name} with seed {case.seed}" if case.seed else case.name
        key = digest(str(kernel), dict(config), name) if own.failures or trial.failed else ""
        same = [f for f in own.failures if (f.kernel, f.config, f.case) == (kernel.name, config, name)]
        if trial.refusal:
            self.add_refusal(kernel, config, plan, problem, trial)
        elif trial.passed:
            if own.refusals.pop(plan.key, None) and self.results:
                self.results.drop_refusal(self.device, problem.op, plan.key)
            for failure in same if key not in self._failed_now else ():
                own.failures = [other for other in own.failures if other is not failure]
                if self.results:
                    self.results.drop_failure(self.device, failure)
        # What a stand-in fails is often a limit that only this shape breaks.
        elif trial.failed and not (trial.circumstantial or self.device.stand_in):
            failure = Failure(kernel.name, config, name, problem, self._seal(kernel, config, [problem]) or "", trial)
            self._failed_now.add(key)
            own.failures.append(failure)
            if self.results:
                self.results.add_failure(self.device, failure)

    def failure(self, kernel: Kernel, config: Config, problem: Problem) -> Failure | None:
        """What speaks against the configuration for this problem. A failure in fp32 does so at every precision."""
        for failure in self._of(problem.op).failures:
            if (failure.kernel, failure.config) != (kernel.name, config):
                continue
            # A built-in kernel that crashes has most likely run out of memory, which says nothing of other sizes.
            local = failure.trial.status == "crash" and not is_users(kernel)
            near = failure.problem == problem if local else failure.problem.precision in ("fp32", problem.precision)
            if near and failure.seal == self._seal(kernel, config, [failure.problem]):
                return failure
        return None

    def may_lend(self, kernel: Kernel, config: Config, precision: str) -> bool:
        """Whether other problems than the one that it won on may use it."""
        return not is_users(kernel) or any(
            (clearance.kernel, clearance.config, clearance.precision) == (kernel.name, config, precision)
            and clearance.seal == self._clearance_seal(kernel, config, clearance.problems)
            for clearance in self._of(kernel.op).clearances
        )

    def vet(
        self, runner: Runner, choice: Choice, threads: int, has_time: Callable[[], bool] = lambda: True
    ) -> Trial | None:
        """Runs a would-be winner's edge cases, unless the outcome is known. Returns its failure."""
        kernel, config, problem = choice.kernel, choice.config, choice.problem
        subject = (kernel, frozenset(config.items()), problem.precision)
        with self._vetting[subject]:
            if failure := self.failure(kernel, config, problem):
                return elsewhere(failure.trial, failure.case, "the case")
            if is_users(kernel) and self.may_lend(kernel, config, problem.precision):
                return None
            if (key := (subject, choice.plan.programs)) not in self._vetted:
                verdict = EdgeCheck(self.registry, runner, kernel, config, threads).run(problem, choice.plan, has_time)
                self._vetted[key] = verdict.trial
                if verdict.failure:
                    case, plan, trial = verdict.failure
                    self.note(kernel, config, plan, case, trial)
                elif verdict.cleared:
                    self._clear(kernel, config, problem.precision, verdict.cleared)
            return self._vetted[key]

    def _clear(self, kernel: Kernel, config: Config, precision: str, problems: tuple[Problem, ...]) -> None:
        clearance = Clearance(kernel.name, config, precision, problems, self._clearance_seal(kernel, config, problems))
        self._of(kernel.op).clearances.append(clearance)
        if self.results:
            self.results.add_clearance(self.device, kernel.op, clearance)

    def _clearance_seal(self, kernel: Kernel, config: Config, problems: Sequence[Problem]) -> str:
        """A dropped rule, or an edit to a branch that no edge case took, makes for plans that none stood for."""
        source = kernel.path.read_bytes()
        rules = [rule.text for rule in (*kernel.when, *kernel.require)]
        return digest(self._seal(kernel, config, problems), rules, kernel.dtypes, kernel.table.handles, source)

    def _seal(self, kernel: Kernel, config: Config, problems: Sequence[Problem]) -> str | None:
        """A digest of what would run on the problems today; None if the configuration no longer takes them all."""
        key = (kernel, frozenset(config.items()), *problems)
        if key not in self._seals:
            try:
                self._seals[key] = digest([self._as_run(kernel, config, problem) for problem in problems])
            except KregError:
                self._seals[key] = None
        return self._seals[key]

    def _as_run(self, kernel: Kernel, config: Config, problem: Problem) -> tuple[str, Tolerance]:
        registry, device = self.registry, self.device
        scope = {**registry.scope(problem, device), **config}
        if registry.refusal(kernel, problem, device) or not all(rule(scope) for rule in kernel.require):
            raise KregError(f"{kernel} does not take {problem.label}")
        return lower(registry, kernel, problem, config, device).key, Tolerance.of(registry.op_of(problem), kernel)
