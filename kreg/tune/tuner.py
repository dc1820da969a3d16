"""Spends one budget across problems and kernels, and stores the winners."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from threadpoolctl import threadpool_limits

from kreg.check.expected import prepare
from kreg.check.runner import Cancelled, Runner
from kreg.check.winners import is_users
from kreg.codegen import locate, lower
from kreg.core.case import Case
from kreg.core.errors import KregError
from kreg.core.problem import Config
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.registry import Registry
from kreg.store.results import Results, StoredTrial, Winner
from kreg.tune.finals import Finals, time_to_reserve
from kreg.tune.search import STRATEGIES
from kreg.tune.selection import Selector, distance, nearest
from kreg.tune.study import Arm, Candidate, Study

SMALL_SPACE = 256  # with no budget or trial limit, up to this many configurations are all tried
TRIALS_IN_LARGE_SPACE = 32  # and otherwise this many for each kernel
_HINTS = 2  # from each source of earlier winners


@dataclass(frozen=True)
class Limits:
    deadline: float | None = None  # on time.monotonic()
    trials: int | None = None  # for each problem
    strategy: str = "model"
    seed: int = 0


class Tuner:
    def __init__(
        self,
        registry: Registry,
        runner: Runner,
        results: Results,
        limits: Limits,
        on_trial: Callable[[Study, Candidate], None] = lambda study, candidate: None,
    ) -> None:
        self.registry, self.runner, self.results, self.limits = registry, runner, results, limits
        self.device, self.on_trial = runner.device, on_trial
        self.selector = Selector(registry, self.device, results)
        self.studies: list[Study] = []
        self._lock = threading.Lock()
        self._preparing: dict[int, threading.Lock] = {}
        self._stop = threading.Event()
        self._pattern = "*"
        self._earlier: dict[str, list[Winner]] = {}  # stored winners by op, from every device

    def tune(self, cases: Sequence[Case], pattern: str = "*") -> list[Study]:
        """One study for each case. A study that the budget never reached, or where nothing passed, has no winner."""
        self._pattern, self._earlier = pattern, {}
        self.selector.forget()
        self.studies = [self._study(case, pattern) for case in cases]
        self._stop.clear()
        start = time.monotonic()
        # Idle BLAS threads spin, which would disturb timings on a CPU device.
        with threadpool_limits(1), self._threads() as pool:
            searching = [pool.submit(self._search) for _ in range(self.runner.slots)]
            wait(searching, self._time_for_search(), FIRST_EXCEPTION)
            self._stop.set()
            grace = None if self.limits.deadline is None else max(min(self._time_left() / 3, 2.0), 0.0)
            while wait(searching, grace, FIRST_EXCEPTION).not_done:
                self.runner.cancel()
                grace = 0.05
            for future in searching:
                future.result()
            by_weight = sorted(self.studies, key=lambda study: -study.best_us * study.case.count)
            searched = time.monotonic() - start
            finals = Finals(self.selector, self.runner, self.results, self._time_left, searched, len(by_weight))
            list(pool.map(finals.conclude, by_weight))
        return self.studies

    @contextlib.contextmanager
    def _threads(self) -> Iterator[ThreadPoolExecutor]:
        pool = ThreadPoolExecutor(self.runner.slots)
        try:
            yield pool
        finally:
            self._stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            self.runner.cancel()

    def _time_left(self) -> float:
        return math.inf if self.limits.deadline is None else self.limits.deadline - time.monotonic()

    def _time_for_search(self) -> float | None:
        if self.limits.deadline is None:
            return None
        left = self._time_left()
        to_vet = sum(is_users(arm.kernel) for study in self.studies for arm in study.arms)
        return max(left - time_to_reserve(left, len(self.studies), to_vet), 0)

    def _study(self, case: Case, pattern: str) -> Study:
        problem, limits = case.problem, self.limits
        scope = self.registry.scope(problem, self.device)
        strategy = STRATEGIES[limits.strategy]
        arms = [
            Arm(kernel, kernel.search_space(scope), strategy, limits.seed)
            for kernel in self.registry.preferred(problem, self.device, pattern)
        ]
        study = Study(case, arms)
        self._preparing[id(study)] = threading.Lock()
        unbounded = limits.deadline is None and limits.trials is None and limits.strategy != "exhaustive"
        if unbounded and sum(len(arm.configs) for arm in arms) > SMALL_SPACE:
            for arm in arms:
                arm.limit = TRIALS_IN_LARGE_SPACE
        return study

    def _seed(self, study: Study) -> None:
        """Starts each kernel's search from its shipped defaults and from winners elsewhere."""
        problem, untuned = study.case.problem, self.selector.without_winners.for_testing
        if problem.op not in self._earlier:
            self._earlier[problem.op] = self.results.winners(None, problem.op)
        elsewhere = nearest(problem, self._earlier[problem.op])
        for arm in study.arms:
            shipped = (config for _, config, _ in untuned.options(problem, arm.kernel))
            stored = (w.config for w in elsewhere if w.kernel == arm.kernel.name and arm.space.allows(w.config))
            arm.hints = [*itertools.islice(shipped, _HINTS), *itertools.islice(stored, _HINTS)]
        self._lead_with_default(study)

    def _lead_with_default(self, study: Study) -> None:
        """Has what would run untuned tried next. After a refusal, that may be a kernel that was not to be searched."""
        problem, limits = study.case.problem, self.limits
        try:
            default = self.selector.untuned(problem, self._pattern)
        except KregError:
            return
        with self._lock:
            study.default_plan = default.plan.key
            if tried := study.by_plan.get(default.plan.key):
                study.default_us = tried.us if tried.trial.passed else None
            if not (arm := next((arm for arm in study.arms if arm.kernel is default.kernel), None)):
                space = default.kernel.search_space(self.registry.scope(problem, self.device))
                arm = Arm(default.kernel, space, STRATEGIES[limits.strategy], limits.seed)
                arm.limit = TRIALS_IN_LARGE_SPACE
            arm.hints.insert(0, default.config)
            study.arms = [arm, *(other for other in study.arms if other is not arm)]

    def _open(self, study: Study) -> None:
        """Computes the reference, and takes over the trials of earlier runs whose plans are unchanged."""
        with self._preparing[id(study)]:
            if study.workload:
                return
            self._seed(study)
            arms = {arm.kernel.name: arm for arm in study.arms}
            scope = self.registry.scope(study.case.problem, self.device)
            for stored in self.results.trials(self.device, study.case.problem):
                arm = arms.get(stored.kernel)
                if not arm or stored.trial.circumstantial or not arm.kernel.space(scope).allows(stored.config):
                    continue
                with contextlib.suppress(KregError):
                    plan = lower(self.registry, arm.kernel, study.case.problem, stored.config, self.device)
                    with self._lock:
                        if plan.key == stored.plan and plan.key not in study.by_plan:
                            arm.claim(stored.config)
                            study.record(Candidate(arm.kernel, stored.config, plan, stored.trial))
                            study.reused += 1
                            study.started += not stored.trial.refusal
            study.workload = Shared(prepare(self.registry, study.case))

    def _search(self) -> None:
        with contextlib.suppress(Cancelled):
            while not self._stop.is_set() and self._time_left() > 0 and (study := self._next_study()):
                self._open(study)
                with self._lock:
                    proposal = self._propose(study)
                if proposal and not self._stop.is_set():
                    self._try(study, *proposal)

    def _next_study(self) -> Study | None:
        """Every problem gets a trial; after that they go where the time is, with diminishing returns."""

        def claim(study: Study) -> tuple[bool, float]:
            weight = math.sqrt(study.case.count * study.best_us) if study.best_us < math.inf else usual
            return study.started == 0, weight / (1 + study.started)

        with self._lock:
            limit = self.limits.trials or math.inf
            usual = min((math.sqrt(s.best_us) for s in self.studies if s.best_us < math.inf), default=1.0)
            study = max((s for s in self.studies if s.open_arms and s.started < limit), key=claim, default=None)
            if study:
                study.started += 1
            return study

    def _propose(self, study: Study) -> tuple[Arm, Config] | None:
        while study.open_arms and study.started <= (self.limits.trials or math.inf):
            arm = study.next_arm()
            if (config := arm.propose(self._borrowed(study, arm) if arm.started % 3 == 1 else ())) is not None:
                return arm, config
        study.started -= 1
        return None

    def _borrowed(self, study: Study, arm: Arm) -> Iterator[Config]:
        """What is winning on the most similar problems of this run."""
        leaders = [
            (distance(study.case.problem, other.case.problem), theirs.best.config)
            for other in self.studies
            for theirs in other.arms
            if theirs.kernel is arm.kernel and theirs.best and other is not study
        ]
        return (config for _, config in sorted(leaders, key=lambda leader: leader[0])[:6])

    def _try(self, study: Study, arm: Arm, config: Config) -> None:
        problem, kernel = study.case.problem, arm.kernel
        try:
            plan = lower(self.registry, kernel, problem, config, self.device)
        except KregError as error:
            candidate = Candidate(kernel, config, None, Trial("build-error", f"build error: {error}"))
        else:
            with self._lock:
                if plan.key in study.by_plan:
                    study.started -= 1
                    if twin := study.by_plan[plan.key]:
                        arm.record(replace(twin, kernel=kernel, config=config))
                    return
                study.by_plan[plan.key] = None
            best_us = study.best_us if study.best_us < math.inf else None
            trial = self.runner.measure(study.job(self.registry, kernel, plan), best_us)
            if trial.status == "build-error":
                trial = replace(
                    trial, message=locate(trial.message, self.registry, kernel, problem, config, self.device)
                )
            candidate = Candidate(kernel, config, plan, trial)
            self.selector.note(kernel, config, plan, study.case, trial)
            if not trial.refusal:
                self.results.add_trial(self.device, problem, StoredTrial(kernel.name, config, plan.key, trial))
        fell_back = bool(candidate.trial.refusal and candidate.plan and candidate.plan.key == study.default_plan)
        if fell_back:
            self._lead_with_default(study)
        with self._lock:
            study.started -= fell_back  # or a small --trials would end before anything had run
            study.record(candidate)
            self.on_trial(study, candidate)
