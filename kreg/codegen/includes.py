"""Pastes in included files, so that the compiler reads none and a change to any of them changes the plan."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kreg.core.digest import digest
from kreg.core.errors import BuildError
from kreg.core.files import TEMPLATES, read_text

MAX_DEPTH = 32
MAX_SOURCE = 16 << 20  # characters
# Comments and strings are matched too, so that a directive inside one is passed over.
_DIRECTIVE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|^[ \t]*#[ \t]*include\b[ \t]*(?P<name>"[^"\n]*"|<[^>\n]*>|\w+)',
    re.MULTILINE | re.DOTALL,
)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)


def split_options(options: Sequence[str], folder: Path, where: str) -> tuple[tuple[str, ...], list[Path]]:
    """The options for the compiler, and the folders in which to look for included files."""
    kept, folders = [], []
    try:
        words = iter([word for option in options for word in (shlex.split(option) if "-I" in option else [option])])
    except ValueError as error:
        raise BuildError(f"{where}.options: {error}") from None
    for word in words:
        if word.startswith("-I"):
            folders.append(folder / (word[2:] or next(words, "")))
        elif word.startswith(("-include", "-isystem", "-iquote", "-imacros")):
            raise BuildError(f"{where}.options: kreg would miss changes behind {word}; use #include and -I")
        else:
            kept.append(word)
    return tuple(kept), [*folders, folder, TEMPLATES]


def expand_includes(source: str, path: Path, folders: Sequence[Path], chain: tuple[Path, ...] = ()) -> str:
    """`#line` directives keep the compiler's messages pointing at each file's own lines."""
    size = len(source)

    def paste(match: re.Match[str]) -> str:
        nonlocal size
        if not match["name"] or match["name"].startswith("<opencl-c"):
            return match[0]
        name = match["name"][1:-1].replace("\\", "/") if match["name"][0] in '"<' else ""
        found = next((base / name for base in (path.parent, *folders) if os.path.isfile(base / name)), None)  # noqa: PTH113
        if found is None:
            # Harmless inside an #if that is off.
            cause = f"there is no file {name} to include" if name else "kreg needs #include to name its file"
            return f'#error "{cause}"'
        if found.resolve() in chain:
            return ""
        if len(chain) > MAX_DEPTH:
            raise BuildError(f"{path}: includes are limited to {MAX_DEPTH} levels")
        text = read_text(found)
        body = f'#line 1 "{found.name}"\n' + expand_includes(
            _ONCE.sub("", text), found, folders, (*chain, found.resolve())
        )
        if _ONCE.search(text):
            guard = f"ONCE_{digest(text, length=8)}"
            body = f"#ifndef {guard}\n#define {guard}\n{body}\n#endif"
        if (size := size + len(body)) > MAX_SOURCE:
            raise BuildError(f"{path}: a source with its includes is limited to {MAX_SOURCE >> 20} MB")
        line = source.count("\n", 0, match.start()) + 1
        return f'{body}\n#line {line} "{path.name}"\n'

    return _DIRECTIVE.sub(paste, source) if "include" in source else source
