"""A problem together with data to run it on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from kreg.core.problem import Problem

Array = NDArray[Any]
Arrays = dict[str, Array]
Origin = Literal["captured", "derived", "edge", "table"]


@dataclass(frozen=True)
class Case:
    """Arrays are loaded on demand, so that memory follows the case being run and not the whole suite."""

    problem: Problem
    origin: Origin
    inputs: Callable[[], Arrays]
    captured_outputs: Callable[[], Arrays] | None = None  # what the framework itself computed
    fill: str = ""  # names the data where one problem has several sets
    count: int = 1  # how often the model or table has this problem
    source: str = ""  # the node or table row that it came from
    expected_outputs: Callable[[], Arrays] | None = None  # replaces the reference; the op's error model still applies
    seed: int = 0  # of generated data
    variant: str = ""  # tells apart the tests that run one kernel on the same data in several ways

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.problem.label, self.fill, self.variant)))
