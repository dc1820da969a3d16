"""Errors that kreg shows to users as a message, without a traceback."""

from collections.abc import Iterable
from typing import Self


class KregError(Exception):
    """Bad usage, input or set-up. The message names the cause and, where there is one, the remedy."""

    def within(self, place: str) -> Self:
        """The same error, with its message prefixed."""
        self.args = (f"{place}: {self}",)
        return self


class EntryError(KregError):
    """A registry entry's own rule or function is broken. `where` names the entry, and perhaps one of its keys."""

    def __init__(self, message: str, where: str = "") -> None:
        super().__init__(message)
        self.where = where

    @staticmethod
    def at(where: str, cause: str) -> "EntryError":
        return EntryError(f"{where}: {cause}", where)

    def is_in(self, entry: str) -> bool:
        return f"{self.where}.".startswith(f"{entry}.")


class Unsupported(KregError):
    """A valid request that the registry has no entry or kernel for."""


class UnusablePlan(KregError):
    """A plan cannot run on this device. Another configuration or kernel may."""


class BuildError(UnusablePlan):
    """A kernel's source could not be generated or compiled."""


class RewriteRefused(BuildError):
    """The driver does not take a rewritten binary, which no driver promises to."""


class DoesNotFit(UnusablePlan):
    """A configuration asks for more than the device has. It is not wrong, only unusable here.

    `work_group_limit` is the most work-items that this kernel can have in a group, where that is the cause.
    """

    def __init__(self, message: str, work_group_limit: int | None = None) -> None:
        super().__init__(message)
        self.work_group_limit = work_group_limit


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns ` (did you mean "x"?)` when one of `known` is close to `name`, else nothing."""
    import difflib

    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name[:200].lower(), by_lower, n=1)
    return f' (did you mean "{by_lower[close[0]]}"?)' if close else ""
