"""Joins launches into one kernel for a CPU, where a launch costs as much as a small layer.

Each launch's kernel becomes a function of the work-item's position. The joined kernel has a work-group for each core,
which goes through the launches in order; joined.cl says how they share the work. Open sizes are its last arguments.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from kreg.codegen.ctext import literal, without_comments
from kreg.core.device import Device
from kreg.core.dtypes import DTYPES
from kreg.core.plan import Buffer, Launch, Plan, Program, Scalar
from kreg.core.size import Size, sizes_in

COUNTERS = "counters"  # the joined plan's own buffer, which must hold zeros at first
_LINE = 32  # counters from one to the next, so that no two share a pair of cache lines
_CHUNKS = 16  # of a launch, for each core: more even out the cores' speeds, and fewer cost less to hand out
_TURNS = Path(__file__).with_name("joined.cl")

_ATTRIBUTE = r"(?:__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)\s*)"
_KERNEL = re.compile(rf"{_ATTRIBUTE}*\b__kernel\s+{_ATTRIBUTE}*void\s+(\w+)\s*\(")
_POSITION = r"get_(?:global_id|global_size|group_id|local_id|local_size|num_groups)\b"
# What a function cannot do in a kernel's place, and what would reach into the other programs or escape renaming.
_OBSTACLE = re.compile(
    rf"\b(?:(?:__)?local\b|barrier|work_group_|\w*sub_group|async_|image\dd|printf|kernel\b|(?!{_POSITION})get_\w+\s*\()"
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


def can_join(program: Program, launch: Launch) -> bool:
    """The work-items of a group will run one after another, so they must not rely on being vectorised together."""
    if program.options or program.rewrites or not launch.local or launch.as_images:
        return False
    is_serial = math.prod(launch.local) == 1 or "vec_type_hint" in program.source
    has_local_memory = any(isinstance(arg, Scalar) and arg.dtype == "local" for arg in launch.args)
    return is_serial and not has_local_memory and launch.entry in _declared_names(program.source)


@lru_cache(maxsize=256)
def _declared_names(source: str) -> frozenset[str]:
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


def _as_functions(source: str, prefix: str) -> str:
    names = _declared_names(source)
    head = r"static inline __attribute__((always_inline)) void \1(const position_t kreg_position, "
    text = _KERNEL.sub(head, without_comments(source))
    return re.sub(r'"[^"\n]*"|\w+', lambda word: prefix + word[0] if word[0] in names else word[0], text)


def _groups(launch: Launch, spell: Callable[[Any], str]) -> list[str]:
    """The work-groups along three axes, in C."""
    assert launch.local
    groups = [f"{spell(items)} / {size}" for items, size in zip(launch.items, launch.local, strict=True)]
    return [*groups, "1", "1"][:3]


def _range_runner(name: str, function: str, launch: Launch) -> str:
    """A function that runs a range of the launch's work-groups."""
    assert launch.local
    local, sizes = (*launch.local, 1, 1)[:3], list(open_sizes(launch))
    spell = _speller(sizes)
    parameters = [f"__global void *a{at}" for at, arg in enumerate(launch.args) if isinstance(arg, str)]
    parameters += [f"int size{at}" for at in range(len(sizes))]
    args = [
        f"a{at}" if isinstance(arg, str) else spell(arg.value) if isinstance(arg.value, Size) else _literal(arg)
        for at, arg in enumerate(launch.args)
    ]
    position = f"position_of(group, item, {', '.join(map(str, (*_groups(launch, spell), *local)))})"
    return f"""static __attribute__((noinline)) void {name}({", ".join(["uint first", "uint end", *parameters])}) {{
    #pragma unroll 1
    for (uint group = first; group < end; group++)
        #pragma unroll 1
        for (uint item = 0; item < {math.prod(local)}; item++) {function}({", ".join([position, *args])});
}}"""


def _speller(sizes: Sequence[str]) -> Callable[[Any], str]:
    return lambda extent: f"size{sizes.index(extent.text)}" if isinstance(extent, Size) else str(extent)


def _literal(scalar: Scalar) -> str:
    dtype = DTYPES[scalar.dtype]
    return f"({dtype.storage})({literal(float(scalar.value) if dtype.is_float else scalar.value)})"


def join(launches: Sequence[BoundLaunch], device: Device) -> Plan:
    """Its buffers are COUNTERS and those that the launches point into. Their sizes are the caller's affair."""
    prefixes = {source: f"p{index}_" for index, source in enumerate(dict.fromkeys(one.source for one in launches))}
    runners: dict[str, str] = {}  # from a definition with no name, which equal layers share, to the name
    sizes = {text: size for one in launches for text, size in open_sizes(one.launch).items()}
    cases, counts, spell = [], [], _speller(list(sizes))
    for step, one in enumerate(launches):
        launch = one.launch
        nameless = _range_runner("@", prefixes[one.source] + launch.entry, launch)
        runner = runners.setdefault(nameless, f"run{len(runners)}")
        pointers = [f"{arg.buffer} + {arg.offset}" for arg in one.args if isinstance(arg, Pointer)]
        arguments = ["first", "end", *pointers, *map(spell, open_sizes(launch).values())]
        cases.append(f"case {step}: {runner}({', '.join(arguments)}); break;")
        counts.append(" * ".join(f"({groups})" for groups in _groups(launch, spell)))
    names = list(dict.fromkeys(arg.buffer for one in launches for arg in one.args if isinstance(arg, Pointer)))
    cores = device.compute_units
    fields = {
        "CORES": cores,
        "STEPS": len(launches),
        "LINE": _LINE,
        "CHUNKS": _CHUNKS,
        "GROUPS": ", ".join(counts),
        "PARAMETERS": ", ".join(
            [*(f"__global char *{name}" for name in names), *(f"int {spell(size)}" for size in sizes.values())]
        ),
        "CASES": "\n".join(cases),
        "PROGRAMS": "\n".join(
            [
                *(_as_functions(source, prefix) for source, prefix in prefixes.items()),
                *(nameless.replace("@", runner) for nameless, runner in runners.items()),
            ]
        ),
    }
    source = re.sub(r"\$([A-Z]+)", lambda field: str(fields[field[1]]), _TURNS.read_text())
    counters = Buffer(COUNTERS, "packed", "uint32", (len(launches) * (cores + 1) + 1) * _LINE)
    buffers = (counters, *(Buffer(name, "scratch", "uint8", 0) for name in names))
    values: list[Any] = list(sizes.values())
    args: tuple[str | Scalar, ...] = (COUNTERS, *names, *(Scalar("int32", size) for size in values))
    return Plan((Program(source),), buffers, (Launch(0, "joined", args, (cores,), (1,)),))
