"""Joins launches for a CPU. The joined kernel has a work-group for each core."""

import math
import re
from collections.abc import Sequence

from kreg.codegen.ctext import without_comments
from kreg.codegen.joining.functions import (
    LINE,
    BoundLaunch,
    Pointer,
    as_functions,
    declared_names,
    group_counts,
    joined_plan,
    open_sizes,
    position,
    prefixes_of,
    scalar_literal,
    sizes_of,
    speller,
)
from kreg.core.device import Device
from kreg.core.plan import Launch, Plan
from kreg.core.size import Size

_CHUNKS = 16  # of a launch, for each core: more even out the cores' speeds, and fewer cost less to hand out
_TEAMWORK = re.compile(r"\b(?:(?:__)?local\b|barrier)")


def can_join(source: str, launch: Launch) -> bool:
    """The work-items of a group will run one after another, so they must not rely on being vectorised together."""
    is_serial = math.prod(launch.local or ()) == 1 or "vec_type_hint" in source
    return is_serial and launch.entry in declared_names(source) and not _TEAMWORK.search(without_comments(source))


def _range_runner(name: str, function: str, launch: Launch) -> str:
    """A function that runs a range of the launch's work-groups."""
    sizes = list(open_sizes(launch))
    spell = speller(sizes)
    parameters = [f"__global void *a{at}" for at, arg in enumerate(launch.args) if isinstance(arg, str)]
    parameters += [f"int size{at}" for at in range(len(sizes))]
    args = [
        f"a{at}" if isinstance(arg, str) else spell(arg.value) if isinstance(arg.value, Size) else scalar_literal(arg)
        for at, arg in enumerate(launch.args)
    ]
    call = f"{function}({', '.join([position(launch, 'group', 'item', spell), *args])})"
    return f"""static __attribute__((noinline)) void {name}({", ".join(["uint first", "uint end", *parameters])}) {{
    #pragma unroll 1
    for (uint group = first; group < end; group++)
        #pragma unroll 1
        for (uint item = 0; item < {math.prod(launch.local or ())}; item++) {call};
}}"""


def join(launches: Sequence[BoundLaunch], device: Device) -> Plan:
    prefixes, cores = prefixes_of(launches), device.compute_units
    runners: dict[str, str] = {}  # from a definition with no name, which equal layers share, to the name
    cases, counts, spell = [], [], speller(list(sizes_of(launches)))
    for step, one in enumerate(launches):
        launch = one.launch
        nameless = _range_runner("@", prefixes[one.source] + launch.entry, launch)
        runner = runners.setdefault(nameless, f"run{len(runners)}")
        pointers = [f"{arg.buffer} + {arg.offset}" for arg in one.args if isinstance(arg, Pointer)]
        arguments = ["first", "end", *pointers, *map(spell, open_sizes(launch).values())]
        cases.append(f"case {step}: {runner}({', '.join(arguments)}); break;")
        counts.append(" * ".join(f"({groups})" for groups in group_counts(launch, spell)))
    functions = [as_functions(source, prefix) for source, prefix in prefixes.items()]
    fields = {
        "CORES": cores,
        "STEPS": len(launches),
        "CHUNKS": _CHUNKS,
        "GROUPS": ", ".join(counts),
        "CASES": "\n".join(cases),
        "PROGRAMS": "\n".join([*functions, *(nameless.replace("@", runner) for nameless, runner in runners.items())]),
    }
    return joined_plan("cpu.cl", fields, launches, (len(launches) * (cores + 1) + 1) * LINE, cores, 1)
