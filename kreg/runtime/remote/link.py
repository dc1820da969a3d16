"""A conversation with one agent. Commands gather in a batch, which crosses when an answer is needed."""

import contextlib
import itertools
import os
import select
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kreg.core.errors import KregError
from kreg.core.process import Died, TimedOut, clock_handed_over, unnamed_file
from kreg.runtime.remote.protocol import ANSWER_HEADER, CONSTANTS, GREETING, PACKET_HEADER, encode

SILENCE_SECONDS = 30.0  # an agent at work gives a sign every second
_BATCH_BYTES = 1 << 23
_CHUNK = 1 << 20
_PRINTED_KEPT = 1 << 14
_SHUTTING_DOWN = ("SIGTERM", "SIGHUP", "SIGINT")

Explain = Callable[[int, str], Exception]  # from a failed command's status and text


class LinkLost(KregError):
    """The target cannot be reached, or has stopped answering. That says nothing about a kernel."""


class NoAgent(LinkLost):
    """The command ended without the agent's greeting, having printed `output`."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


@dataclass
class Reply:
    """One command's result, which is there once its batch has crossed."""

    command: str
    explain: Explain | None = None
    overrun: str = ""  # what to say if the command has a time limit of its own, and passes it
    data: bytes | None = None


class Handle:
    """Names an object in the agent, which lives as long as this does."""

    def __init__(self, link: "Link", size: int = 0, extent: tuple[int, ...] = ()) -> None:
        self.number, self.size, self.extent = link.free_number(), size, extent
        self.written = False
        self._dropped = link.dropped

    def __del__(self) -> None:
        self._dropped.append(self.number)


def _end(process: subprocess.Popen[bytes]) -> None:
    """The agent ends when its input does. That must reach it before the command that carries it is killed."""
    assert process.stdin and process.stdout
    process.stdin.close()
    process.stdout.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.kill()
    process.wait()


class Link:
    def __init__(self, command: Sequence[str], name: str) -> None:
        self.name = name
        self.dropped: deque[int] = deque()
        self._numbers, self._free = itertools.count(1), list[int]()
        self.lock = threading.RLock()
        self._batch, self._replies = bytearray(), list[Reply]()
        self._recording: bytearray | None = None
        self._senders: set[int] = set()  # the threads with commands in the batch
        self._unreported: dict[int, Exception] = {}  # by thread
        self._broken: KregError | None = None
        self._received, self._answers, self._printed = bytearray(), bytearray(), b""
        self._errors = unnamed_file()
        pipe = subprocess.PIPE
        process = self._process = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=self._errors)
        assert process.stdin and process.stdout
        self._to, self._from = process.stdin.fileno(), process.stdout.fileno()
        os.set_blocking(self._to, False)
        self._end = weakref.finalize(self, _end, process)
        with clock_handed_over():
            self._await_greeting()

    @property
    def alive(self) -> bool:
        return self._end.alive and self._process.poll() is None

    def close(self) -> None:
        self._end()

    def free_number(self) -> int:
        with self.lock:
            return self._free.pop() if self._free else next(self._numbers)

    def send(
        self, command: str, *numbers: int, data: bytes | memoryview = b"", explain: Explain | None = None
    ) -> Reply:
        return self.send_encoded(encode(command, *numbers, data=data), Reply(command, explain))

    def send_encoded(self, encoded: bytes, reply: Reply) -> Reply:
        with self.lock:
            if self._recording is not None:
                self._recording += encoded
                return reply
            while self.dropped:
                self._free.append(self.dropped.popleft())
                self._batch += encode("RELEASE", self._free[-1])
                self._replies.append(Reply("RELEASE"))
            self._batch += encoded
            self._replies.append(reply)
            self._senders.add(threading.get_ident())
            if len(self._batch) > _BATCH_BYTES:
                self.sync()
        return reply

    def result(self, reply: Reply) -> bytes:
        with self.lock:
            if reply.data is None or self._unreported:
                self.sync()
        if reply.data is None:
            raise RuntimeError(f"the agent did not carry out {reply.command}, since an earlier command failed")
        return reply.data

    def ask(self, command: str, *numbers: int, data: bytes | memoryview = b"", explain: Explain | None = None) -> bytes:
        return self.result(self.send(command, *numbers, data=data, explain=explain))

    def recorded(self, queue: Callable[[], object]) -> bytes:
        """The commands that `queue` sends, which are not carried out."""
        with self.lock:
            self._recording = recording = bytearray()
            try:
                queue()
            finally:
                self._recording = None
        return bytes(recording)

    def sync(self) -> None:
        """Sends the batch and waits for its answers. Its first failure is raised in every thread that sent some."""
        with self.lock:
            assert self._recording is None, "timed work cannot wait for the device"
            if self._broken:
                raise self._broken
            batch, replies, senders = self._batch, self._replies, self._senders
            self._batch, self._replies, self._senders = bytearray(), [], set()
            # Until the answers are in, an interruption would leave the two sides out of step.
            self._broken = LinkLost(f"the link to {self.name} was interrupted")
            try:
                failure = self._exchange(batch, replies)
            except KregError as error:
                self._broken = LinkLost(f"the agent at {self.name} has ended: {error}")
                self.close()
                raise
            self._broken = None
            self._unreported |= dict.fromkeys(senders, failure) if failure else {}
            if own := self._unreported.pop(threading.get_ident(), None):
                raise own

    def _exchange(self, batch: bytearray, replies: list[Reply]) -> Exception | None:
        failure: Exception | None = None
        with clock_handed_over() as (seconds, what):
            limit = encode("LIMIT", max(round(seconds * 1e6), 1) if seconds else 0)
            replies = [Reply("LIMIT"), *replies, Reply("SYNC")]
            unsent = memoryview(limit + batch + encode("SYNC"))
            while replies[-1].data is None:
                unsent = self._pump(unsent)
                if ended := self._sort_packets():
                    raise self._ending(ended, replies, f"{what} did not finish within {seconds or 0:g} s")
                for index, status, data in self._whole_answers():
                    if status:
                        failure = failure or _explained(replies[index], status, data.decode(errors="replace").strip())
                    else:
                        replies[index].data = data
        return failure

    def _pump(self, unsent: memoryview) -> memoryview:
        """Writes and reads whatever can be, so that neither side ever blocks the other."""
        poller = select.poll()
        poller.register(self._from, select.POLLIN)
        if unsent:
            poller.register(self._to, select.POLLOUT)
        ready = dict(poller.poll(SILENCE_SECONDS * 1000))
        if not ready:
            raise self._lost(f"it has been silent for {SILENCE_SECONDS:g} s")
        if self._from in ready:
            if not (data := os.read(self._from, _CHUNK)):
                raise self._lost("the connection closed")
            self._received += data
        if self._to in ready:
            try:
                return unsent[os.write(self._to, unsent[:_CHUNK]) :]
            except BrokenPipeError:
                return unsent[:0]  # what is still to be read may say why
        return unsent

    def _sort_packets(self) -> str:
        """Returns how the agent ended, if it did."""
        while len(self._received) >= PACKET_HEADER.size:
            kind, size = PACKET_HEADER.unpack_from(self._received)
            if not CONSTANTS["ANSWERS"] <= kind <= CONSTANTS["ENDED"] or size > _CHUNK:
                raise self._lost("something other than the agent wrote to the connection")
            if len(self._received) < (end := PACKET_HEADER.size + size):
                break
            data = self._received[PACKET_HEADER.size : end]
            del self._received[:end]
            if kind == CONSTANTS["ENDED"]:
                return data.decode()
            if kind == CONSTANTS["ANSWERS"]:
                self._answers += data
            elif kind == CONSTANTS["PRINTED"]:
                self._printed = (self._printed + data)[-_PRINTED_KEPT:]
        return ""

    def _whole_answers(self) -> Iterator[tuple[int, int, bytes]]:
        while len(self._answers) >= ANSWER_HEADER.size:
            index, status, size = ANSWER_HEADER.unpack_from(self._answers)
            if len(self._answers) < (end := ANSWER_HEADER.size + size):
                return
            data = bytes(memoryview(self._answers)[ANSWER_HEADER.size : end])
            del self._answers[:end]
            yield index, status, data

    def _ending(self, report: str, replies: list[Reply], overrun: str) -> KregError:
        cause, index, status = report.split()
        printed = self._printed.decode(errors="replace")
        if cause == "timeout":
            return TimedOut(replies[int(index)].overrun or overrun)
        if cause in _SHUTTING_DOWN:
            return self._lost(f"the agent was stopped by {cause}, as at a shutdown")
        if cause == "exit" and int(status) in (0, CONSTANTS["BAD_FRAME_STATUS"]):
            return self._lost(printed.strip().rpartition("\n")[2] or "the agent's input ended")
        return Died.of("" if cause == "exit" else cause.replace("_", " "), int(status), printed)

    def _await_greeting(self) -> None:
        """A login may print anything first."""
        line, began = f"\n{GREETING}\n".encode(), time.monotonic()
        try:
            while line not in self._received:
                self._pump(memoryview(b""))
                if time.monotonic() > began + 2 * SILENCE_SECONDS:
                    raise self._lost("the agent never started")
        except LinkLost:
            output = self._received.decode(errors="replace")
            cause = self._complaint() or output.strip()[-400:] or "it did not answer"
            raise NoAgent(f"{self.name} cannot be reached: {cause}", output) from None
        del self._received[: self._received.index(line) + len(line)]

    def _complaint(self) -> str:
        """The last that ssh or adb said."""
        self.close()
        lines = os.pread(self._errors.fileno(), _CHUNK, 0).decode(errors="replace").strip().splitlines()
        return " ".join(line.strip() for line in lines[-2:])

    def _lost(self, cause: str) -> LinkLost:
        complaint = self._complaint()
        return LinkLost(f"the link to {self.name} was lost: {cause}{f' ({complaint})' * bool(complaint)}")


def _explained(reply: Reply, status: int, text: str) -> Exception:
    cause = f"OpenCL error {status}" if status < 0 else text
    return reply.explain(status, cause) if reply.explain else RuntimeError(f"{reply.command} failed: {cause}")
