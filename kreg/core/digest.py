"""Content keys that are stable between runs and machines."""

import hashlib

import msgspec

_ENCODER = msgspec.json.Encoder(order="deterministic")


def digest(*parts: object, length: int = 32) -> str:
    """Hashes plain data: dataclasses, containers, strings and numbers."""
    return hashlib.sha256(_ENCODER.encode(parts)).hexdigest()[:length]


def seed_of(*parts: object) -> int:
    return int(digest(*parts, length=15), 16)
