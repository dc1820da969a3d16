"""The outcome of running one plan on one case."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "fail", "crash", "timeout", "build-error", "skip"]


@dataclass(frozen=True)
class ErrorMap:
    """An output seen as a matrix, whose columns are its last axis, and cut into at most 32 x 32 blocks."""

    output: str
    shape: tuple[int, ...]
    cells: tuple[tuple[float, ...], ...]  # the share of each block's elements that are wrong


@dataclass(frozen=True)
class Trial:
    status: Status
    message: str = ""
    us: float | None = None  # median time of a call, when it was timed
    spread: float | None = None  # interquartile range of the samples over their median
    used: float | None = None  # the largest share of the error allowance that an element used
    compiled: int = 0  # programs built from source rather than loaded from the cache
    error_map: ErrorMap | None = None  # where a failing output is wrong
    warning: str = ""  # why a pass says less than it seems to

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def failed(self) -> bool:
        return self.status not in ("pass", "skip")
