"""Turn-taking on a device between a user's threads and processes on this machine."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kreg.core.device import Device
from kreg.core.digest import digest

# These give a worker its own card among identical ones.
_SELECTORS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


class Turns:
    """Many may share the device, or one may have it alone. The system frees the locks of a process that dies.

    Only those that give the same `among` wait for each other.
    """

    def __init__(self, device: Device, among: str = "") -> None:
        device = device.hardware
        # Agents take turns among themselves, so that nobody waits through another's round trips. They do not stop
        # each other's compilers, though, which a CPU device needs.
        self._left_to_agents = bool(device.address) and device.kind != "cpu"
        # Every CPU runtime runs on the same processor.
        hardware = "cpu" if device.kind == "cpu" else [device.key, *map(os.environ.get, _SELECTORS)]
        name = digest(device.address, hardware, among, length=12)
        self._stem = Path(tempfile.gettempdir()) / f"kreg-{os.getuid()}-{name}"

    def shared(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._left_to_agents else self._turn(fcntl.LOCK_SH)

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._left_to_agents else self._turn(fcntl.LOCK_EX)

    @contextlib.contextmanager
    def _turn(self, mode: int) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            # Whoever waits holds the gate, so a stream of sharers cannot starve one who needs to be alone.
            with self._locked(".gate", fcntl.LOCK_EX):
                held.enter_context(self._locked(".lock", mode))
            yield

    @contextlib.contextmanager
    def _locked(self, suffix: str, mode: int) -> Iterator[None]:
        descriptor = os.open(self._stem.with_suffix(suffix), os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, mode)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that is being spawned may hold a copy
            os.close(descriptor)
