"""Queues a model's launches from a loop in C, since a launch from Python costs about half as much again."""

import ctypes
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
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


class LaunchSequence:
    """Calling it queues one call of each executable, with the arguments that they have at that time."""

    def __init__(self, session: Session, executables: Sequence[Executable]) -> None:
        self._queue, self._executables = session.queue, executables
        calls = [call for executable in executables for call in executable.calls]
        self._starts = [0, *accumulate(len(executable.calls) for executable in executables)]
        is_local = session.queue is not None and not any(executable.host for executable in executables)
        self._loop = is_local and len(calls) >= _WORTH_COMPILING and _compiled_loop()
        if self._loop:
            rows = [_Launch(k.int_ptr, len(items), _Sizes(*items), _Sizes(*local or ())) for k, items, local in calls]
            self._rows = (_Launch * len(rows))(*rows)
            self._arguments = opencl.clEnqueueNDRangeKernel, ctypes.c_void_p(session.queue.int_ptr), self._rows

    def resize(self, executable: int, call: int, items: tuple[int, ...]) -> None:
        self._executables[executable].resize(call, items)
        if self._loop:
            self._rows[self._starts[executable] + call].items[: len(items)] = items

    def __call__(self) -> None:
        self._queue_first(len(self._executables))

    def with_event(self) -> Any:
        """None if the last executable launches nothing."""
        count, event = len(self._executables), None
        if not count or self._executables[-1].host:
            return self._queue_first(count)
        self._queue_first(count - 1)
        for call in self._executables[-1].calls:
            event = launch_with_event(self._queue, *call)
        return event

    def _queue_first(self, count: int) -> None:
        if not self._loop:
            for executable in self._executables[:count]:
                executable.enqueue()
        elif (queued := self._loop(*self._arguments, self._starts[count])) < self._starts[count]:
            for call in [call for executable in self._executables[:count] for call in executable.calls][queued:]:
                launch_with_event(self._queue, *call)  # fails in the same way, with an exception
