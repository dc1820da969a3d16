"""Errors that kreg shows to users as a message, without a traceback."""

from collections.abc import Iterable


class KregError(Exception):
    """Bad usage, input or set-up. The message names the cause and, where there is one, the remedy."""


class Unsupported(KregError):
    """A valid request that the registry has no entry or kernel for."""


class BuildError(KregError):
    """A kernel's source could not be generated or compiled."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns ` (did you mean "x"?)` when one of `known` is close to `name`, else nothing."""
    import difflib

    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name[:200].lower(), by_lower, n=1)
    return f' (did you mean "{by_lower[close[0]]}"?)' if close else ""
