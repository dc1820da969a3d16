"""Hands large arrays to child processes without copying them through a pipe each time."""

import contextlib
import mmap
import os
import pickle
import weakref
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_WORTH_SHARING = 1 << 17  # a socket takes about this much without blocking


class Shared(Generic[T]):
    """Wraps a value for pickling to a process on this machine, where `value` is read-only.

    The bytes live in anonymous memory that lasts as long as this object, so nothing is left to clean up.
    """

    def __init__(self, value: T) -> None:
        self.value = value
        self._address: tuple[str, bytes, list[tuple[int, int]]] | None = None
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        if hasattr(os, "memfd_create") and sum(buffer.raw().nbytes for buffer in buffers) > _WORTH_SHARING:
            with contextlib.suppress(OSError):
                self._publish(head, buffers)

    def _publish(self, head: bytes, buffers: list[pickle.PickleBuffer]) -> None:
        descriptor = os.memfd_create("kreg")
        weakref.finalize(self, os.close, descriptor)
        spans = []
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            for buffer in buffers:
                spans.append((file.tell(), file.write(buffer.raw())))
                file.write(bytes(-file.tell() % 64))
        address = (f"/proc/{os.getpid()}/fd/{descriptor}", head, spans)
        self.value, self._address = _attach(*address).value, address

    def __reduce__(self) -> tuple[Any, ...]:
        return (_attach, self._address) if self._address else (_holding, (self.value,))


def _holding(value: T) -> Shared[T]:
    shared: Shared[T] = Shared.__new__(Shared)
    shared.value, shared._address = value, None
    return shared


def _attach(path: str, head: bytes, spans: list[tuple[int, int]]) -> Shared[Any]:
    with Path(path).open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    return _holding(pickle.loads(head, buffers=[memory[start : start + size] for start, size in spans]))
