"""Runs an imported model, one straight segment at a time.

A segment ends where a size, a parameter or a branch needs a value that is still to be computed. The host reads that
value, and the next segment is compiled for it and kept. Most models are one segment for each set of input shapes.
"""

import hashlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from cachetools import LRUCache

from kreg.compile.caches import KeyValueCaches
from kreg.compile.engine import Engine, require_own_process
from kreg.compile.lengths import OpenSizeRunner
from kreg.compile.planner import Options
from kreg.compile.streaming import Batching, OtherShape
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES
from kreg.core.errors import Unsupported
from kreg.core.problem import Quant, Tensor
from kreg.graph.arguments import is_on_device
from kreg.graph.builder import Draw, Value
from kreg.graph.code import Code
from kreg.graph.graph import Graph, ImportedModel, Layer
from kreg.graph.ranges import RangeCheck
from kreg.graph.tracing import GraphTracer, each_tensor
from kreg.graph.value import NeedsHost
from kreg.runtime.calls import to_device

Ending = Literal["end", "ask", "host", "pause"]
_SEGMENTS_KEPT = 1024
_LONGEST_UNROLLING = 4000  # layers; a loop that is still turning by then goes on from the host


@dataclass(frozen=True)
class Known:
    """A value that a segment is compiled for."""

    array: Array = field(compare=False)
    quant: Quant | None
    content: Hashable

    @staticmethod
    def of(array: Array, quant: Quant | None = None) -> "Known":
        return Known(array, quant, (array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()))


@dataclass(frozen=True)
class Position:
    """Where a run stands, as far as compiling the rest depends on it.

    A value is a Tensor, whose array travels beside the position; or Known; or a tuple of values; or None.
    """

    place: int
    values: tuple[tuple[str, Any], ...]
    answers: tuple[Known, ...] = ()  # to what the instruction there has asked so far

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.place, self.values, self.answers))


@dataclass(frozen=True)
class Segment:
    """Its results are some of the arrays that it was given, then those of its call: `results` picks from both."""

    key: Hashable | None  # of its call in the engine, if anything is launched
    reads: tuple[int, ...]
    draws: tuple[Draw, ...]
    results: tuple[int, ...]
    ending: Ending
    next: Position
    specs: tuple[Tensor, ...]  # of its results
    checks: tuple[RangeCheck, ...]  # of its last results, which go no further


class _WholeCall(NamedTuple):
    """All that a call did, if that was to pass arrays like these to one call of the engine's."""

    forms: list[tuple[Any, ...]]
    key: Hashable
    segment: Segment


class _Asked(BaseException):
    """Not an Exception, so that it passes through a hook's error handling."""

    def __init__(self, name: str) -> None:
        self.name = name


class ModelRunner:
    """One call at a time. `wants_fusion` decides for each graph, where `options.fuse` is not enough.

    With a `context`, the model's key-value caches stay on the device, and `seen` is the model without them.
    """

    def __init__(
        self,
        engine: Engine,
        model: ImportedModel,
        options: Options,
        memory: int | None = None,
        seed: int | None = None,
        wants_fusion: Callable[[Graph[Layer]], bool] = lambda graph: True,
        context: int | None = None,
    ) -> None:
        self.engine, self.model, self._code = engine, model, Code(model.graph, model.state)
        self._options, self._memory, self._seed, self._wants_fusion = options, memory, seed, wants_fusion
        self._segments: LRUCache[Hashable, Segment] = LRUCache(_SEGMENTS_KEPT)
        self._lock, self._owner = threading.Lock(), object()
        self._traced_ahead: dict[Hashable, tuple[Segment, Graph[Layer]]] = {}
        self.read = {key for key, name in model.graph.inputs.items() if name in self._code.needed[0]}
        self.caches = None if context is None else KeyValueCaches(model, context, memory)
        self.seen = self.caches.without_them(model) if self.caches else model
        self.output_names = list(self.seen.graph.outputs)
        self.open_sizes = OpenSizeRunner(engine, model, options, self._owner, self.caches)
        self._latest: _WholeCall | None = None
        self.reset()
        weakref.finalize(self, engine.drop, self._owner)

    def reset(self) -> None:
        with self._lock:
            self._state: dict[str, tuple[Tensor, Array]] = {}  # what no longer has its first value
            self._generator = np.random.default_rng(self._seed)
            if self.caches:
                self.caches.length = 0

    def look_ahead(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
        """Binds what the inputs' shapes decide, so that a refusal comes now. Gives the outputs, if that is all."""
        position = self._start(inputs)
        self._traced_ahead = {position: self._trace(position)}
        segment = self._traced_ahead[position][0]
        return dict(zip(self.model.graph.outputs, segment.specs, strict=False)) if segment.ending == "end" else None

    def __call__(self, inputs: Mapping[str, Any], batch: int = 0) -> Arrays:
        """`batch` is the model's own first size, if the inputs hold more or fewer samples than that."""
        require_own_process()
        inputs = {key: array for key, array in inputs.items() if key in self.read}
        resident = next(filter(is_on_device, inputs.values()), None)
        with self._lock:
            if self.caches:
                outputs = self._decode(inputs, batch)
            elif batch or self._memory or resident is not None:
                outputs = self._at_fixed_sizes(inputs, batch)
            else:
                outputs = self.open_sizes(inputs, lambda: self._at_fixed_sizes(inputs, 0))
        return outputs if resident is None else {key: to_device(resident.queue, x) for key, x in outputs.items()}

    def repeat(self, inputs: Mapping[str, Any]) -> Arrays | None:
        """A short way through a call that is like the last, since the usual way takes as long as a tiny model."""
        latest = self._latest
        if not latest or latest.forms != _forms(inputs):
            return None
        require_own_process()
        if not (entry := self.engine.find(latest.key)):
            return None
        arrays, segment = list(inputs.values()), latest.segment
        arrays += entry.call([arrays[index] for index in segment.reads])
        return dict(zip(self.output_names, _checked_results(segment, arrays), strict=True))

    def _decode(self, inputs: Mapping[str, Any], batch: int) -> Arrays:
        if batch:
            raise OtherShape(f"the model takes batches of {batch}, and with a context it cannot be given other ones")
        return self.open_sizes.decode({key: x.get() if is_on_device(x) else x for key, x in inputs.items()})

    def _at_fixed_sizes(self, inputs: Mapping[str, Any], batch: int) -> Arrays:
        specs = {key: self.model.slots[key].tensor(array) for key, array in inputs.items()}
        if batch:
            specs = {
                key: x if self.model.slots[key].takes(x.shape) else replace(x, shape=(batch, *x.shape[1:]))
                for key, x in specs.items()
            }
        position, arrays = self._start(specs), [*inputs.values(), *(array for _, array in self._state.values())]
        while True:
            segment, arrays = self._run(position, arrays, batch, list(inputs))
            if segment.ending == "end":
                break
            position = segment.next
            if segment.ending == "ask":
                position = replace(position, answers=(*position.answers, Known.of(arrays.pop())))
            elif segment.ending == "host":
                position, arrays = self._on_host(position, arrays)
        count = len(self.model.graph.outputs)
        self._state = {
            name: (spec, array) for (name, spec), array in zip(segment.next.values, arrays[count:], strict=True)
        }
        return dict(zip(self.model.graph.outputs, arrays[:count], strict=True))

    def _start(self, inputs: Mapping[str, Tensor]) -> Position:
        named = [(self.model.graph.inputs[key], tensor) for key, tensor in inputs.items() if key in self.read]
        return Position(0, (*named, *((name, spec) for name, (spec, _) in self._state.items())))

    def _run(self, position: Position, arrays: list[Any], batch: int, keys: list[str]) -> tuple[Segment, list[Any]]:
        """`keys` are those of the call's inputs."""
        graph = None
        if position not in self._segments:
            self._segments[position], graph = self._traced_ahead.get(position) or self._trace(position)
            self._traced_ahead = {}
        segment = self._segments[position]
        is_whole = segment.ending == "end" and position.place == 0 and not position.answers
        splits = is_whole and not (segment.draws or segment.next.values or self._state)
        if batch and not splits:
            cause = "has state, draws random numbers, or has sizes or branches that depend on data"
            raise OtherShape(f"the model takes batches of {batch}, and cannot be given other ones, as it {cause}")
        if not is_whole or batch:
            arrays = [array.get() if is_on_device(array) else array for array in arrays]
        given = [*(arrays[index] for index in segment.reads), *(draw(self._generator) for draw in segment.draws)]
        if segment.key is not None:
            key = (self._owner, segment.key, *map(_placement, given))
            if not (entry := self.engine.find(key)):
                graph = graph or self._trace(position)[1]
                if self._memory:  # under a budget, only one set of buffers may exist at a time
                    self.engine.drop(self._owner)
                options = replace(self._options, fuse=self._options.fuse and self._wants_fusion(graph))
                options = replace(options, wide_ports=any(map(is_on_device, given)))
                entry = self.engine.build(
                    key, graph, given, options, batching=Batching(self._memory, splits, bool(batch))
                )
            if splits and not batch and any(map(is_on_device, arrays)) == any(map(is_on_device, given)):
                self._latest = _WholeCall(_forms(dict(zip(keys, arrays, strict=True))), key, segment)
            arrays = [*arrays, *entry.call(given)]
        return segment, _checked_results(segment, arrays)

    def _tracer(self, position: Position, arrays: Sequence[Array] | None = None) -> tuple[GraphTracer, dict[str, int]]:
        """Also, which of the position's arrays each tensor is. With `arrays`, they are constants."""
        tracer, indices = GraphTracer(self.engine.registry, self.model, self._code, position.place), dict[str, int]()
        builder = tracer.builder

        def enter(name: str, item: Tensor | Known) -> Value:
            if isinstance(item, Known):
                return builder.constant(item.array, item.array.dtype.name, item.quant, name)
            if arrays is None:
                value = builder.declare(name, item)
            else:
                value = builder.constant(arrays[len(indices)], item.dtype, item.quant, name)
            indices[value.name] = len(indices)
            return value

        for name, held in position.values:
            tracer.values[name] = each_tensor(lambda item, name=name: enter(name, item), held)  # type: ignore[misc]
        return tracer, indices

    def _trace(self, position: Position) -> tuple[Segment, Graph[Layer]]:
        tracer, indices = self._tracer(position)
        builder, answers, told = tracer.builder, list(position.answers), dict[str, Array]()
        if not position.place:
            for key, name in self.model.graph.inputs.items():
                if name in indices and builder.graph.tensors[name].dtype not in DTYPES:
                    raise Unsupported(
                        f"the input {key} is {self.model.slots[key].dtype}; the types are {', '.join(DTYPES)}"
                    )

        def ask(name: str) -> Array:
            if name not in told:
                if not answers:
                    raise _Asked(name)
                told[name] = answers.pop(0).array
            return told[name]

        builder.ask, asked, steps = ask, [], 0
        ending: Ending = "end"
        try:
            while tracer.place < self._code.end:
                before = tracer.place
                tracer.step()
                steps += 1
                if tracer.place <= before and len(builder.graph.layers) > _LONGEST_UNROLLING:
                    ending = "pause"
                    break
        except _Asked as question:
            ending, asked = "ask", [builder.value(question.name)]
        except NeedsHost:
            ending = "host"
        builder.label = ""
        if ending == "end":
            state = tracer.new_state()
            results = [*tracer.outputs().values(), *state.values()]
            after = Position(tracer.place, tuple((name, _spec(value)) for name, value in state.items()))
        else:
            after, results = self._leave(tracer, self._code.looping(tracer.place))
            after = after if steps else replace(after, answers=position.answers)
        return self._segment(tracer, indices, [*results, *asked], ending, after, position)

    def _leave(self, tracer: GraphTracer, varying: set[str]) -> tuple[Position, list[Value]]:
        """Constants under the names `varying` travel as arrays, or each turn of a loop would be compiled anew."""
        leaving: list[Value] = []

        def describe(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return tuple(describe(name, item) for item in value)
            if value is None or (value.const and name not in varying):
                return value and Known.of(value.array, value.quant)
            leaving.append(value)
            return _spec(value)

        names = sorted(self._code.needed[tracer.place] & tracer.values.keys())
        return Position(tracer.place, tuple((name, describe(name, tracer.values[name])) for name in names)), leaving

    def _segment(
        self,
        tracer: GraphTracer,
        indices: dict[str, int],
        results: list[Value],
        ending: Ending,
        after: Position,
        start: Position,
    ) -> tuple[Segment, Graph[Layer]]:
        builder, outputs, picks = tracer.builder, dict[str, Value](), list[int]()
        for value in map(builder.dense, [*results, *(builder.value(check.name) for check in builder.checks)]):
            if value.name in indices and ending != "end":  # the caller's outputs are always copies
                picks.append(indices[value.name])
            else:
                picks.append(len(indices) + len(outputs))
                outputs[str(len(outputs))] = value
        graph = builder.finish(outputs)
        used = graph.uses()
        graph.inputs = {name: name for name in (*indices, *builder.draws) if used[name]}
        reads = tuple(index for name, index in indices.items() if used[name])
        draws = tuple(draw for name, draw in builder.draws.items() if used[name])
        key = None if not outputs else start if not start.place else tuple(_structure(graph))
        specs = tuple(map(_spec, results))
        return Segment(key, reads, draws, tuple(picks), ending, after, specs, tuple(builder.checks)), graph

    def _on_host(self, position: Position, arrays: list[Array]) -> tuple[Position, list[Array]]:
        """One operation, folded as if its inputs were constant."""
        tracer, _ = self._tracer(position, arrays)
        written = self._code.instructions[position.place].outputs  # type: ignore[union-attr]
        tracer.step()
        travelling = {name for name, held in position.values if not isinstance(held, Known)}
        after, leaving = self._leave(tracer, {*travelling, *written})
        return after, [np.array(value.array, order="C") for value in leaving]


def _checked_results(segment: Segment, arrays: Sequence[Any]) -> list[Any]:
    results = [arrays[index] for index in segment.results]
    for check in reversed(segment.checks):
        array = results.pop()
        check(array.get() if is_on_device(array) else array)
    return results


def _forms(inputs: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    return [(key, _form(x)) for key, x in inputs.items()]


def _form(x: Any) -> Hashable:
    if type(x) is np.ndarray:
        return x.shape, x.dtype
    return (x.shape, x.dtype, x.strides, x.queue) if is_on_device(x) else object()  # which equals nothing


def _spec(value: Value) -> Tensor:
    return Tensor(value.shape, value.dtype, quant=value.quant)


def _placement(array: Any) -> Hashable:
    return (array.shape, array.strides, array.queue) if is_on_device(array) else array.shape


def _structure(graph: Graph[Layer]) -> Iterator[Hashable]:
    """Equal for segments that launch the same, such as the turns of a loop that gathers a growing list."""
    numbers = {name: index for index, name in enumerate(graph.inputs.values())}
    yield from (graph.tensors[name] for name in numbers)

    def identity(name: str) -> Hashable:
        return (
            Known.of(graph.constants[name]).content
            if name in graph.constants
            else numbers.setdefault(name, len(numbers))
        )

    yield from ((layer.problem, *map(identity, (layer.inputs | layer.outputs).values())) for layer in graph.layers)
    yield tuple(map(identity, graph.outputs.values()))
