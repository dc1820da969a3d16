"""Writes the exported folder."""

import glob
import re
import zlib
from pathlib import Path

import msgspec
from mako.template import Template

from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.files import write_atomically
from kreg.export.tables import ModelTables, string
from kreg.runtime.description import C_FOLDER

FORMAT = 1
MANIFEST = "export.json"
_LIBRARY = Path(__file__).parent / "library"
# The library's own headers and symbols, and the targets that CMake keeps for itself.
_TAKEN = ("kreg", "plan", "internal", "selftest", "tested", "m", "all", "clean", "help", "install", "test", "package")


class Manifest(msgspec.Struct):
    """Lists the files that an export wrote, which are the only ones that the next may replace."""

    format: int
    files: list[str] = []


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or name.lower() in _TAKEN:
        raise KregError(f'--name "{name}": give a C identifier, other than {", ".join(_TAKEN)}')


def render(tables: ModelTables, device: Device, name: str) -> dict[str, bytes]:
    """Every file, by its path in the folder."""
    subject, schedule = tables.subject, tables.subject.at_maxima
    captured = b"".join(array.tobytes() for test in subject.tests for array in test.arrays(schedule))
    files = {"data/weights.bin": bytes(tables.weights), "data/selftest.bin": captured}
    files |= {f"data/{path}": source.encode() for path, source in tables.sources.items()}
    names = {"name": name, "schedule": schedule, "tables": tables, "device": device, "string": string}
    names |= {"checksum": zlib.crc32(captured), "subject": subject}
    files |= {f"src/{path.name}": path.read_bytes() for path in sorted(C_FOLDER.glob("*.[ch]"))}
    for path in sorted(path for path in _LIBRARY.rglob("*") if path.is_file()):
        relative, text = path.relative_to(_LIBRARY).as_posix(), path.read_text(encoding="utf-8")
        if path.suffix == ".mako":
            relative = relative.removesuffix(".mako").replace("model.h", f"{name}.h")
            text = Template(text, strict_undefined=True).render(**names)
        files[relative] = text.encode()
    return files


def _earlier_files(folder: Path) -> set[str]:
    path = folder / MANIFEST
    if not path.exists():
        return set()
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except msgspec.MsgspecError:
        raise KregError(f"{path}: was not written by `kreg export`; choose another folder") from None
    if manifest.format > FORMAT:
        raise KregError(f"{path}: export format {manifest.format} is newer than this kreg reads; upgrade kreg")
    return {file for file in manifest.files if (folder / file).resolve().is_relative_to(folder.resolve())}


def write(folder: Path, files: dict[str, bytes]) -> None:
    """Replaces an earlier export, and leaves every other file alone."""
    if folder.exists() and not folder.is_dir():
        raise KregError(f"{folder}: is a file; -o names a folder")
    earlier = _earlier_files(folder)
    if theirs := [file for file in files if file not in earlier and (folder / file).exists()]:
        raise KregError(f"{folder / theirs[0]}: exists, and no export wrote it; move it, or choose another folder")

    def record(listed: set[str]) -> None:
        write_atomically(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(Manifest(FORMAT, sorted(listed)))))

    for file in (MANIFEST, *earlier):
        for part in (folder / file).parent.glob(f".{glob.escape(Path(file).name[:40])}.*.part"):
            part.unlink()  # left by an export that was killed
    record(earlier | files.keys())  # first, so that an interrupted export can be repeated
    for file, data in files.items():
        write_atomically(folder / file, data)
    for file in earlier - files.keys():
        (folder / file).unlink(missing_ok=True)
    record(set(files))
