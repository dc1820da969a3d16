"""A schedule bound to device memory."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError, UnusablePlan
from kreg.core.plan import Buffer, Plan
from kreg.core.problem import Shape
from kreg.core.schedule import Place, Port, Schedule, Stage
from kreg.runtime import weights
from kreg.runtime.executable import Executable
from kreg.runtime.sequence import LaunchSequence
from kreg.runtime.session import Session
from kreg.runtime.weights import DeviceWeights

_PATIENCE = 3600.0  # seconds for one launch in the caller's process, where only a remote device can enforce a limit

Step = tuple[Plan, Executable]  # the plan may have open sizes, and the executable has numbers for them


class StageRefused(KregError):
    """The driver would not build or launch a stage. Another configuration may do."""

    def __init__(self, stage: Stage, cause: UnusablePlan) -> None:
        super().__init__(f"{stage.name}: {stage.problem.op}.{stage.kernel} cannot run: {cause}")
        self.stage, self.cause = stage, cause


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
        self.borrowed = {place.arena for place in borrowed}
        self.arenas = [
            session.allocate_for(schedule.images[index])
            if index in schedule.images
            else self._allocate_arena(index, 0 if index in self.borrowed else size)
            for index, size in enumerate(schedule.arenas)
        ]
        self._divided, self._resident = schedule.divided_arenas, schedule.resident_constants
        self._regions: dict[Place, Any] = {}
        self._users: dict[Place, list[tuple[Executable, str]]] = defaultdict(list)
        self._keys: dict[str, Hashable] = {}
        self._weights: list[DeviceWeights] = []
        self._repacked: list[Executable] = []  # their weights are inputs
        self._saved = False
        for name, array in schedule.constants.items():
            schedule.constants[name], self._keys[name] = (array, name) if stepwise else weights.shared(array)
        for stage in () if stepwise else schedule.stages:
            try:
                self._prepare_and_pack(stage)
            except UnusablePlan as error:
                raise StageRefused(stage, error) from None

    def _allocate_arena(self, index: int, nbytes: int) -> Any:
        return self.session.allocate(nbytes)

    def _prepare_and_pack(self, stage: Stage) -> None:
        constants = {name: at for name, at in stage.buffers.items() if isinstance(at, str)}
        key = weights.packing_key(stage.plan, {name: self._keys[at] for name, at in constants.items()})
        packed = weights.find(self.session, key) if key else None
        executable = self.prepare(stage, packed.buffers if packed else None)
        if not packed:
            executable.pack()
        if key and not packed:
            own = {spec.name: executable.buffers[spec.name] for spec in stage.plan.buffers if spec.role == "packed"}
            sources = tuple(self.schedule.constants[at] for at in constants.values())
            packed = weights.keep(self.session, key, DeviceWeights(own, sources))
        self._weights += [packed] if packed else []
        read_once = {arg for launch in stage.plan.launches if launch.once for arg in launch.args}
        if any(name in read_once for name in stage.problem.inputs if name not in constants):
            self._repacked.append(executable)
        self.release_raw_weights(stage)

    def prepare(self, stage: Stage, packed: Mapping[str, Any] | None = None) -> Executable:
        """Builds the next stage and uploads its constants. With `packed` buffers, raw weights are not needed."""
        buffers, specs = dict(packed or {}), {spec.name: spec for spec in stage.plan.buffers}
        for name, at in stage.buffers.items():
            if isinstance(at, Place):
                buffers[name] = self.region(at)
            elif packed and at not in self._resident and not specs[name].layout:
                buffers[name] = self.session.allocate(0)
            else:
                buffers[name] = self._constant(at, specs[name])
        executable = Executable(self.session, stage.plan, buffers)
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

    def _constant(self, name: str, spec: Buffer) -> Any:
        array, key = self.schedule.constants[name], (self._keys[name], spec.image)
        if not (found := weights.find(self.session, key)):
            found = DeviceWeights({"": self.session.allocate_for(spec)}, (array,))
            self.session.upload(found.buffers[""], array)
        if name in self._resident:
            self._weights.append(weights.keep(self.session, key, found))
        return found.buffers[""]

    def region(self, place: Place) -> Any:
        if place not in self._regions:
            arena, divided = self.arenas[place.arena], place.arena in self._divided
            self._regions[place] = self.session.region(arena, place.offset, max(place.nbytes, 1)) if divided else arena
        return self._regions[place]

    def users(self, place: Place) -> list[tuple[Executable, str]]:
        """Where a place is bound, for a caller that puts its own buffer there."""
        return self._users[place]

    def write(self, inputs: Mapping[str, Array]) -> None:
        for name, port in self.schedule.inputs.items():
            if isinstance(port.location, Place):
                self._write(port, inputs[name])

    def _write(self, port: Port, array: Array) -> None:
        if isinstance(port.location, Place):
            with np.errstate(over="ignore"):
                array = array.astype(numpy_dtype(port.tensor.dtype), copy=False)
            self.session.upload(self.region(port.location), array)

    def enqueue(self) -> None:
        """Queues one run without waiting. It may overwrite the inputs, unless the schedule keeps its ports apart."""
        self._sequence()

    def enqueue_with_event(self) -> Any:
        """Also gives an event for the end of the run, if there is a launch to ask one of."""
        return self._sequence.with_event()

    @cached_property
    def _sequence(self) -> LaunchSequence:
        return LaunchSequence(self.session, self.executables)

    def launch_instead(self, steps: Sequence[Step]) -> None:
        """From now on a run queues these, which do the stages' work."""
        self._sequence = LaunchSequence(self.session, [executable for _, executable in steps])

    def spoil_activations(self) -> None:
        for index, arena in enumerate(self.arenas):
            if index not in self.borrowed:
                self.session.fill(arena, 0xFFFFFFFF, 0, arena.size // 4 * 4)
        self.session.finish()

    def try_out(self, inputs: Mapping[str, Array]) -> None:
        """A first run, stage by stage, so that a launch that the driver refuses is known by its stage."""
        self.write(inputs)
        for stage, executable in zip(self.schedule.stages, self.executables, strict=True):
            try:
                executable.run_within(_PATIENCE, pack=executable in self._repacked)
            except UnusablePlan as error:
                raise StageRefused(stage, error) from None
        self.save_binaries()

    def read(self) -> Arrays:
        return {name: self._read(port, port.tensor.shape) for name, port in self.schedule.outputs.items()}

    def _read(self, port: Port, shape: Shape) -> Array:
        if isinstance(port.location, Place):
            array = self.session.download(self.region(port.location), port.tensor.dtype, shape)
        else:
            array = self.schedule.constants[str(port.location)].copy()
        return array.astype(numpy_dtype(port.dtype), copy=False)

    def fetch(self, stage: Stage, name: str) -> Array:
        """One of a stage's outputs, as it is stored."""
        spec, place = next(spec for spec in stage.plan.buffers if spec.name == name), stage.buffers[name]
        assert isinstance(place, Place)
        return self.session.download(self.region(place), spec.dtype, (spec.size,), extent=spec.image)

    def save_binaries(self) -> None:
        """Call once a run has finished."""
        if not self._saved:
            self._saved = True
            for executable in self.executables:
                executable.save_binaries()

    def __call__(self, inputs: Mapping[str, Array]) -> Arrays:
        self.write(inputs)
        for executable in self._repacked:
            executable.pack()
        self.enqueue()
        outputs = self.read()
        self.save_binaries()
        return outputs
