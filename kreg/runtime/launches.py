"""Queues kernels without asking for events.

pyopencl makes an event for every launch, and on NVIDIA's driver each one holds the device up for 2 us.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kreg.runtime.drivers import cl

try:
    # Looked up through pyopencl's own module, to get the ICD loader that it was linked against.
    _ENQUEUE: Any = ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel
except (OSError, AttributeError):
    _ENQUEUE = None


def prepare_launch(queue: Any, kernel: Any, items: Sequence[int], local: Sequence[int] | None) -> Callable[[], object]:
    """A function that queues the kernel with the arguments that it has at that time."""
    with_event = partial(cl.enqueue_nd_range_kernel, queue, kernel, items, local)
    if _ENQUEUE is None:
        return with_event
    sizes = ctypes.c_size_t * len(items)
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    bare = partial(_ENQUEUE, *handles, len(items), None, sizes(*items), local and sizes(*local), 0, None, None)

    def launch() -> None:
        if bare():
            with_event()  # fails in the same way, with pyopencl's exception

    return launch
