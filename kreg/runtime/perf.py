"""The processor's event counters, through Linux's perf_event_open."""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Mapping

# The kernel's (type, config) for each event.
HARDWARE_EVENTS = {
    "cycles": (0, 0),
    "instructions": (0, 1),
    "cache references": (0, 2),
    "cache misses": (0, 3),
    "branch misses": (0, 5),
    "L1 data read misses": (3, 1 << 16),
}
_SYSCALL = {"x86_64": 298, "aarch64": 241, "armv7l": 364, "riscv64": 241}
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")  # the first version of perf_event_attr
_WITH_TIMES = 0b11  # how long the event was enabled, and how long it had a counter
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6


class EventCounters:
    """Counts in user mode, in this thread and those that it starts later. Open it before a driver starts its own."""

    def __init__(self, events: Mapping[str, tuple[int, int]] = HARDWARE_EVENTS) -> None:
        self.refusal = "this system has no perf_event_open"  # why the last missing event is missing
        self._files: dict[str, int] = {}
        if sys.platform != "linux" or platform.machine() not in _SYSCALL:
            return
        libc, flags = ctypes.CDLL(None, use_errno=True), _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        for name, (kind, config) in events.items():
            attributes = ctypes.create_string_buffer(
                _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, 0, 0, _WITH_TIMES, flags)
            )
            if (file := libc.syscall(_SYSCALL[platform.machine()], attributes, 0, -1, -1, ctypes.c_ulong(0))) >= 0:
                self._files[name] = file
            else:
                self.refusal = _explain(ctypes.get_errno())

    def read(self) -> dict[str, float]:
        """The counts so far. An event that had to share a counter is scaled up to the whole time."""
        readings = {name: struct.unpack("QQQ", os.read(file, 24)) for name, file in self._files.items()}
        return {name: count * enabled / running for name, (count, enabled, running) in readings.items() if running}


def _explain(number: int) -> str:
    if isinstance(OSError(number, ""), PermissionError):
        return "Linux does not allow them; see /proc/sys/kernel/perf_event_paranoid"
    return f"Linux offers none for this processor, as in most virtual machines ({os.strerror(number)})"
