"""What a built kernel takes of its device, as far as the driver tells."""

import contextlib
import math
import re
import uuid
from dataclasses import dataclass, replace

from kreg.core.device import Device
from kreg.core.expr import round_up
from kreg.core.plan import Launch, Plan
from kreg.runtime.drivers import cl
from kreg.runtime.session import Session

_SPILL_MEM_SIZE_INTEL = 0x4109
# Work-items and KB of local memory in one of NVIDIA's multiprocessors, from each compute capability on.
_MULTIPROCESSORS = {120: (1536, 100), 90: (2048, 228), 86: (1536, 100), 80: (2048, 164), 75: (1024, 64), 0: (2048, 96)}


@dataclass(frozen=True)
class Resources:
    """For one launch. None is a figure that the source does not give."""

    entry: str
    source: str
    registers: int | None = None  # of 32 bits, for a work-item
    spilled_bytes: int | None = None  # for a work-item
    local_bytes: int | None = None  # for a work-group
    occupancy: float | None = None  # the share of a compute unit's work-items that can be resident
    sub_group_size: int | None = None
    private_bytes: int | None = None  # for a work-item, outside registers
    max_work_group: int | None = None


def driver_resources(plan: Plan, session: Session) -> list[Resources]:
    """One for each launch."""
    device = session.device.hardware
    if device.sm:
        # The driver logs only what it really compiles, so its own cache must miss.
        fresh = f"\n// {uuid.uuid4()}\n"
        verbose = (replace(p, source=p.source + fresh, options=(*p.options, "-cl-nv-verbose")) for p in plan.programs)
        plan = replace(plan, programs=tuple(verbose))
    built, found = session.build(plan), []
    for launch in plan.launches:
        handle = built[launch.program].handle
        kernel, handle_of_device = cl.Kernel(handle, launch.entry), session.queue.device
        local, largest = session.demands(kernel)
        private = kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, handle_of_device)
        known = Resources(launch.entry, "the driver", local_bytes=local, private_bytes=private, max_work_group=largest)
        if device.sm:
            log = handle.get_build_info(handle_of_device, cl.program_build_info.LOG)
            known = with_nvidia_log(known, log, launch, device)
        elif device.family == "intel":
            with contextlib.suppress(cl.Error):
                spilled = kernel.get_work_group_info(_SPILL_MEM_SIZE_INTEL, handle_of_device)
                known = replace(known, spilled_bytes=spilled)
        found.append(known)
    return found


def with_nvidia_log(known: Resources, log: str, launch: Launch, device: Device) -> Resources:
    pattern = (
        rf"properties for {launch.entry}\b.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    )
    if not (match := re.search(pattern, log, re.DOTALL)):
        return known
    stack, spilled, registers = map(int, match.groups())
    most, kilobytes = next(limits for sm, limits in _MULTIPROCESSORS.items() if device.sm >= sm)
    items = round_up(math.prod(launch.local or (256,)), 32)
    by_memory = kilobytes * 1024 // ((known.local_bytes or 0) + 1024)  # each group has a kilobyte set aside
    groups = min(65536 // (round_up(registers, 8) * items), by_memory, most // items, 32)
    # The driver's limit on a work-group is the same 256 for every kernel, and is not enforced.
    figures = (registers, spilled, known.local_bytes, groups * items / most, 32, stack)
    return Resources(known.entry, known.source, *figures)
