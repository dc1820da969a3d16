"""Queues a model's launches from a loop in C, since a launch from Python costs about half as much again."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from kreg.runtime.drivers import opencl
from kreg.runtime.executable import Executable
from kreg.runtime.launches import launch_with_event
from kreg.runtime.session import Session

_WORTH_COMPILING = 8  # launches
_LOOP = """
typedef __SIZE_TYPE__ size;
typedef struct { void *kernel; size rank, items[3], local[3]; } launch;
typedef int enqueuer(void *, void *, unsigned, const size *, const size *, const size *, unsigned, void *, void *);

/* Returns how many were queued. */
int queue_all(enqueuer *enqueue, void *queue, const launch *launches, int count) {
    int done = 0;
    for (const launch *l = launches; done < count; l++, done++)
        if (enqueue(queue, l->kernel, l->rank, 0, l->items, l->local[0] ? l->local : 0, 0, 0, 0)) break;
    return done;
}
"""
_Sizes = ctypes.c_size_t * 3


class _Launch(ctypes.Structure):
    _fields_ = (("kernel", ctypes.c_void_p), ("rank", ctypes.c_size_t), ("items", _Sizes), ("local", _Sizes))


@cache
def _compiled_loop() -> Any:
    """None on a machine without a C compiler."""
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "loop.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-nostdlib", "-x", "c", "-", "-o", library]
        try:
            subprocess.run(command, input=_LOOP, text=True, capture_output=True, check=True)
            return ctypes.CDLL(library).queue_all
        except (OSError, subprocess.CalledProcessError):
            return None


def in_sequence(session: Session, executables: Sequence[Executable]) -> Callable[[], None]:
    """A function that queues one call of each, with the arguments that they have at that time."""
    calls = [call for executable in executables for call in executable.calls]

    def from_python() -> None:
        for executable in executables:
            executable.enqueue()

    is_local = session.queue is not None and not any(executable.host for executable in executables)
    if not (is_local and len(calls) >= _WORTH_COMPILING and (loop := _compiled_loop())):
        return from_python
    rows = [_Launch(kernel.int_ptr, len(items), _Sizes(*items), _Sizes(*local or ())) for kernel, items, local in calls]
    arguments = opencl.clEnqueueNDRangeKernel, ctypes.c_void_p(session.queue.int_ptr), (_Launch * len(rows))(*rows)

    def from_c() -> None:
        for call in calls[loop(*arguments, len(calls)) :]:
            launch_with_event(session.queue, *call)  # fails in the same way, with an exception

    return from_c
