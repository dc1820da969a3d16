"""Follows rendered lines, and exceptions, back to the lines of templates."""

import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from kreg.codegen.loading import Origin
from kreg.core.errors import BuildError, KregError, suggestion
from kreg.core.size import FixedSizeNeeded

_MAX_NOTES = 5
# As compilers write a place ("input.cl:12:5"), and as Oclgrind does.
_PLACE = re.compile(r"(?P<file>[^\s:]*):(?P<line>\d+):\d+|[Ll]ine (?P<at>\d+)(?: \(column \d+\))? of (?P<of>[^\s:]+)")


class Tracer:
    """A Mako buffer that notes which template line began each line of its text."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._lines: list[str] = [""]  # a place for each line so far; "" while it is blank

    def write(self, text: str) -> None:
        self._pieces.append(text)
        frame = sys._getframe(1)
        while not (origin := Origin.of(frame)) and frame.f_back:
            frame = frame.f_back
        for offset, part in enumerate(text.split("\n")):
            if offset:
                self._lines.append("")
            if origin and part.strip() and not self._lines[-1]:
                line = origin.line(frame.f_lineno) + offset * (frame.f_lineno in origin.literal)
                self._lines[-1] = f"{origin.path}:{line}"

    def getvalue(self) -> str:
        return "".join(self._pieces)

    def places(self, source: str, header: int, helpers: int) -> dict[int, str]:
        """By line of `source`: this text, tidied, with `helpers` lines put in after `header`; blanks don't count."""
        written = [place for place in self._lines if place]
        inserted = ["code that kreg generated for an accessor or an `expr`"] * helpers
        numbers = (number for number, line in enumerate(source.split("\n"), 1) if line.strip())
        return dict(zip(numbers, [*written[:header], *inserted, *written[header:]], strict=False))


def annotate(message: str, path: Path, source: str, places: dict[int, str], expanded: str) -> str:
    """Adds the template line for each rendered line that a compiler or sanitizer names."""
    included = set(re.findall(r'^#line \d+ "(.*)"', expanded, re.MULTILINE)) - {path.name}
    lines, notes = source.split("\n"), {}
    for match in _PLACE.finditer(message):
        file, number = match["file"] or match["of"] or "", int(match["line"] or match["at"])
        if number in places and Path(file).name not in included and not file.endswith(".h"):
            notes[number] = f"rendered line {number} is {places[number]}: {lines[number - 1].strip()[:160]}"
    return "\n".join([message, *list(notes.values())[:_MAX_NOTES]])


def template_error(error: Exception, path: Path, names: Iterable[str]) -> KregError:
    """An exception from rendering, at the innermost template line that it passed through."""
    frames = [(origin, line) for frame, line in traceback.walk_tb(error.__traceback__) if (origin := Origin.of(frame))]
    cause = str(error) if isinstance(error, KregError) else f"{type(error).__name__}: {error}"
    if not frames:
        return BuildError(cause if isinstance(error, KregError) else f"{path}: {cause}")
    origin, line = frames[-1][0], frames[-1][0].line(frames[-1][1])
    if unknown := isinstance(error, NameError) and re.fullmatch(r"'(\w+)' is not defined", str(error)):
        # Mako looks up every name before the first line runs.
        name, known = unknown[1], sorted(names)
        line = _first_use(origin.text, name) or line
        cause = f'unknown name "{name}"' + (suggestion(name, known) or f"; the names here are {', '.join(known)}")
    kind = FixedSizeNeeded if isinstance(error, FixedSizeNeeded) else BuildError
    return kind(f"{origin.path}:{max(line, 1)}: {cause}")


def _first_use(text: str, name: str) -> int | None:
    for code in re.finditer(r"\$\{[^\n]*\}|\$\{.*?\}|<%\s.*?%>|<%.*?>|^[ \t]*%[^\n]*", text, re.MULTILINE | re.DOTALL):
        if use := re.search(rf"(?<![\w.]){name}\b", code[0]):
            return text.count("\n", 0, code.start() + use.start()) + 1
    return None
