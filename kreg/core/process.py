"""A child Python process that runs functions on request. Drivers and frameworks may crash or hang in it."""

import contextlib
import mmap
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, TypeVar

from kreg.core.errors import KregError

T = TypeVar("T")
_BOOT = "import sys; sys.path[:] = {path!r}; from kreg.core.process import serve; serve({pipe}, {clock})"
_LOOK_SECONDS = 0.05  # between a parent's looks at its child's clock


class Died(KregError):
    """The child ended without answering. `signal` is the name of the one that ended it, if any did."""

    def __init__(self, message: str, signal: str = "") -> None:
        super().__init__(message)
        self.signal = signal

    @staticmethod
    def of(signal: str, status: int, output: str) -> "Died":
        ending = f"was killed by {signal}" if signal else f"exited with status {status}"
        # LLVM asks for a bug report whatever crashed.
        lines = [line for line in output.strip().splitlines() if "submit a bug report" not in line]
        return Died("\n".join([f"the process {ending}", *lines[-4:]]), signal)

    @property
    def from_outside(self) -> bool:
        """Kernels die of other signals. These come from someone stopping processes, or from lack of memory."""
        return self.signal in ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")


class TimedOut(KregError):
    """The child overran a deadline and was killed."""


def _unnamed_file() -> IO[bytes]:
    # Memory where the system offers it, so that a full disk does not stop a worker.
    return os.fdopen(os.memfd_create("kreg"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class _Clock:
    """What a child is doing, since when, and for how long it may. In shared memory, since messages cost far more."""

    _LAYOUT = struct.Struct("dd240s")
    in_child: "_Clock | None" = None

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, self._LAYOUT.size)
        self._memory = mmap.mmap(descriptor, self._LAYOUT.size)

    def start(self, seconds: float = -1.0, what: str = "the call") -> None:
        """Without `seconds`, the call's own limit applies."""
        self._memory[:] = self._LAYOUT.pack(time.monotonic(), seconds, what.encode())

    def overrun(self, limit: float | None) -> str | None:
        state = self._memory[:]
        since, seconds, what = self._LAYOUT.unpack(state)
        allowed = limit if seconds < 0 else seconds
        # Reading twice rules out a state that was half written.
        if allowed is None or time.monotonic() < since + allowed or state != self._memory[:]:
            return None
        return f"{what.rstrip(bytes(1)).decode(errors='replace')} did not finish within {allowed:g} s"


class Child:
    """Spawned, never forked: OpenCL runtimes do not survive a fork. One thread may call it at a time."""

    def __init__(self, env: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> None:
        self._connection, theirs = Pipe()
        self._log = _unnamed_file()
        self._log_read = 0
        path = [entry for entry in sys.path if entry] + [str(Path(__file__).resolve().parents[2])]
        with theirs, _unnamed_file() as clock:
            self._clock = _Clock(clock.fileno())
            self._process = subprocess.Popen(
                [*wrapper, sys.executable, "-c", _BOOT.format(path=path, pipe=theirs.fileno(), clock=clock.fileno())],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno(), clock.fileno()],
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def begin(self, function: Callable[[], object]) -> None:
        """Runs a function in the child without waiting. Its outcome is dropped."""
        with contextlib.suppress(ConnectionError):
            self._connection.send((function, None))

    def call(self, function: Callable[..., T], *args: Any, limit: float | None = None) -> T:
        """Runs a module-level function in the child. `limit` bounds it wherever no `deadline` block does."""
        try:
            self._clock.start()
            self._connection.send((function, args))
            while not self._connection.poll(_LOOK_SECONDS):
                if overrun := self._clock.overrun(limit):
                    self.kill()
                    raise TimedOut(overrun)
            kind, value = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._death() from None
        if kind == "error":
            raise value
        result: T = value
        return result

    def output(self) -> str:
        """What the child has printed since this was last asked."""
        data = os.pread(self._log.fileno(), 1 << 22, self._log_read)
        self._log_read = os.fstat(self._log.fileno()).st_size
        return data.decode(errors="replace")

    def _death(self) -> Died:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.kill()
        code = self._process.returncode
        return Died.of(signal.Signals(-code).name if code < 0 else "", code, self.output())

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        self.kill()
        for handle in (self._process.stdin, self._connection, self._log):
            if handle:
                handle.close()


@contextlib.contextmanager
def deadline(seconds: float, what: str) -> Iterator[None]:
    """In a child, has the parent kill it if the block takes longer. Does nothing in other processes."""
    if clock := _Clock.in_child:
        clock.start(seconds, what)
    try:
        yield
    finally:
        if clock:
            clock.start()


def _exit_with_parent() -> None:
    # Standard input closes however the parent ends, even by SIGKILL and even while a kernel spins here.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def serve(pipe: int, clock: int) -> None:
    parent, _Clock.in_child = Connection(pipe), _Clock(clock)
    os.set_inheritable(pipe, False)
    os.close(clock)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected here, and a core dump takes seconds
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            request = parent.recv_bytes()
        except (EOFError, ConnectionError):
            time.sleep(1)
            return
        try:
            function, args = pickle.loads(request)
            if args is None:
                with contextlib.suppress(Exception):
                    function()
                continue
            parent.send(("result", function(*args)))
        except KregError as error:
            parent.send(("error", error))
        except Exception:
            parent.send(("error", RuntimeError(traceback.format_exc())))
