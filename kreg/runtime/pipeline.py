"""A schedule bound to device memory."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import BuildError
from kreg.core.schedule import Place, Schedule, Stage
from kreg.runtime.drivers import handles
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session

_WIDEST_VECTOR = 128  # bytes


def buffer_alignment(device: Device) -> int:
    """Where a sub-buffer may start, in bytes."""
    handle = handles().get(device)
    return max(handle.mem_base_addr_align // 8, _WIDEST_VECTOR) if handle else 4096


class Pipeline:
    """Builds every stage and packs its weights. One thread may use it at a time.

    With `stepwise`, the caller does that by calling `prepare` for each stage in order. The `borrowed` places,
    each a whole arena, get no memory: the caller binds buffers of its own there.
    """

    def __init__(
        self, session: Session, schedule: Schedule, stepwise: bool = False, borrowed: Collection[Place] = ()
    ) -> None:
        self.session, self.schedule = session, schedule
        self.executables: list[Executable] = []
        unused = {place.arena for place in borrowed}
        self._arenas = [session.allocate(0 if index in unused else size) for index, size in enumerate(schedule.arenas)]
        self._divided = schedule.divided_arenas
        self._regions: dict[Place, Any] = {}
        self._resident: dict[str, Any] = dict.fromkeys(schedule.resident_constants)
        self._users: dict[Place, list[tuple[Executable, str]]] = defaultdict(list)
        self._saved = False
        for stage in () if stepwise else schedule.stages:
            self.prepare(stage)
            self.executables[-1].pack()
            self.release_raw_weights(stage)

    def prepare(self, stage: Stage) -> Executable:
        """Builds the next stage and uploads its constants."""
        buffers = {
            name: self._constant(location) if isinstance(location, str) else self.region(location)
            for name, location in stage.buffers.items()
        }
        try:
            executable = Executable(self.session, stage.plan, buffers)
        except BuildError as error:
            raise BuildError(f"{stage.name}: {stage.problem.op}.{stage.kernel} does not build: {error}") from None
        for name, location in stage.buffers.items():
            if isinstance(location, Place):
                self._users[location].append((executable, name))
        self.executables.append(executable)
        return executable

    def release_raw_weights(self, stage: Stage) -> None:
        """Frees what the last prepared stage needed only for packing."""
        raw = [name for name, at in stage.buffers.items() if isinstance(at, str) and at not in self._resident]
        if raw:
            self.session.finish()
        for name in raw:
            del self.executables[-1].buffers[name]

    def _constant(self, name: str) -> Any:
        if (buffer := self._resident.get(name)) is None:
            array = self.schedule.constants[name]
            buffer = self.session.allocate(array.nbytes)
            self.session.upload(buffer, array)
            if name in self._resident:
                self._resident[name] = buffer
        return buffer

    def region(self, place: Place) -> Any:
        if place not in self._regions:
            arena, divided = self._arenas[place.arena], place.arena in self._divided
            self._regions[place] = arena.get_sub_region(place.offset, max(place.nbytes, 1)) if divided else arena
        return self._regions[place]

    def users(self, place: Place) -> list[tuple[Executable, str]]:
        """Where a place is bound, for a caller that puts its own buffer there."""
        return self._users[place]

    def write(self, inputs: Mapping[str, Array]) -> None:
        for name, port in self.schedule.inputs.items():
            if isinstance(port.location, Place):
                with np.errstate(over="ignore"):
                    array = inputs[name].astype(numpy_dtype(port.tensor.dtype), copy=False)
                self.session.upload(self.region(port.location), array)

    def enqueue(self) -> None:
        """Queues one run without waiting. It may overwrite the inputs, unless the schedule keeps its ports apart."""
        for executable in self.executables:
            executable.enqueue()

    def read(self) -> Arrays:
        outputs = {}
        for name, port in self.schedule.outputs.items():
            if isinstance(port.location, Place):
                array = self.session.download(self.region(port.location), port.tensor.dtype, port.tensor.shape)
            else:
                array = self.schedule.constants[str(port.location)].copy()
            outputs[name] = array.astype(numpy_dtype(port.dtype), copy=False)
        return outputs

    def save_binaries(self) -> None:
        """Call once a run has finished."""
        if not self._saved:
            self._saved = True
            for executable in self.executables:
                executable.save_binaries()

    def __call__(self, inputs: Mapping[str, Array]) -> Arrays:
        self.write(inputs)
        self.enqueue()
        outputs = self.read()
        self.save_binaries()
        return outputs
