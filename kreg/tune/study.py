"""The state of the search on one problem, across its kernels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from kreg.check.expected import Tolerance, Workload
from kreg.check.verify import Job
from kreg.core.case import Case
from kreg.core.plan import Plan
from kreg.core.problem import Config
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry
from kreg.registry.space import Space
from kreg.tune.search import Search
from kreg.tune.selection import estimates


def _frozen(config: Config) -> frozenset[tuple[str, object]]:
    return frozenset(config.items())


@dataclass(frozen=True)
class Candidate:
    kernel: Kernel
    config: Config
    plan: Plan | None  # None if its source could not be generated
    trial: Trial

    @property
    def us(self) -> float:
        return self.trial.us if self.trial.passed and self.trial.us is not None else math.inf


class Arm:
    """One kernel's search."""

    def __init__(self, kernel: Kernel, space: Space, strategy: type[Search], seed: int) -> None:
        self.kernel, self.space, self._strategy, self._seed = kernel, space, strategy, seed
        self.hints: list[Config] = []  # tried before the strategy is asked
        self.best: Candidate | None = None
        self.limit = math.inf
        self.exhausted = False
        self._claimed: set[frozenset[tuple[str, object]]] = set()
        self._untold: list[tuple[Config, float | None]] = []

    @property
    def started(self) -> int:
        return len(self._claimed)

    @cached_property
    def configs(self) -> list[Config]:
        return list(self.space.configs())

    @cached_property
    def _search(self) -> tuple[Search, dict[frozenset[tuple[str, object]], int]]:
        search = self._strategy(self.configs, self._seed, estimates(self.kernel, self.space, self.configs))
        return search, {_frozen(config): index for index, config in enumerate(self.configs)}

    def claim(self, config: Config) -> bool:
        """False if the configuration has been tried, or is being tried."""
        fresh = _frozen(config) not in self._claimed
        self._claimed.add(_frozen(config))
        return fresh

    def propose(self, borrowed: Iterable[Config] = ()) -> Config | None:
        while self.hints:
            if self.claim(config := self.hints.pop(0)):
                return config
        for config in borrowed:
            if self.space.allows(config) and self.claim(config):
                return config
        search, indices = self._search
        while self._untold:
            config, us = self._untold.pop()
            if _frozen(config) in indices:
                search.tell(indices[_frozen(config)], us)
        while (index := search.ask()) is not None:
            if self.claim(self.configs[index]):
                return self.configs[index]
        self.exhausted = True
        return None

    def record(self, candidate: Candidate) -> None:
        self._untold.append((candidate.config, candidate.us if candidate.us < math.inf else None))
        if candidate.us < (self.best.us if self.best else math.inf):
            self.best = candidate


@dataclass
class Study:
    case: Case
    arms: list[Arm]
    workload: Shared[Workload] | None = None
    candidates: list[Candidate] = field(default_factory=list)  # one for each distinct plan
    by_plan: dict[str, Candidate | None] = field(default_factory=dict)  # None while it is being measured
    started: int = 0
    reused: int = 0  # trials that an earlier run had finished
    default_plan: str = ""  # what would run untuned
    default_us: float | None = None
    winner: Candidate | None = None
    lent: bool = True  # False if other problems may not borrow the winner

    @property
    def best_us(self) -> float:
        return min((arm.best.us for arm in self.arms if arm.best), default=math.inf)

    @property
    def open_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if not arm.exhausted and arm.started < arm.limit]

    def next_arm(self) -> Arm:
        """Each kernel gets a first try; after that, trials go mostly to those near the lead."""

        def claim(arm: Arm) -> float:
            closeness = self.best_us / arm.best.us if arm.best else 0.7
            return max(closeness**6, 0.02) / arm.started if arm.started else math.inf

        return max(self.open_arms, key=claim)

    def record(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        if candidate.plan:
            self.by_plan[candidate.plan.key] = candidate
            if candidate.plan.key == self.default_plan and candidate.trial.passed:
                self.default_us = candidate.us
        for arm in self.arms:
            if arm.kernel is candidate.kernel:
                arm.record(candidate)

    def overrule(self, candidate: Candidate, trial: Trial) -> None:
        """Replaces the outcome of a candidate that passed here and then failed elsewhere."""
        assert candidate.plan
        self.by_plan[candidate.plan.key] = overruled = replace(candidate, trial=trial)
        self.candidates = [overruled if own is candidate else own for own in self.candidates]

    def job(self, registry: Registry, kernel: Kernel, plan: Plan) -> Job:
        assert self.workload
        return Job(plan, self.workload, Tolerance.of(registry.op_of(self.case.problem), kernel))

    @property
    def passed(self) -> list[Candidate]:
        """Fastest first."""
        return sorted((own for own in self.candidates if own.trial.passed), key=lambda candidate: candidate.us)

    @property
    def rejected(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.trial.passed]
