"""Where a kernel's tables of numbers go."""

from typing import Any

from kreg.core.device import Device
from kreg.core.dtypes import DTYPES

_DTYPES = {dtype.storage: dtype for name, dtype in DTYPES.items() if name not in ("bool", "bfloat16")}


class Tables:
    """They go in constant memory while it has room, and then in buffers, which the kernel must take as arguments."""

    def __init__(self, plan: Any, device: Device) -> None:
        self._plan, self._room = plan, device.constant_memory
        self.buffers: list[Any] = []

    def buffer_for(self, ctype: str, name: str, length: int) -> Any:
        """None for a table that goes in constant memory."""
        dtype = _DTYPES[ctype]
        if length * dtype.itemsize <= self._room:
            self._room -= length * dtype.itemsize
            return None
        self.buffers.append(self._plan.packed(name, -(-length // 16) * 16, dtype.name))
        return self.buffers[-1]
