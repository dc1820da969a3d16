"""Queues kernels without asking for events.

pyopencl makes an event for every launch, and on NVIDIA's driver each one holds the device up for 2 us.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kreg.core.errors import DoesNotFit
from kreg.runtime.drivers import cl, opencl

# CL_OUT_OF_RESOURCES, CL_INVALID_WORK_GROUP_SIZE and CL_INVALID_WORK_ITEM_SIZE.
REFUSALS = (-5, -54, -55)


def refused_launch(entry: str, local: Sequence[int] | None, reported_limit: int, cause: object) -> DoesNotFit:
    """If the limit that the driver reports for the kernel does not explain its refusal, half the group is tried."""
    items = math.prod(local or ())
    limit = None if items == 1 else reported_limit if 0 < reported_limit < items else items // 2
    return DoesNotFit(f"the device refuses to launch {entry} in groups of {local}: {cause}", limit)


def work_group_limit(kernel: Any, device: Any) -> int:
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))


def launch_with_event(queue: Any, kernel: Any, items: Sequence[int], local: Sequence[int] | None) -> Any:
    try:
        return cl.enqueue_nd_range_kernel(queue, kernel, items, local)
    except cl.Error as error:
        if error.code in REFUSALS:
            raise refused_launch(kernel.function_name, local, work_group_limit(kernel, queue.device), error) from None
        raise


def prepare_launch(queue: Any, kernel: Any, items: Sequence[int], local: Sequence[int] | None) -> Callable[[], object]:
    """A function that queues the kernel with the arguments that it has at that time."""
    sizes = ctypes.c_size_t * len(items)
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    geometry = len(items), None, sizes(*items), local and sizes(*local)
    bare = partial(opencl.clEnqueueNDRangeKernel, *handles, *geometry, 0, None, None)

    def launch() -> None:
        if bare():
            launch_with_event(queue, kernel, items, local)  # fails in the same way, with an exception

    return launch
