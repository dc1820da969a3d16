"""Joins launches into one kernel, for devices where a launch costs as much as a small layer.

Each launch's kernel becomes a function of the work-item's position. The joined kernel goes through the launches in
order; cpu.cl and nvidia.cl say how its work-groups share the work. Open sizes are its last arguments.
"""

from collections.abc import Sequence

from kreg.codegen.joining import cpu, nvidia
from kreg.codegen.joining.functions import COUNTERS, BoundLaunch, Pointer, open_sizes
from kreg.core.device import Device
from kreg.core.plan import Launch, Plan, Program

__all__ = ["COUNTERS", "BoundLaunch", "Pointer", "can_join", "join", "open_sizes"]


def can_join(program: Program, launch: Launch, device: Device) -> bool:
    has_local_argument = any(not isinstance(arg, str) and arg.dtype == "local" for arg in launch.args)
    if program.options or program.rewrites or not launch.local or launch.as_images or has_local_argument:
        return False
    return nvidia.can_join(program.source, launch, device) if device.sm else cpu.can_join(program.source, launch)


def join(launches: Sequence[BoundLaunch], device: Device) -> Plan:
    """Its buffers are COUNTERS and those that the launches point into. Their sizes are the caller's affair."""
    return (nvidia if device.sm else cpu).join(launches, device)
