"""The outcome of running one plan on one case."""

from dataclasses import dataclass
from typing import Literal

from kreg.core.errors import BuildError, DoesNotFit, RewriteRefused, UnusablePlan

Status = Literal["pass", "fail", "crash", "timeout", "build-error", "skip"]
# What callers need to tell apart within a status. "killed" is a worker that something other than its kernel ended.
Cause = Literal["", "does-not-fit", "rewrite-refused", "killed", "not-run"]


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
    cause: Cause = ""
    work_group_limit: int | None = None  # the kernel's own, where it did not fit that

    @staticmethod
    def of(error: UnusablePlan) -> "Trial":
        if isinstance(error, DoesNotFit):
            return Trial("skip", str(error), cause="does-not-fit", work_group_limit=error.work_group_limit)
        cause: Cause = "rewrite-refused" if isinstance(error, RewriteRefused) else ""
        return Trial("build-error", f"build error: {error}", cause=cause)

    @property
    def refusal(self) -> UnusablePlan | None:
        """The reverse of `of`: why the plan never ran, if another might."""
        if self.cause == "does-not-fit":
            return DoesNotFit(self.message, self.work_group_limit)
        kind = RewriteRefused if self.cause == "rewrite-refused" else BuildError
        return kind(self.message.removeprefix("build error: ")) if self.status == "build-error" else None

    @property
    def circumstantial(self) -> bool:
        """Whether the outcome may be the time limit's or the machine's doing, so that another try could differ."""
        return self.status == "timeout" or self.cause == "killed"

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def failed(self) -> bool:
        return self.status not in ("pass", "skip")
