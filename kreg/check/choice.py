"""What testing needs of whatever chooses configurations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from kreg.core.case import Case
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.trial import Trial
from kreg.registry import Kernel

Basis = Literal["tuned", "borrowed", "shipped", "first", "given"]
Option = tuple[Kernel, Config, Basis]


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    config: Config
    plan: Plan
    basis: Basis
    problem: Problem


class Chooser(Protocol):
    @property
    def for_testing(self) -> "Chooser": ...

    def choose(self, problem: Problem, kernel: Kernel | str = "*", config: Config | None = None) -> Choice: ...

    def options(self, problem: Problem, kernel: Kernel | str = "*") -> Iterator[Option]: ...

    def note(self, kernel: Kernel, config: Config, plan: Plan, case: Case, trial: Trial) -> None: ...
