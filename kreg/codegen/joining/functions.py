"""Turns kernels into functions that one program can hold side by side."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kreg.codegen.ctext import literal, without_comments
from kreg.core.dtypes import DTYPES
from kreg.core.plan import Buffer, Launch, Plan, Program, Scalar
from kreg.core.size import Size, sizes_in

COUNTERS = "counters"  # the joined plan's own buffer, which must hold zeros at first
LINE = 32  # counters from one to the next, so that no two share a pair of cache lines

_ATTRIBUTE = r"(?:__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)\s*)"
KERNEL = re.compile(rf"{_ATTRIBUTE}*\b__kernel\s+{_ATTRIBUTE}*void\s+(\w+)\s*\(")
_POSITION = r"get_(?:global_id|global_size|group_id|local_id|local_size|num_groups)\b"
# What a function cannot do in a kernel's place, and what would reach into the other programs or escape renaming.
_OBSTACLE = re.compile(
    rf"\b(?:work_group_|\w*sub_group|async_|image\dd|printf|kernel\b|(?!{_POSITION})get_\w+\s*\()"
    r"|##|#\s*pragma(?!\s+(?:unroll|OPENCL\s+EXTENSION\s+\w+\s*:\s*enable))"
)


@dataclass(frozen=True)
class Pointer:
    """Into one of the joined plan's buffers."""

    buffer: str
    offset: int  # in bytes


@dataclass(frozen=True)
class BoundLaunch:
    source: str
    launch: Launch
    args: tuple[Pointer | Scalar, ...]


def open_sizes(launch: Launch) -> dict[str, Size]:
    """By their texts."""
    return {size.text: size for size in sizes_in([launch.items, launch.args])}


@lru_cache(maxsize=256)
def declared_names(source: str) -> frozenset[str]:
    """Its macros and what it declares outside functions. None at all if it cannot be joined."""
    text = without_comments(source)
    if _OBSTACLE.search(text):
        return frozenset()
    outside, depth, start = [], 0, 0
    code = re.sub(rf'(?m)^[ \t]*#(?:.*\\\n)*.*|{_ATTRIBUTE}|__asm\("[^"]*"\)', "", text)
    for bracket in re.finditer(r"[({\[]|[)}\]]", code):
        if bracket[0] in "({[":
            outside += [] if depth else [code[start : bracket.end()]]
            depth += 1
        elif not (depth := depth - 1):
            in_kernel = any("__kernel" in head for head in outside[-2:])  # before its parameters, then its body
            if not in_kernel and re.search(_POSITION, code[start : bracket.end()]):
                return frozenset()
            start = bracket.end()
    if depth:
        return frozenset()
    declarations = re.sub(r"=[^;]*", "", " ".join([*outside, code[start:]]))
    names = re.findall(r"\b([A-Za-z_]\w*)\s*[(\[{;]", declarations) + re.findall(r"#\s*define\s+(\w+)", text)
    return frozenset(names) - {"struct", "union", "enum"}


def prefixes_of(launches: Sequence[BoundLaunch]) -> dict[str, str]:
    """For each source, what keeps its names apart from the others'."""
    return {source: f"p{index}_" for index, source in enumerate(dict.fromkeys(one.source for one in launches))}


def as_functions(source: str, prefix: str, parameters: str = "") -> str:
    """`parameters` come between the position and the kernel's own."""
    names = declared_names(source)
    head = rf"static inline __attribute__((always_inline)) void \1(const position_t kreg_position, {parameters}"
    text = KERNEL.sub(head, without_comments(source))
    return re.sub(r'"[^"\n]*"|\w+', lambda word: prefix + word[0] if word[0] in names else word[0], text)


def group_counts(launch: Launch, spell: Callable[[Any], str]) -> list[str]:
    """The work-groups along three axes, in C."""
    assert launch.local
    groups = [f"{spell(items)} / {size}" for items, size in zip(launch.items, launch.local, strict=True)]
    return [*groups, "1", "1"][:3]


def position(launch: Launch, group: str, item: str, spell: Callable[[Any], str]) -> str:
    """C for the position of a work-item, from its flat index and its group's."""
    local = (*(launch.local or ()), 1, 1)[:3]
    return f"position_of({', '.join([group, item, *group_counts(launch, spell), *map(str, local)])})"


def sizes_of(launches: Sequence[BoundLaunch]) -> dict[str, Size]:
    return {text: size for one in launches for text, size in open_sizes(one.launch).items()}


def speller(sizes: Sequence[str]) -> Callable[[Any], str]:
    return lambda extent: f"size{sizes.index(extent.text)}" if isinstance(extent, Size) else str(extent)


def scalar_literal(scalar: Scalar) -> str:
    dtype = DTYPES[scalar.dtype]
    return f"({dtype.storage})({literal(float(scalar.value) if dtype.is_float else scalar.value)})"


def joined_plan(
    file: str, fields: Mapping[str, object], launches: Sequence[BoundLaunch], counters: int, groups: int, items: int
) -> Plan:
    """`fields` fill in the file's source. It is launched as so many `groups` of `items`."""
    names = list(dict.fromkeys(arg.buffer for one in launches for arg in one.args if isinstance(arg, Pointer)))
    sizes: list[Any] = list(sizes_of(launches).values())
    parameters = [*(f"__global char *{name}" for name in names), *(f"int size{at}" for at in range(len(sizes)))]
    fields = {**fields, "LINE": LINE, "PARAMETERS": ", ".join(parameters)}
    text = "\n".join(Path(__file__).with_name(name).read_text() for name in ("position.cl", file))
    source = re.sub(r"\$([A-Z_]+)", lambda field: str(fields[field[1]]), text)
    buffers = (Buffer(COUNTERS, "packed", "uint32", counters), *(Buffer(name, "scratch", "uint8", 0) for name in names))
    args: tuple[str | Scalar, ...] = (COUNTERS, *names, *(Scalar("int32", size) for size in sizes))
    return Plan((Program(source),), buffers, (Launch(0, "joined", args, (groups * items,), (items,)),))
