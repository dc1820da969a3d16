"""A Session whose device is behind an agent."""

import json
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from cachetools import LRUCache

from kreg.core.case import Array
from kreg.core.device import Device
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import BuildError, KregError
from kreg.core.plan import CHANNEL_TYPES, Program, Scalar
from kreg.core.problem import Shape
from kreg.runtime import session as local
from kreg.runtime.description import device_from
from kreg.runtime.launches import REFUSALS, refused_launch
from kreg.runtime.remote.address import Address
from kreg.runtime.remote.install import connect
from kreg.runtime.remote.link import Handle, Link, Reply
from kreg.runtime.remote.protocol import CONSTANTS, digest_of, encode
from kreg.runtime.session import Built, Call, Session, as_bytes
from kreg.runtime.timing import Span, Stopwatch

_WORTH_KEEPING = 1 << 10  # bytes; a smaller tensor is sent each time
_WORTH_ASKING = 1 << 16  # sending less takes no longer than asking whether the target has it
_DEMANDS = _TIMES = struct.Struct("<QQ")
_WORTH_WARMING = 0.05  # seconds; a cold start hardly shows in a longer batch
_MOST_KEPT = 1 << 28  # bytes of tensors in the agent's memory


def devices_behind(link: Link) -> list[Device]:
    """In the agent's order."""
    listing = link.ask("DESCRIBE", explain=lambda _, cause: KregError(f"{link.name}: {cause}"))
    machine = json.loads(listing.decode(errors="replace"))
    return [replace(device_from(answers), address=link.name, cores=machine["cores"]) for answers in machine["devices"]]


class _Kernel(Handle):
    def __init__(self, link: Link, program: Handle, entry: str, arguments: Sequence[Any]) -> None:
        super().__init__(link)
        self._link, self.entry = link, entry

        def explain(status: int, text: str) -> Exception:
            if status == CONSTANTS["MISCOUNTED"]:
                return local.miscounted_arguments(entry, int(text), len(arguments))
            return local.missing_kernel(entry, text)

        link.send("KERNEL", self.number, program.number, len(arguments), data=entry.encode(), explain=explain)
        for index, argument in enumerate(arguments):
            self.set_arg(index, argument)
        self._demands = link.send("DEMANDS", self.number)

    def set_arg(self, index: int, argument: Handle | Scalar) -> None:
        memory, local_bytes, value = 0, 0, b""
        if isinstance(argument, Handle):
            memory = argument.number
        elif argument.dtype == "local":
            local_bytes = int(argument.value)
        else:
            value = np.dtype(argument.dtype).type(argument.value).tobytes()
        named, entry = argument if isinstance(argument, Scalar) else None, self.entry
        self._link.send(
            "ARGUMENT",
            *(self.number, index, memory, local_bytes),
            data=value,
            explain=lambda _, cause: local.refused_argument(entry, index, named, cause),
        )

    @property
    def demands(self) -> tuple[int, int]:
        return _DEMANDS.unpack(self._link.result(self._demands))

    def geometry(self, items: Sequence[int], group: Sequence[int] | None) -> tuple[int, ...]:
        return self.number, len(items), *(*items, 0, 0)[:3], *(*(group or ()), 0, 0, 0)[:3]

    def failed_launch(self, group: Sequence[int] | None, status: int, cause: str) -> Exception:
        if status in REFUSALS:
            return refused_launch(self.entry, group, _DEMANDS.unpack(self._demands.data or bytes(16))[1], cause)
        return RuntimeError(f"the kernel {self.entry} failed: {cause}")


class AgentSession(Session):
    """Commands wait in a batch, so a failure is raised by the next call that needs an answer from the device."""

    def __init__(self, device: Device) -> None:
        super().__init__(None, device)
        hardware = device.hardware
        self.link = link = connect(Address.parse(hardware.address))
        present = [(found.key, found.driver) for found in devices_behind(link)]
        if (hardware.key, hardware.driver) not in present:
            raise KregError(f"the device {hardware} is no longer at {link.name}")
        index = present.index((hardware.key, hardware.driver))
        link.send("OPEN", index, explain=lambda _, cause: KregError(f"{link.name}: {cause}"))
        link.sync()
        self.after_run: Callable[[], object] = lambda: None  # sends commands to cross together with each run
        room = min(_MOST_KEPT, hardware.global_memory // 8)
        self._tensors: LRUCache[bytes, Handle] = LRUCache(room, attrgetter("size"))

    @property
    def alive(self) -> bool:
        return self.link.alive

    def _obtain(self, key: str, program: Program) -> Built:
        def explain(status: int, log: str) -> Exception:
            return local.refused_rewrite(log) if status == CONSTANTS["REWRITE_FAILED"] else BuildError(log)

        texts = (key, " ".join(program.options), program.source, *(text for pair in program.rewrites for text in pair))
        if any("\0" in text for text in texts):
            raise BuildError("the source has a zero byte")
        handle, data = Handle(self.link), "".join(f"{text}\0" for text in texts).encode()
        [compiled] = self.link.ask("BUILD", handle.number, data=data, explain=explain)
        self.compiled += compiled
        return Built(key, handle, not compiled)

    def _store(self, built: Built) -> None:
        self.link.send("SAVE", built.handle.number, data=built.key.encode())
        self.link.sync()  # it may be the last thing that is asked of this agent

    def kernel(self, built: Built, entry: str, arguments: Sequence[Any]) -> _Kernel:
        return _Kernel(self.link, built.handle, entry, arguments)

    def set_values(self, arguments: Iterable[tuple[_Kernel, int]], scalar: Scalar) -> None:
        for kernel, index in arguments:
            kernel.set_arg(index, scalar)

    def demands(self, kernel: _Kernel) -> tuple[int, int]:
        return kernel.demands

    def launcher(self, kernel: _Kernel, items: Sequence[int], local: Sequence[int] | None) -> Callable[[], object]:
        reply = Reply("LAUNCH", partial(kernel.failed_launch, local))
        return partial(self.link.send_encoded, encode("LAUNCH", *kernel.geometry(items, local)), reply)

    def run(self, calls: Sequence[Call], seconds: float) -> None:
        replies = []
        for kernel, items, group in calls:
            overrun = f"the kernel {kernel.entry} did not finish within {seconds:g} s"
            replies.append(Reply("RUN", partial(kernel.failed_launch, group), overrun))
            limits = max(round(min(seconds, 1e9) * 1e6), 1), self.compiles_lazily
            self.link.send_encoded(encode("RUN", *kernel.geometry(items, group), *limits), replies[-1])
        self.after_run()
        self.link.sync()
        taken = (int.from_bytes(self.link.result(reply), "little") / 1e9 for reply in replies)
        Session.slowest_launch = max(taken, default=0.0)

    def _buffer(self, nbytes: int, fenced: bool = False) -> Handle:
        buffer = Handle(self.link, nbytes)
        self.link.send("BUFFER", buffer.number, nbytes, fenced)
        return buffer

    def _image(self, dtype: str, extent: tuple[int, ...], buffer: Handle | None = None) -> Handle:
        image = Handle(self.link, extent=extent)
        numbers = (image.number, CHANNEL_TYPES[dtype], *(*extent, 0)[:2], buffer.number if buffer else 0)
        self.link.send("IMAGE", *numbers, explain=lambda _, cause: local.refused_image(dtype, extent, cause))
        return image

    def region(self, buffer: Handle, offset: int, nbytes: int) -> Handle:
        region = Handle(self.link, max(nbytes, 1))
        self.link.send("REGION", region.number, buffer.number, offset, region.size)
        return region

    def upload(self, buffer: Handle, array: Array, offset: int = 0, extent: tuple[int, ...] = ()) -> None:
        # What replaces earlier contents is a stream of inputs, which is not worth a place on the target's disk.
        self.write(place_in(buffer, offset, extent), as_bytes(array), lasting=not buffer.written)
        buffer.written = True

    def write(self, place: tuple[int, ...], data: Array, lasting: bool, digest: bytes | None = None) -> None:
        """Sends the bytes only if the agent does not have them. `lasting` ones are also kept on the target's disk."""
        if data.size < _WORTH_KEEPING:
            self.link.send("WRITE", *place, 0, data=data.data)
            return
        digest = digest or digest_of(data)
        with self.link.lock:
            if not (tensor := self._tensors.get(digest)):
                tensor = Handle(self.link, data.size)
                ask = lasting and data.size >= _WORTH_ASKING
                if not (ask and self.link.ask("RECALL", tensor.number, data=digest)[0]):
                    self.link.send("KEEP", tensor.number, data=data.data)
                    if ask:
                        self.link.sync()  # other agents may be waiting for it
                if data.size <= self._tensors.maxsize:
                    self._tensors[digest] = tensor
            self.link.send("WRITE", *place, tensor.number)

    def download(
        self, buffer: Handle, dtype: str, shape: Shape, offset: int = 0, extent: tuple[int, ...] = ()
    ) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        if array.size:
            data = self.link.ask("READ", *place_in(buffer, offset, extent), array.nbytes)
            as_bytes(array)[:] = np.frombuffer(data, np.uint8)
        return array

    def copy(self, target: Handle, source: Handle, nbytes: int, target_offset: int = 0, source_offset: int = 0) -> None:
        if nbytes:
            self.link.send("COPY", target.number, target_offset, source.number, source_offset, nbytes)

    def fill(self, buffer: Handle, word: int, offset: int, nbytes: int) -> None:
        self.link.send("FILL", buffer.number, offset, nbytes, word)

    def flush(self) -> None:
        self.link.send("FLUSH")

    def finish(self) -> None:
        self.link.send("FINISH")
        self.link.sync()

    def _stopwatch(self, enqueue: Callable[[], object], hold: Callable[[float], object] | None = None) -> Stopwatch:
        return _AgentStopwatch(self.link, enqueue, hold)


class _AgentStopwatch(Stopwatch):
    """The agent holds the clock, so the link is no part of any time."""

    def __init__(self, link: Link, enqueue: Callable[[], object], hold: Callable[[float], object] | None) -> None:
        self._link, self._is_short = link, False
        super().__init__(enqueue, link.sync, hold)

    def _spans(self, batches: Sequence[int]) -> list[Span]:
        head, call = self._link.recorded(self._start_hold), self._link.recorded(self._enqueue)
        # Since the last round trip the device has idled, or served other agents. One more call warms it again.
        repeats = [1] * self._is_short + list(batches)
        times = self._link.ask("TIME", len(repeats), len(head), data=np.array(repeats, "<u8").tobytes() + head + call)
        spans = [Span(queueing / 1e9, total / 1e9) for queueing, total in _TIMES.iter_unpack(times)][self._is_short :]
        self._is_short = all(span.total < _WORTH_WARMING for span in spans)
        return spans


def place_in(memory: Handle, offset: int = 0, extent: tuple[int, ...] = ()) -> tuple[int, ...]:
    return memory.number, offset, *((extent or memory.extent) if memory.extent else (0, 0))
