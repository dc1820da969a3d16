"""Runs a schedule that has open sizes, at whichever sizes a call has."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

from kreg.core.case import Array, Arrays
from kreg.core.plan import Scalar
from kreg.core.schedule import Place, Port, Schedule
from kreg.core.size import Size, at_sizes, evaluator, is_open, sizes_in
from kreg.runtime.executable import Executable
from kreg.runtime.joining import is_worth_joining, try_joining
from kreg.runtime.pipeline import Pipeline, Step
from kreg.runtime.session import Session

_GROWTH = 1.5  # of an arena that is too small, so that rising sizes allocate only now and then
_SECONDS_WORTH_JOINING = 5e-4  # for the mean launch; the launching is under 3% of a longer one


class ResizablePipeline(Pipeline):
    """Its `schedule` is at the first sizes. The ports with the keys in `state` lie in the caller's buffers."""

    def __init__(
        self,
        session: Session,
        schedule: Schedule,
        sizes: Mapping[str, int],
        state: Collection[str] = (),
        make_room: Callable[[Session, Schedule], None] = lambda session, schedule: None,
    ) -> None:
        concrete = at_sizes(schedule, sizes)
        make_room(session, concrete)
        self.nbytes = concrete.peak_bytes
        self._state = {key: _place(concrete.inputs[key]) for key in state}
        super().__init__(session, concrete, borrowed=self._state.values())
        kept = set(self._state.values())
        self._outputs = {key: x for key, x in schedule.outputs.items() if concrete.outputs[key].location not in kept}
        self._open_arenas = {index: size for index, size in enumerate(schedule.arenas) if is_open(size)}
        self._capacities = {index: concrete.arenas[index] for index in self._open_arenas}
        self._open, self._sizes = schedule, sizes
        self._may_join = session.device.kind == "cpu" and is_worth_joining(session.device, concrete)
        self.launch_instead([(stage.plan, one) for stage, one in zip(schedule.stages, self.executables, strict=True)])

    def _index(self, steps: Sequence[Step]) -> None:
        """Finds where each Size, by its text, and each arena is used."""
        self._scalars: dict[str, dict[str, list[tuple[Any, int]]]] = {}  # within a size, by type
        self._geometries: dict[str, list[tuple[int, int, tuple[Any, ...]]]] = {}
        self._bindings: dict[int, list[tuple[Executable, str]]] = {}
        arenas = {id(arena): index for index, arena in enumerate(self.arenas)}
        for executable in dict.fromkeys([*self.executables, *(executable for _, executable in steps)]):
            for name, buffer in executable.buffers.items():
                if id(buffer) in arenas:
                    self._bindings.setdefault(arenas[id(buffer)], []).append((executable, name))
        for number, (plan, executable) in enumerate(steps):
            launches = [launch for launch in plan.launches if not launch.once]
            for at, (launch, (kernel, _, _)) in enumerate(zip(launches, executable.calls, strict=True)):
                for index, arg in enumerate(launch.args):
                    if isinstance(arg, Scalar) and isinstance(arg.value, Size):
                        self._scalars.setdefault(arg.value.text, {}).setdefault(arg.dtype, []).append((kernel, index))
                for size in sizes_in(launch.items):
                    self._geometries.setdefault(size.text, []).append((number, at, launch.items))
        others = [size.text for size in sizes_in([self._open_arenas, [port.tensor for port in self._outputs.values()]])]
        self._texts = list(dict.fromkeys([*self._scalars, *self._geometries, *others]))
        self._evaluate = evaluator(self._texts)

    def launch_instead(self, steps: Sequence[Step]) -> None:
        super().launch_instead(steps)
        self._index(steps)
        self._numbers: dict[str, int] = {}
        self.resize(self._sizes)

    def __call__(self, inputs: Mapping[str, Array]) -> Arrays:
        """The first call, which follows `try_out`, settles whether launches are joined: no later one compiles."""
        if not self._may_join:
            return super().__call__(inputs)
        self._may_join, session, run = False, self.session, partial(super().__call__, inputs)
        buffers = [self.arenas[place.arena] for place in self._state.values()]
        before = [session.download(buffer, "uint8", (buffer.size,)) for buffer in buffers]

        def run_again() -> Arrays:
            for buffer, array in zip(buffers, before, strict=True):
                session.upload(buffer, array)
            return run()

        began, outputs = time.perf_counter(), run()
        if time.perf_counter() - began < self.schedule.launches * _SECONDS_WORTH_JOINING:
            try_joining(self, self._open, run_again, outputs)
        return outputs

    def bind_state(self, buffers: Mapping[str, Any]) -> None:
        for key, place in self._state.items():
            self._rebind(place.arena, buffers[key])

    def resize(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        before, self._numbers = self._numbers, dict(zip(self._texts, self._evaluate(sizes), strict=True))
        for text, number in self._numbers.items():
            if number != before.get(text):
                for dtype, arguments in self._scalars.get(text, {}).items():
                    self.session.set_values(arguments, Scalar(dtype, number))
                for stage, at, items in self._geometries.get(text, ()):
                    self._sequence.resize(stage, at, self._shape(items))
        for index, size in self._open_arenas.items():
            if (needed := self._numbers[cast(Size, size).text]) > self._capacities[index]:
                self._capacities[index] = max(needed, min(int(needed * _GROWTH), self.session.device.max_buffer))
                self._rebind(index, self.session.allocate(self._capacities[index]))

    def _shape(self, extents: tuple[Any, ...]) -> tuple[int, ...]:
        return tuple([self._numbers[extent.text] if isinstance(extent, Size) else extent for extent in extents])

    def _rebind(self, arena: int, buffer: Any) -> None:
        if self.arenas[arena] is not buffer:
            self.arenas[arena] = buffer
            self._regions |= {place: buffer for place in self._regions if place.arena == arena}
            for executable, name in self._bindings.get(arena, ()):
                executable.bind(name, buffer)

    def read(self) -> Arrays:
        if not self._outputs:
            self.session.finish()
        return {
            key: self._read(self.schedule.outputs[key], self._shape(port.tensor.shape))
            for key, port in self._outputs.items()
        }

    def write(self, inputs: Mapping[str, Array]) -> None:
        for key, port in self.schedule.inputs.items():
            if key not in self._state and port.location:
                self._write(port, inputs[key])


def _place(port: Port) -> Place:
    assert isinstance(port.location, Place)
    return port.location
