"""Weights are held, uploaded and packed once, however many schedules read them."""

import mmap
import re
import weakref
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.digest import digest
from kreg.core.plan import Plan

_arrays: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_on_devices: "weakref.WeakValueDictionary[Hashable, DeviceWeights]" = weakref.WeakValueDictionary()
_WORD = re.compile(r"\w+")
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:.*\\\n)*.*$", re.MULTILINE)
_FUNCTION = re.compile(r"(\w+)\s*\([^(){};]*\)\s*\Z")


@dataclass(eq=False)
class DeviceWeights:
    """They stay on the device for as long as a pipeline holds this."""

    buffers: dict[str, Any]
    sources: tuple[Array, ...]  # kept, so that the identities in its key are not used again


def shared(array: Array) -> tuple[Array, Hashable]:
    """An equal array that is in use already, or else this one; and a key for it."""
    if _is_mapped(array):  # its address says which part of which file it is, so gigabytes need not be read
        place = (array.shape, array.strides, array.dtype, array.ctypes.data)
        known = _arrays.setdefault(place, array)
        return known, (id(known), place)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    content = (array.shape, array.dtype, zlib.crc32(data.data))
    known = _arrays.setdefault(content, array)
    if known is not array and not np.array_equal(np.ascontiguousarray(known).reshape(-1).view(np.uint8), data):
        known = array
    return known, (id(known), content)


def _is_mapped(array: Array) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap) and not array.flags.writeable


def find(session: object, key: Hashable) -> DeviceWeights | None:
    return _on_devices.get((session, key))


def keep(session: object, key: Hashable, weights: DeviceWeights) -> DeviceWeights:
    _on_devices[session, key] = weights
    return weights


def packing_key(plan: Plan, constants: Mapping[str, Hashable]) -> Hashable | None:
    """Equal for plans that pack the same constants alike, as one layer's do at other sizes. None if it is unclear."""
    packed = {buffer.name: buffer for buffer in plan.buffers if buffer.role == "packed"}
    once = [launch for launch in plan.launches if launch.once]
    names = {arg for launch in once for arg in launch.args if isinstance(arg, str)}
    if not (packed and names & constants.keys() and packed.keys() <= names <= packed.keys() | constants.keys()):
        return None
    programs = [plan.programs[launch.program] for launch in once]
    steps = [
        (_needed_source(program.source, launch.entry), program.options, launch.args, launch.items, launch.local)
        for launch, program in zip(once, programs, strict=True)
    ]
    return digest(steps, list(packed.values())), *(constants[name] for name in sorted(names - packed.keys()))


@lru_cache(maxsize=256)
def _needed_source(source: str, entry: str) -> str:
    """Without the functions and macros that the entry never names. Whatever is in doubt stays."""
    text = re.sub(r"//.*|/\*(?s:.*?)\*/", "", source)
    if "##" in text or any(macro[0].count("{") != macro[0].count("}") for macro in _DEFINE.finditer(text)):
        return source
    text = _up_to(entry, text)
    macros = [(match[1], match[0]) for match in _DEFINE.finditer(text)]
    rest, pieces, depth, start, opened = _DEFINE.sub("", text), list(macros), 0, 0, 0
    macro_names = {name for name, _ in macros}
    for brace in re.finditer(r"[{}]", rest):
        opened = brace.start() if not depth else opened
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            head = (
                max(rest.rfind(";", start, opened), *(line.end() for line in _lines(rest, start, opened)), start - 1)
                + 1
            )
            named = _FUNCTION.search(rest, head, opened)
            name = named[1] if named and named[1] not in macro_names and not named[1].startswith("__") else ""
            pieces += [("", rest[start:head]), (name, rest[head : brace.end()])]
            start = brace.end()
    pieces.append(("", rest[start:]))
    wanted, count = {"", entry}, 0
    while count < len(wanted):
        count = len(wanted)
        wanted.update(word for name, piece in pieces if name in wanted for word in _WORD.findall(piece))
    return source if depth else " ".join(word for name, piece in pieces if name in wanted for word in piece.split())


def _up_to(entry: str, text: str) -> str:
    """What follows the entry cannot affect it, unless something before it is declared and defined later."""
    depth, outside, start = 0, "", 0
    for brace in re.finditer(r"[{}]", text):
        outside += "" if depth else text[start : brace.start()]
        depth, start = depth + (1 if brace[0] == "{" else -1), brace.end()
        if not depth and (named := _FUNCTION.search(outside[-1000:])) and named[1] == entry:
            is_whole = not re.search(r"\)\s*;|\bextern\b", outside) and entry not in _WORD.findall(text, start)
            return text[:start] if is_whole else text
    return text


def _lines(text: str, start: int, end: int) -> list[re.Match[str]]:
    """The preprocessor's, in a range."""
    return list(re.compile(r"^[ \t]*#.*", re.MULTILINE).finditer(text, start, end))
