"""A child Python process that runs functions on request. Drivers and frameworks may crash or hang in it."""

import contextlib
import os
import pickle
import resource
import signal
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
_BOOT = "import sys; sys.path[:] = {path!r}; from kreg.core.process import serve; serve({descriptor})"
_parent: Connection | None = None  # set in the child


class Died(KregError):
    """The child ended without answering."""


class TimedOut(KregError):
    """The child overran a deadline and was killed."""


def _log_file() -> IO[bytes]:
    # Memory where the system offers it, so that a full disk does not stop a worker.
    return os.fdopen(os.memfd_create("log"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class Child:
    """Spawned, never forked: OpenCL runtimes do not survive a fork. One thread may call it at a time."""

    def __init__(self, env: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> None:
        self._connection, theirs = Pipe()
        self._log = _log_file()
        self._log_read = 0
        path = [entry for entry in sys.path if entry] + [str(Path(__file__).resolve().parents[2])]
        self._process = subprocess.Popen(
            [*wrapper, sys.executable, "-c", _BOOT.format(path=path, descriptor=theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs.fileno()],
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        theirs.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[..., T], *args: Any, limit: float | None = None) -> T:
        """Runs a module-level function in the child. `limit` bounds it wherever no `deadline` block does."""
        try:
            self._connection.send((function, args))
            seconds, what = limit, "the call"
            while self._connection.poll(seconds):
                kind, value = self._connection.recv()
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                seconds, what = value or (limit, "the call")
        except (EOFError, ConnectionError):
            raise Died(self._last_words()) from None
        self.kill()
        raise TimedOut(f"{what} did not finish within {seconds:g} s")

    def output(self) -> str:
        """What the child has printed since this was last asked."""
        data = os.pread(self._log.fileno(), 1 << 22, self._log_read)
        self._log_read = os.fstat(self._log.fileno()).st_size
        return data.decode(errors="replace")

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.kill()
        code = self._process.returncode
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        # LLVM asks for a bug report whatever crashed.
        lines = [line for line in self.output().strip().splitlines() if "submit a bug report" not in line]
        return "\n".join([f"the process {ending}", *lines[-4:]])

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
    if _parent:
        _parent.send(("deadline", (seconds, what)))
    try:
        yield
    finally:
        if _parent:
            _parent.send(("deadline", None))


def _exit_with_parent() -> None:
    # Standard input closes however the parent ends, even by SIGKILL and even while a kernel spins here.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def serve(descriptor: int) -> None:
    global _parent
    _parent = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected here, and a core dump takes seconds
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            request = _parent.recv_bytes()
        except (EOFError, ConnectionError):
            time.sleep(1)
            return
        try:
            function, args = pickle.loads(request)
            _parent.send(("result", function(*args)))
        except KregError as error:
            _parent.send(("error", error))
        except Exception:
            _parent.send(("error", RuntimeError(traceback.format_exc())))
