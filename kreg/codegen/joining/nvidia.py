"""Joins small launches on NVIDIA's GPUs, whose driver takes longer to queue one than they take to run it."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from kreg.codegen.ctext import without_comments
from kreg.codegen.joining.functions import (
    KERNEL,
    LINE,
    BoundLaunch,
    Pointer,
    as_functions,
    declared_names,
    joined_plan,
    open_sizes,
    position,
    prefixes_of,
    scalar_literal,
)
from kreg.core.device import Device
from kreg.core.expr import cdiv, round_up
from kreg.core.plan import Launch, Plan

_THREADS, _WARP = 256, 32
_RESIDENT = 2  # work-groups on a multiprocessor, which leaves each thread 128 registers
_LOCAL_BYTES = 40 * 1024
_ALIGNMENT = 128

_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8}
_ARRAY = r"(\w+)((?:\[\d+\])+)"
_DECLARATION = re.compile(
    rf"__local (?P<type>u?(?P<scalar>{'|'.join(_BYTES)})(?P<lanes>2|4|8|16)?) (?P<arrays>{_ARRAY}(?:, {_ARRAY})*)"
    r"(?: __attribute__\(\(aligned\((?:16|32|64|128)\)\)\))?;"
)
# Local memory that cannot be moved, and PTX that knows its work-group.
_OBSTACLE = re.compile(r"\b(?:__)?local\b(?! \w+ \(?\*)|sizeof|\.shared|\bbar(?:rier)?\.|%\w*(?:tid|ctaid|warpid)")


@lru_cache(maxsize=256)
def _with_moved_arrays(source: str) -> tuple[str, dict[str, int]]:
    """Each kernel's local arrays become pointers into `kreg_local`. Also gives the bytes that each takes there."""
    text, needs = without_comments(source), dict[str, int]()
    kernels = list(KERNEL.finditer(text))

    def moved(declaration: re.Match[str]) -> str:
        entry = next((kernel[1] for kernel in reversed(kernels) if kernel.start() < declaration.start()), "")
        ctype, pointers = f"__local {declaration['type']}", []
        for name, extents in re.findall(_ARRAY, declaration["arrays"]):
            inner, start = extents.partition("]")[2], needs.get(entry, 0)
            pointers.append(f"{ctype} (*const {name}){inner} = ({ctype} (*){inner})(kreg_local + {start});")
            elements = math.prod(map(int, re.findall(r"\d+", extents))) * int(declaration["lanes"] or 1)
            needs[entry] = start + round_up(elements * _BYTES[declaration["scalar"]], _ALIGNMENT)
        return " ".join(pointers)

    return _DECLARATION.sub(moved, text), needs


def _teams(source: str, launch: Launch, device: Device) -> int:
    """How many of the launch's work-groups a ticket stands for."""
    assert launch.local
    fitting = _LOCAL_BYTES // _with_moved_arrays(source)[1].get(launch.entry, 1)
    return min(_THREADS // math.prod(launch.local), fitting, cdiv(_groups(launch), device.compute_units))


def _groups(launch: Launch) -> int:
    return math.prod(launch.items) // math.prod(launch.local or ())


def can_join(source: str, launch: Launch, device: Device) -> bool:
    text = _with_moved_arrays(source)[0]
    if open_sizes(launch) or _OBSTACLE.search(text) or launch.entry not in declared_names(text):
        return False
    # A launch of its own gets away with work-items that leave before a barrier. Here the others would wait for ever.
    if any(re.search(r"\breturn;.*\bbarrier\b", body, re.DOTALL) for body in KERNEL.split(text)):
        return False
    teams = _teams(source, launch, device)
    # A launch that would take several turns is faster with the whole device to itself.
    is_small = _groups(launch) <= teams * _RESIDENT * device.compute_units
    return is_small and math.prod(launch.local or ()) % _WARP == 0


def join(launches: Sequence[BoundLaunch], device: Device) -> Plan:
    prefixes, cases, tickets, widest, local_bytes = prefixes_of(launches), [], 0, 0, _ALIGNMENT
    for one in launches:
        launch, teams = one.launch, _teams(one.source, one.launch, device)
        size, own_bytes = math.prod(launch.local or ()), _with_moved_arrays(one.source)[1].get(launch.entry, 0)
        args = [
            f"(__global void *)({arg.buffer} + {arg.offset})" if isinstance(arg, Pointer) else scalar_literal(arg)
            for arg in one.args
        ]
        place = [position(launch, "group", f"thread % {size}", str), "team", f"shared + team * {own_bytes}"]
        count = cdiv(_groups(launch), teams)
        cases.append(f"""if (ticket < {tickets + count}) {{
    BEGIN_STEP({tickets});
    const uint team = thread / {size}, group = (ticket - {tickets}) * {teams} + team;
    if (team < {teams} && group < {_groups(launch)}) {prefixes[one.source]}{launch.entry}({", ".join(place + args)});
}}""")
        tickets, widest, local_bytes = tickets + count, max(widest, count), max(local_bytes, teams * own_bytes)
    groups, parameters = (
        min(_RESIDENT * device.compute_units, 2 * widest),
        "uint kreg_team, __local uchar *kreg_local, ",
    )
    functions = (as_functions(_with_moved_arrays(source)[0], prefix, parameters) for source, prefix in prefixes.items())
    fields = {
        "THREADS": _THREADS,
        "LOCAL_BYTES": local_bytes,
        "LAST_TICKET": tickets - 1,
        "LAST_DRAW": tickets + groups - 1,
        "CASES": " else ".join(cases),
        "PROGRAMS": "\n".join(functions),
    }
    plan = joined_plan("nvidia.cl", fields, launches, 2 * LINE, groups, _THREADS)
    return replace(plan, programs=(replace(plan.programs[0], options=("-cl-nv-maxrregcount=128",)),))
