"""Adds entries to the end of a registry file. What is there stays as it is, byte for byte."""

import codecs
import contextlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kreg.core.errors import KregError
from kreg.registry import load_registry
from kreg.registry.schema import SCHEMA

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def toml_table(header: str, keys: Mapping[str, Any]) -> str:
    return "\n".join([f"[{header}]", *(f"{key} = {_value(value)}" for key, value in keys.items())]) + "\n"


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_value(item)}" for key, item in value.items()) + " }" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def append(registry: Path, text: str, files: Mapping[Path, str]) -> None:
    """Writes the new files and the entries, or, if the registry would not load afterwards, nothing."""
    old = registry.read_bytes() if registry.exists() else b""
    encoding = _ENCODINGS.get(old[:2], "utf-8")
    existing = old.decode(encoding, errors="replace")
    lead = ("\n" if existing.endswith("\n") else "\n\n") if old else f"schema = {SCHEMA}\n\n"
    added = (lead + text).replace("\n", "\r\n" if "\r\n" in existing else "\n").encode(encoding)
    with contextlib.ExitStack() as undo:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x") as file:
                undo.callback(path.unlink)
                file.write(content)
        with tempfile.NamedTemporaryFile(dir=registry.resolve().parent, prefix=".", suffix=".new") as trial:
            trial.write(old + added)
            trial.flush()
            try:
                load_registry([trial.name])
            except KregError as error:
                cause = str(error).replace(trial.name, str(registry))
                raise KregError(f"{cause}\nThat is with these lines added, so nothing was changed:\n{text}") from None
        with registry.open("ab", buffering=0) as output:
            undo.callback(_truncate, registry, len(old))
            if output.write(added) != len(added):
                raise KregError(f"{registry}: the disk is full")
        undo.pop_all()


def _truncate(path: Path, size: int) -> None:
    with path.open("r+b") as file:
        file.truncate(size)
