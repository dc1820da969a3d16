"""A child Python process that runs functions on request. Drivers and frameworks may crash or hang in it."""

import contextlib
import math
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


def unnamed_file() -> IO[bytes]:
    # Memory where the system offers it, so that a full disk does not stop a worker.
    return os.fdopen(os.memfd_create("kreg"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class _Clock:
    """What a child is doing, since when, and for how long it may. In shared memory, since messages cost far more."""

    _LAYOUT = struct.Struct("dd240s")
    in_child: "_Clock | None" = None

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, self._LAYOUT.size)
        self._memory = mmap.mmap(descriptor, self._LAYOUT.size)

    def start(self, seconds: float, what: str, spent: float = 0.0) -> None:
        self._memory[:] = self._LAYOUT.pack(time.monotonic() - spent, seconds, what.encode())

    def read(self) -> tuple[float, str, float]:
        """The seconds allowed, what for, and how many are spent."""
        # Reading twice rules out a state that was half written.
        while (state := self._memory[:]) != self._memory[:]:
            pass
        since, seconds, what = self._LAYOUT.unpack(state)
        return seconds, what.rstrip(bytes(1)).decode(errors="replace"), time.monotonic() - since


class Child:
    """Spawned, never forked: OpenCL runtimes do not survive a fork. One thread may call it at a time."""

    def __init__(self, env: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> None:
        self._connection, theirs = Pipe()
        self._log = unnamed_file()
        self._log_read = 0
        path = [entry for entry in sys.path if entry] + [str(Path(__file__).resolve().parents[2])]
        with theirs, unnamed_file() as clock:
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
            self._clock.start(math.inf if limit is None else limit, "the call")
            self._connection.send((function, args))
            while not self._connection.poll(_LOOK_SECONDS):
                seconds, what, spent = self._clock.read()
                if spent > seconds:
                    self.kill()
                    raise TimedOut(f"{what} did not finish within {seconds:g} s")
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
        outer = clock.read()[:2]
        clock.start(seconds, what)
    try:
        yield
    finally:
        if clock:
            clock.start(*outer)


@contextlib.contextmanager
def clock_handed_over() -> Iterator[tuple[float | None, str]]:
    """Stops a child's clock while another machine works. Gives the limit for it to keep, and what that is on."""
    clock = _Clock.in_child
    seconds, what, spent = clock.read() if clock else (math.inf, "", 0.0)
    if clock:
        clock.start(math.inf, what)
    try:
        yield seconds if seconds < math.inf else None, what
    finally:
        if clock:
            clock.start(seconds, what, spent)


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
