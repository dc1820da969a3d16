"""Content keys that are stable between runs, machines and releases."""

import dataclasses
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from kreg.core.size import Size

_ENCODER = msgspec.json.Encoder(order="deterministic")
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_ALWAYS = object()
# The first release hashed these fields even at their defaults, and users' stores hold those keys. Never add to this.
_HASHED_AT_DEFAULT = {
    "Quant": ("axis",),
    "Tensor": ("dtype", "const", "quant"),
    "Step": ("operands", "attrs"),
    "Problem": ("epilogue", "tf32"),
    "Program": ("options", "rewrites"),
    "Launch": ("once",),
    "Plan": ("host",),
    "Device": ("sm", "extensions"),
}


def digest(*parts: object, length: int = 32) -> str:
    """Hashes plain data: dataclasses, containers, strings and numbers.

    A dataclass's field at its default is left out, so a class can gain one and keep its keys. The default must then
    mean what the class meant without the field, and never change.
    """
    return hashlib.sha256(_ENCODER.encode(_without_defaults(parts))).hexdigest()[:length]


def _without_defaults(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [item if type(item) in _ATOMS else _without_defaults(item) for item in value]
    if isinstance(value, dict):
        return {key: item if type(item) in _ATOMS else _without_defaults(item) for key, item in value.items()}
    if isinstance(value, Size):
        return f"{value.owner.serial}:{value}"  # never stored
    if not hasattr(value, "__dataclass_fields__"):
        return value
    struct, defaults = _struct_for(value.__class__)
    items = []
    for name, default in defaults:
        item = getattr(value, name)
        if default is not _ALWAYS and not isinstance(item, Size) and item == default:
            item = msgspec.UNSET
        items.append(item if type(item) in _ATOMS else _without_defaults(item))
    return struct(*items)


@cache
def _struct_for(cls: Any) -> tuple[type, list[tuple[str, object]]]:
    """A struct, which unlike a dict is encoded in the order of its fields, and the value that leaves each field out."""

    def omitted_at(field: dataclasses.Field[Any]) -> object:
        if field.name in _HASHED_AT_DEFAULT.get(cls.__name__, ()):
            return _ALWAYS
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        return _ALWAYS if field.default is dataclasses.MISSING else field.default

    defaults = [(field.name, omitted_at(field)) for field in dataclasses.fields(cls)]
    return msgspec.defstruct(cls.__name__, [name for name, _ in defaults]), defaults


def seed_of(*parts: object) -> int:
    return int(digest(*parts, length=15), 16)


@cache
def python_in(folder: Path) -> str:
    """Changes when any of the folder's Python files does."""
    return digest([path.read_bytes() for path in sorted(folder.glob("*.py"))])
