"""tinygrad's OpenCL back end with its beam search on. Its kernels are replayed without its Python in the way.

A search takes minutes a shape, and is cached in CACHEDB. tinygrad_search.py runs many at once.
"""

import ctypes
import os
from collections.abc import Iterator
from typing import Any

os.environ.setdefault("DEV", "CL")
os.environ.setdefault("BEAM", "2")

import pyopencl as cl
from contest import Entrant
from tinygrad import Device, Tensor
from tinygrad.runtime.autogen.opencl import cl_device_id
from tinygrad.runtime.ops_cl import CLDevice, CLProgram

from kreg.core.case import Arrays
from kreg.runtime.launches import prepare_launch
from kreg.runtime.session import Session


def _address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    problem = scope["problem"]
    # Left alone, it takes the first platform.
    CLDevice.device_ids = (cl_device_id * 1)(ctypes.cast(session.queue.device.int_ptr, cl_device_id))
    first, second = inputs.values()
    if problem.op == "Conv2D":
        first, second = first.transpose(0, 3, 1, 2), second.transpose(3, 2, 0, 1)
    a, b = (Tensor(array.copy()).realize() for array in (first, second))
    launch, launches = CLProgram.__call__, []

    def record(program: Any, *buffers: Any, **sizes: Any) -> Any:
        if not sizes.get("wait"):  # the search's own runs wait
            launches.append((program, sizes["global_size"], sizes["local_size"]))
        return launch(program, *buffers, **sizes)

    CLProgram.__call__ = record
    window = {"stride": scope["stride"], "padding": scope["pads"][0]} if problem.op == "Conv2D" else {}
    y = (a.conv2d(b, **window) if window else a @ b).realize()
    CLProgram.__call__ = launch
    output = y.numpy().transpose(0, 2, 3, 1) if window else y.numpy()

    context = cl.Context.from_int_ptr(_address(Device["CL"].context))
    theirs = Session(cl.CommandQueue(context))
    calls = []
    for program, groups, local in launches:
        items = [count * size for count, size in zip(groups, local, strict=True)] if local else groups
        calls.append(prepare_launch(theirs.queue, cl.Kernel.from_int_ptr(_address(program.kernel)), items, local))

    def replay(keep: object = (a, b, y, launches)) -> None:
        for call in calls:
            call()

    yield Entrant("tinygrad", f"BEAM={os.environ['BEAM']}", output, theirs.stopwatch(replay))
