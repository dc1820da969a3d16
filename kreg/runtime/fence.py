"""Host memory for a CPU device, in which a stray access cannot go unnoticed."""

import contextlib
import ctypes
import mmap

import numpy as np

from kreg.core.case import Array

_FENCE_BYTES = 1 << 28


def fenced_memory(nbytes: int) -> Array | None:
    """Host memory between two wide ranges that cannot be touched, so that a far read or write always crashes."""
    with contextlib.suppress(OSError, AttributeError):
        region = mmap.mmap(-1, nbytes + 2 * _FENCE_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory = np.frombuffer(region, np.uint8)
        protect = ctypes.CDLL(None).mprotect
        protect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        starts = (memory.ctypes.data, memory.ctypes.data + _FENCE_BYTES + nbytes)
        if not any(protect(start, _FENCE_BYTES, 0) for start in starts):
            return memory[_FENCE_BYTES:-_FENCE_BYTES]
    return None
