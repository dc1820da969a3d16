"""Whether cl_khr_command_buffer makes a chain of small launches cheaper than kreg's own loop does.

python benchmarks/command_buffers.py [--device NAME]
"""

import argparse
import ctypes
from typing import Any

from kreg.core.plan import Buffer, Launch, Plan, Program
from kreg.runtime.devices import pick_device
from kreg.runtime.drivers import opencl
from kreg.runtime.executable import Executable
from kreg.runtime.sequence import LaunchSequence
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch, interleave

_LAUNCHES, _ITEMS, _GROUP = 64, 1024, 256
_SOURCE = "__kernel void add(__global float *x) { x[get_global_id(0)] += 1; }"


def recorded(session: Session, kernel: Any) -> Stopwatch:
    handle, size = ctypes.c_void_p, ctypes.c_size_t * 1
    find = opencl.clGetExtensionFunctionAddressForPlatform
    find.restype = handle

    def function(name: str, result: Any = ctypes.c_int) -> Any:
        return ctypes.CFUNCTYPE(result)(find(handle(session.queue.device.platform.int_ptr), name.encode()))

    commands = handle(function("clCreateCommandBufferKHR", handle)(1, (handle * 1)(session.queue.int_ptr), None, None))
    record, last = function("clCommandNDRangeKernelKHR"), None
    for _ in range(_LAUNCHES):
        done, geometry = ctypes.pointer(ctypes.c_uint()), (1, None, size(_ITEMS), size(_GROUP))
        if status := record(commands, None, None, handle(kernel.int_ptr), *geometry, int(bool(last)), last, done, None):
            raise SystemExit(f"the driver will not record a launch: error {status}")
        last = done
    function("clFinalizeCommandBufferKHR")(commands)
    enqueue = function("clEnqueueCommandBufferKHR")

    def run() -> None:
        if status := enqueue(0, None, commands, 0, None, None):
            raise SystemExit(f"the driver will not run the command buffer: error {status}")
        session.finish()  # it cannot be queued again while it is pending

    return Stopwatch(run, session.finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="part of a platform or device name")
    session = Session.open(pick_device(parser.parse_args().device))
    if "cl_khr_command_buffer" not in session.queue.device.extensions.split():
        raise SystemExit(f"{session.device} has no command buffers")
    launch = Launch(0, "add", ("x",), (_ITEMS,), (_GROUP,))
    one = Executable(session, Plan((Program(_SOURCE),), (Buffer("x", "output", "float32", _ITEMS),), (launch,)))
    session.fill(one.buffers["x"], 0, 0, 4 * _ITEMS)
    sequence = LaunchSequence(session, [one] * _LAUNCHES)

    def looped() -> None:
        sequence()
        session.finish()

    loop, buffered = interleave([Stopwatch(looped, session.finish), recorded(session, one.calls[0][0])], 3.0)
    print(f"{session.device}: {loop.us / _LAUNCHES:.1f} us a launch; {buffered.us / _LAUNCHES:.1f} in a command buffer")


if __name__ == "__main__":
    main()
