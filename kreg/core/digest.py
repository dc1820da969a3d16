"""Content keys that are stable between runs and machines."""

import hashlib
from functools import cache
from pathlib import Path

import msgspec

_ENCODER = msgspec.json.Encoder(order="deterministic")


def digest(*parts: object, length: int = 32) -> str:
    """Hashes plain data: dataclasses, containers, strings and numbers."""
    return hashlib.sha256(_ENCODER.encode(parts)).hexdigest()[:length]


def seed_of(*parts: object) -> int:
    return int(digest(*parts, length=15), 16)


@cache
def python_in(folder: Path) -> str:
    """Changes when any of the folder's Python files does."""
    return digest([path.read_bytes() for path in sorted(folder.glob("*.py"))])
