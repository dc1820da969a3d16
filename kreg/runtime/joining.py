"""A pipeline for this machine's own cores, where a launch or a transfer costs as much as a small layer."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from kreg.codegen.joining import COUNTERS, BoundLaunch, Pointer, can_join, join
from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import UnusablePlan
from kreg.core.plan import Scalar
from kreg.core.schedule import Place, Port, Schedule, Stage
from kreg.runtime.drivers import cl
from kreg.runtime.executable import Executable
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.sequence import LaunchSequence
from kreg.runtime.session import Session

_RUNS_BEFORE_JOINING = 2  # the build is nearly as long as the first, which a model that is run once would not repay
_FEWEST_LAUNCHES = 4  # that are worth a build
_MOST_LAUNCHES = 256  # bounds the size of one program
_PAGE = 4096
# They compute in the host's memory where it lies, and their work-groups are threads that may wait for each other.
_PLATFORMS = ("Intel(R) OpenCL", "Portable Computing Language")
_log = logging.getLogger(__name__)

_Bound = tuple[Stage, Executable]


def is_worth_joining(device: Device, schedule: Schedule) -> bool:
    suits = device.kind == "cpu" and device.platform in _PLATFORMS and not (device.address or device.stand_in)
    return suits and schedule.launches >= _FEWEST_LAUNCHES and not schedule.images and os.getenv("KREG_JOIN") != "0"


class JoinedPipeline(Pipeline):
    """Once it has been run a few times, it runs many stages in each launch, and NumPy does its transfers.

    That is given up unless it gives the same bits as the stages do apart.
    """

    def __init__(self, session: Session, schedule: Schedule) -> None:
        self._memory: dict[int, Array] = {}
        super().__init__(session, schedule)
        self._runs, self.is_joined = 0, False
        self._inputs = [(name, self._view(port)) for name, port in schedule.inputs.items() if port.location]
        self._outputs = [(name, self._view(port), numpy_dtype(port.dtype)) for name, port in schedule.outputs.items()]
        self._narrows = any(port.dtype != port.tensor.dtype for port in schedule.inputs.values())

    def _allocate_arena(self, index: int, nbytes: int) -> Any:
        memory = np.empty(nbytes + 2 * _PAGE, np.uint8)
        self._memory[index] = memory = memory[-memory.ctypes.data % _PAGE :][: max(nbytes, 4)]
        return cl.Buffer(self.session.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def _view(self, port: Port) -> Array:
        if not isinstance(at := port.location, Place):
            return self.schedule.constants[str(at)]
        return np.ndarray(port.tensor.shape, numpy_dtype(port.tensor.dtype), self._memory[at.arena], at.offset)

    def __call__(self, inputs: Mapping[str, Array]) -> Arrays:
        if self.is_joined:
            return self._run_joined(inputs)
        outputs = super().__call__(inputs)
        self._runs += 1
        if self._runs == _RUNS_BEFORE_JOINING and (cause := self._join(inputs, outputs)):
            _log.info("the model's launches are not joined: %s", cause)
        return outputs

    def _join(self, inputs: Mapping[str, Array], expected: Arrays) -> str:
        """Gives the cause if it cannot."""
        apart, stages = self._sequence, list(zip(self.schedule.stages, self.executables, strict=True))
        try:
            executables = _joined(self.session, stages, self._arenas)
            for memory in self._memory.values():
                memory.fill(0xFF)  # or the last run's results could pass for this one's
            self._sequence = LaunchSequence(self.session, executables)
            outputs = self._run_joined(inputs)
            self.is_joined = all(outputs[name].tobytes() == array.tobytes() for name, array in expected.items())
        except UnusablePlan as error:
            return str(error)
        finally:
            self._sequence = self._sequence if self.is_joined else apart
        for executable in executables:
            executable.save_binaries()
        return "" if self.is_joined else "they would give other results"

    def _run_joined(self, inputs: Mapping[str, Array]) -> Arrays:
        if self._narrows:
            self.write(inputs)
        else:
            for name, view in self._inputs:
                view[...] = inputs[name]
        try:
            for executable in self._repacked:
                executable.pack()
            self._sequence()
        finally:
            self.session.finish()  # before the memory can be freed
        return {name: view.astype(dtype) for name, view, dtype in self._outputs}


def _joined(session: Session, stages: Sequence[_Bound], arenas: Sequence[Any]) -> list[Executable]:
    """Raises UnusablePlan if the driver refuses one."""
    executables = []
    for joinable, run in groupby(stages, lambda bound: _is_joinable(bound[0])):
        for part in _parts(list(run), session.device.max_argument_bytes * 8 // session.device.address_bits - 1):
            if joinable and sum(stage.launches for stage, _ in part) >= _FEWEST_LAUNCHES:
                executables.append(_as_one(session, part, arenas))
            else:
                executables += [executable for _, executable in part]
    return executables


def _is_joinable(stage: Stage) -> bool:
    plan = stage.plan
    return not plan.host and all(one.once or can_join(plan.programs[one.program], one) for one in plan.launches)


def _parts(stages: list[_Bound], most_buffers: int) -> Iterator[list[_Bound]]:
    """Splits a run where a kernel could take no more."""
    start, launches, buffers = 0, 0, set[object]()
    for index, (stage, _) in enumerate(stages):
        names = {arg for one in stage.plan.launches if not one.once for arg in one.args if isinstance(arg, str)}
        own = {at.arena if isinstance(at := stage.buffers.get(name), Place) else (index, name) for name in names}
        if len(buffers | own) > most_buffers or launches + stage.launches > _MOST_LAUNCHES:
            yield stages[start:index]
            start, launches, buffers = index, 0, set()
        launches, buffers = launches + stage.launches, buffers | own
    yield stages[start:]


def _as_one(session: Session, stages: Sequence[_Bound], arenas: Sequence[Any]) -> Executable:
    names: dict[Any, str] = {}

    def pointer(stage: Stage, executable: Executable, name: str) -> Pointer:
        at = stage.buffers.get(name)
        memory, offset = (arenas[at.arena], at.offset) if isinstance(at, Place) else (executable.buffers[name], 0)
        return Pointer(names.setdefault(memory, f"buffer{len(names)}"), offset)

    launches = [
        BoundLaunch(
            stage.plan.programs[launch.program].source,
            launch,
            tuple(arg if isinstance(arg, Scalar) else pointer(stage, executable, arg) for arg in launch.args),
        )
        for stage, executable in stages
        for launch in stage.plan.launches
        if not launch.once
    ]
    one = Executable(session, join(launches, session.device), {name: memory for memory, name in names.items()})
    session.upload(one.buffers[COUNTERS], np.zeros(one.plan.buffers[0].size, np.uint32))
    return one
