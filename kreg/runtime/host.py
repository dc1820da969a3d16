"""Runs a plan's host function, usually jitted by Numba, on the plan's own device buffers."""

import contextlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from kreg.core.digest import digest
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import BuildError
from kreg.core.files import cache_dir, write_atomically
from kreg.core.plan import Plan
from kreg.core.problem import freeze
from kreg.core.process import deadline
from kreg.runtime.drivers import cl
from kreg.runtime.session import Session


@lru_cache(maxsize=32)
def _module(source: str) -> ModuleType:
    module = ModuleType(f"kreg_host_{digest(source, length=16)}")
    # The text that runs is the plan's. Numba wants a copy on disk, to quote in errors and for `cache=True`.
    copy = cache_dir("sources") / f"{module.__name__}.py"
    with contextlib.suppress(OSError):
        if not copy.is_file() or copy.read_bytes() != source.encode():
            write_atomically(copy, source.encode())
    module.__file__ = str(copy)
    sys.modules[module.__name__] = module
    exec(compile(source, module.__file__, "exec"), vars(module))
    return module


@contextlib.contextmanager
def _deadline_except_jitting(seconds: float) -> Iterator[None]:
    with contextlib.ExitStack() as listening, contextlib.ExitStack() as clock:
        clock.enter_context(deadline(seconds, "the host function"))
        if "numba" in sys.modules:
            from numba.core import event

            class Pause(event.Listener):
                depth = 0

                def on_start(self, _: object) -> None:
                    self.depth += 1
                    clock.close()

                def on_end(self, _: object) -> None:
                    self.depth -= 1
                    if not self.depth:
                        clock.enter_context(deadline(seconds, "the host function"))

            listening.enter_context(event.install_listener("numba:compiler_lock", Pause()))
        yield


class HostFunction:
    """Buffers are mapped for each call, which copies nothing on a CPU, so guard zones work as for any kernel."""

    def __init__(self, session: Session, plan: Plan, buffers: Mapping[str, Any]) -> None:
        assert plan.host
        self._call, self._queue, self._buffers = plan.host, session.queue, buffers
        self._specs = [spec for spec in plan.buffers if spec.name in self._call.shapes]
        self._values = freeze(self._call.values)
        try:
            self._function: Callable[..., Any] = getattr(_module(self._call.source), self._call.function)
        except Exception as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "numba"
            remedy = '; run `pip install ".[numba]"` in kreg\'s checkout' if missing else ""
            raise BuildError(self._describe(error) + remedy) from None

    def run_within(self, seconds: float) -> None:
        """Runs and waits. In a worker it gets `seconds`, not counting the jitting that a first call sets off."""
        with _deadline_except_jitting(seconds):
            self.run().wait()

    def run(self) -> Any:
        """Calls the function after all queued work, and returns the event after which its writes are visible."""
        arrays, mapped = {}, []
        for spec in self._specs:
            flags = cl.map_flags.READ | cl.map_flags.WRITE
            raw, _ = cl.enqueue_map_buffer(
                self._queue, self._buffers[spec.name], flags, 0, (max(spec.nbytes, 1),), np.uint8, is_blocking=False
            )
            mapped.append(raw)
            arrays[spec.name] = raw[: spec.nbytes].view(numpy_dtype(spec.dtype)).reshape(self._call.shapes[spec.name])
        self._queue.finish()
        try:
            self._function(**arrays, **self._values)
        except Exception as error:
            if type(error).__module__.startswith("numba."):
                raise BuildError(self._describe(error)) from None
            raise RuntimeError(" ".join(self._describe(error).split())) from None
        finally:
            events = [raw.base.release(self._queue) for raw in mapped]
        return events[-1]

    def _describe(self, error: Exception) -> str:
        copy = f"kreg_host_{digest(self._call.source, length=16)}.py"
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(copy)]
        place = f"{self._call.file}:{lines[-1]}" if lines else self._call.file
        text = re.sub(rf'[^\s"(]*{copy}', lambda _: self._call.file, str(error))
        return f"{place}: {type(error).__name__}: {text}"
