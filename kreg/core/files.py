"""Where kreg keeps things, and careful reading and writing."""

import os
import tempfile
from pathlib import Path

import platformdirs

from kreg.core.errors import KregError

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries registry.toml and templates/ inside the package; a checkout has them beside it.
BUILTIN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent
TEMPLATES = BUILTIN / "templates"
_REAL_TEMPLATES = TEMPLATES.resolve()
DATA = _PACKAGE / "data"


def is_shipped(path: Path) -> bool:
    """Whether a resolved path is among kreg's own templates."""
    return path.is_relative_to(_REAL_TEMPLATES)


def cache_dir(name: str) -> Path:
    """A folder for things that can be rebuilt. It may not exist yet."""
    home = os.environ.get("KREG_HOME")
    return (Path(home).expanduser().absolute() if home else platformdirs.user_cache_path("kreg")) / name


def state_dir() -> Path:
    """The folder for results and winners. It may not exist yet."""
    home = os.environ.get("KREG_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("kreg")


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = Path(tempfile.mktemp(dir=path.parent, prefix=f".{path.name[:40]}.", suffix=".part"))
    try:
        with temporary.open("xb") as file:
            file.write(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """Reads a text file as editors and spreadsheets save it: any BOM, any line ending, UTF or Windows-1252."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise KregError(f"{path}: cannot be read: {error.strerror}") from None
    text = data.decode() if is_shipped(path) or path == BUILTIN / "registry.toml" else _as_saved(data)
    if "\0" in text:
        raise KregError(f"{path}: is not a text file; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _as_saved(data: bytes) -> str:
    from bs4 import UnicodeDammit  # slow to import, and kreg's own files are all UTF-8

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    return text if text and data.strip(b"\xff\xfe") else ""  # it takes a byte-order mark alone for text
