"""Pipelines that run many stages in one launch, where a launch costs as much as a small layer."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from kreg.codegen.joining import COUNTERS, BoundLaunch, Pointer, can_join, join, open_sizes
from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import UnusablePlan
from kreg.core.plan import Scalar
from kreg.core.schedule import Place, Port, Schedule, Stage
from kreg.core.size import example
from kreg.runtime.drivers import cl
from kreg.runtime.executable import Executable
from kreg.runtime.pipeline import Pipeline, Step
from kreg.runtime.session import Session

RUNS_BEFORE_JOINING = 2  # the build is nearly as long as the first, which a model that is run once would not repay
_FEWEST_LAUNCHES = 4  # that are worth a build
_MOST_LAUNCHES = {"cpu": 256, "gpu": 32}  # bounds the size of one program
_MOST_ON_A_GPU = 256  # launches that are joined in all: each is compiled again, even if it repeats another
_PAGE = 4096
# They compute in the host's memory where it lies, and their work-groups are threads that may wait for each other.
_PLATFORMS = ("Intel(R) OpenCL", "Portable Computing Language")
_log = logging.getLogger(__name__)

_Bound = tuple[Stage, Executable]


def is_worth_joining(device: Device, schedule: Schedule) -> bool:
    suits = (device.kind == "cpu" and device.platform in _PLATFORMS) or device.sm >= 70
    suits = suits and not (device.address or device.stand_in or schedule.images)
    return suits and schedule.launches >= _FEWEST_LAUNCHES and os.getenv("KREG_JOIN") != "0"


def pipeline_for(session: Session, schedule: Schedule) -> Pipeline:
    if not is_worth_joining(session.device, schedule):
        return Pipeline(session, schedule)
    return (_HostPipeline if session.device.kind == "cpu" else _JoinedPipeline)(session, schedule)


class _JoinedPipeline(Pipeline):
    """Once it has been run a few times, it runs many stages in each launch."""

    _runs, is_joined = 0, False

    def __call__(self, inputs: Mapping[str, Array]) -> Arrays:
        if self.is_joined:
            return self._run_joined(inputs)
        outputs = super().__call__(inputs)
        self._runs += 1
        if self._runs == RUNS_BEFORE_JOINING:
            self.is_joined = try_joining(self, self.schedule, lambda: self._run_joined(inputs), outputs)
        return outputs

    def _run_joined(self, inputs: Mapping[str, Array]) -> Arrays:
        return super().__call__(inputs)


class _HostPipeline(_JoinedPipeline):
    """For this machine's own cores, where a transfer costs as much as a launch. So NumPy does those."""

    def __init__(self, session: Session, schedule: Schedule) -> None:
        self._memory: dict[int, Array] = {}
        super().__init__(session, schedule)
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


def try_joining(pipeline: Pipeline, schedule: Schedule, run: Callable[[], Arrays], expected: Arrays) -> bool:
    """`run` repeats the last call, which gave `expected`. Unless the bits are the same, the launches stay apart."""
    apart, cause = list(zip(schedule.stages, pipeline.executables, strict=True)), "they would give other results"
    is_same = False
    try:
        steps = list(_joined(pipeline, apart))
        if [executable for _, executable in steps] == pipeline.executables:
            return False
        pipeline.launch_instead(steps)
        pipeline.spoil_activations()  # or the last run's results could pass for this one's
        outputs = run()
        is_same = all(outputs[name].tobytes() == array.tobytes() for name, array in expected.items())
    except UnusablePlan as error:
        cause = str(error)
    finally:
        if not is_same:
            pipeline.launch_instead([(stage.plan, executable) for stage, executable in apart])
    if not is_same:
        _log.info("the model's launches are not joined: %s", cause)
        run()  # puts right any state that they wrote
        return False
    for _, executable in steps:
        executable.save_binaries()
    return True


def _joined(pipeline: Pipeline, stages: Sequence[_Bound]) -> Iterator[Step]:
    """Raises UnusablePlan if the driver refuses one."""
    device = pipeline.session.device
    left = _MOST_ON_A_GPU if device.kind == "gpu" else math.inf
    for joinable, run in groupby(stages, lambda bound: _is_joinable(bound[0], device)):
        for part in _parts(list(run), device):
            if joinable and _FEWEST_LAUNCHES <= (launches := sum(stage.launches for stage, _ in part)) <= left:
                left -= launches
                yield _as_one(pipeline, part)
            else:
                yield from ((stage.plan, executable) for stage, executable in part)


def _is_joinable(stage: Stage, device: Device) -> bool:
    plan = stage.plan
    return not plan.host and all(one.once or can_join(plan.programs[one.program], one, device) for one in plan.launches)


def _parts(stages: list[_Bound], device: Device) -> Iterator[list[_Bound]]:
    """Splits a run where a kernel could take no more."""
    most_arguments = device.max_argument_bytes * 8 // device.address_bits - 1
    start, launches, arguments = 0, 0, set[object]()
    for index, (stage, _) in enumerate(stages):
        repeated = [one for one in stage.plan.launches if not one.once]
        names = {arg for one in repeated for arg in one.args if isinstance(arg, str)}
        own: set[object] = {text for one in repeated for text in open_sizes(one)}
        own |= {at.arena if isinstance(at := stage.buffers.get(name), Place) else (index, name) for name in names}
        if len(arguments | own) > most_arguments or launches + stage.launches > _MOST_LAUNCHES[device.kind]:
            yield stages[start:index]
            start, launches, arguments = index, 0, set()
        launches, arguments = launches + stage.launches, arguments | own
    yield stages[start:]


def _as_one(pipeline: Pipeline, stages: Sequence[_Bound]) -> Step:
    session, arenas, names = pipeline.session, pipeline.arenas, dict[Any, str]()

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
    plan = join(launches, session.device)
    one = Executable(session, example(plan), {name: memory for memory, name in names.items()})
    for place in {at for stage, _ in stages for at in stage.buffers.values() if isinstance(at, Place)}:
        if place.arena in pipeline.borrowed and arenas[place.arena] in names:
            pipeline.users(place).append((one, names[arenas[place.arena]]))
    session.upload(one.buffers[COUNTERS], np.zeros(plan.buffers[0].size, np.uint32))
    return plan, one
