"""Binds a model's operations to sizes, which gives a straight graph of layers.

Branches and loops whose conditions are constant at those sizes are followed at once. Where a size, a parameter or a
condition depends on data, a GraphTracer asks for that value. `kreg.compile.runner` ends the schedule there, and
`traced` works the value out on the host.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kreg.cases.captured import NO_ENTRY
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Tensor
from kreg.graph.builder import Builder
from kreg.graph.code import Code
from kreg.graph.evaluator import Known, stored, value_of
from kreg.graph.graph import Graph, ImportedModel, Layer, Operation
from kreg.graph.ranges import RangeCheck
from kreg.graph.value import NeedsHost, Value
from kreg.registry import Registry

MAX_TURNS = 10_000  # of one operation, in a straight graph


class GraphTracer:
    """Values are Values, lists of them, or None on a path that is not taken."""

    def __init__(self, registry: Registry, model: ImportedModel, code: Code, place: int = 0) -> None:
        self.model, self.code, self.place = model, code, place
        self.builder = Builder(registry, converts=True)
        self.values = _Values(self.builder, model.graph)
        self.turns: Counter[Operation] = Counter()  # how often each operation has been bound

    def step(self, apply: Callable[[Operation, list[Any]], Sequence[Any]] | None = None) -> None:
        instruction = self.code.instructions[self.place]
        try:
            self.place = self.code.step(self.place, self.values, apply or self.apply, lambda value: value.array)
        except KregError as error:
            if not isinstance(instruction, Operation) or isinstance(error, NeedsHost):
                raise
            if isinstance(error, Unsupported):
                raise self._cannot_run(instruction, str(error)) from None
            raise BadOperands(f"the {instruction.op} node {instruction.name}: {error}") from None

    def apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
        self.builder.label = turn_name(operation.name, self.turns[operation])
        if any(isinstance(x, Value) and x.dtype == "float64" for x in inputs) and any(map(_varies, inputs)):
            raise NeedsHost("tensors of type float64 are not supported")
        results = self.model.bind(self.builder, operation, inputs)
        self.turns[operation] += 1
        return results

    def outputs(self) -> dict[str, Value]:
        outputs = {key: self.values[name] for key, name in self.model.graph.outputs.items()}
        for key, value in outputs.items():
            if value is None:
                raise KregError(f"{key} is on a branch that is not taken; set the model's flags with --input")
            if not isinstance(value, Value) or value.dtype not in DTYPES:
                kind = value.dtype if isinstance(value, Value) else "a list of tensors"
                raise Unsupported(f"the output {key} is {kind}, which is not supported")
        return outputs

    def new_state(self) -> dict[str, Value]:
        """The state that no longer has its first value. The rest can stay constant."""
        first = self.model.graph.constants
        current = {name: self.values[name] for name in self.model.state}
        return {name: x for name, x in current.items() if self.builder.graph.constants.get(x.name) is not first[name]}

    def _cannot_run(self, failed: Operation, reason: str) -> Unsupported:
        later = [operation for operation in self.code.operations(self.place) if operation is not failed]
        refusals = [(each.op, each.name, self.model.refusal(self.builder.registry, each)) for each in later]
        return cannot_run([(failed.op, failed.name, reason), *(refusal for refusal in refusals if refusal[2])])


class BadOperands(KregError):
    """An operation cannot take its inputs. Other sizes may suit it."""


class _Values(dict[str, Any]):
    """The model's constants enter the builder when they are first read."""

    def __init__(self, builder: Builder, graph: Graph) -> None:
        self._builder, self._graph, self._constants = builder, graph, dict[str, Value]()

    def __missing__(self, name: str) -> Value:
        if name not in self._graph.constants:
            raise KregError(f'nothing before it computes "{name}"')
        if name not in self._constants:
            array, tensor = self._graph.constants[name], self._graph.tensors.get(name)
            self._constants[name] = self._builder.constant(
                array, array.dtype.name, tensor.quant if tensor else None, name
            )
        return self._constants[name]


def _varies(value: Any) -> bool:
    return isinstance(value, Value) and not value.const


def turn_name(name: str, turn: int) -> str:
    """A loop runs one node many times."""
    return f"{name}@{turn}" if turn else name


def each_tensor(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to a value, or to each in a list."""
    if isinstance(value, list | tuple):
        return [each_tensor(function, item) for item in value]
    return None if value is None else function(value)


def cannot_run(problems: Sequence[tuple[str, str, str]]) -> Unsupported:
    """One message for a list of (op, node, reason)."""
    counts = Counter(op for op, _, _ in problems)
    first = {op: (node, reason) for op, node, reason in reversed(problems)}
    lines = [f"  {op} x{count} (first at {first[op][0]}): {first[op][1]}" for op, count in counts.items()]
    if absent := [op for op in counts if first[op][1] == NO_ENTRY]:
        lines.append(f"Add what is missing with `kreg new {absent[0]}`.")
    return Unsupported("\n".join(["the graph cannot run:", *lines]))


def bound(
    registry: Registry, model: ImportedModel, inputs: Mapping[str, Tensor | Array]
) -> tuple[Graph[Layer], dict[str, RangeCheck]]:
    """The model as one straight graph for any values of its inputs, whose sizes may be open. Arrays are constants.

    Also, what must be checked in each call, by the key of an input or of an added output.
    """
    tracer = GraphTracer(registry, model, Code(model.graph, model.state))
    builder = tracer.builder

    def refuse(name: str) -> Array:
        raise Unsupported(f"a size, parameter or branch depends on the values of {name}")

    builder.ask = refuse
    for key, given in inputs.items():
        name = model.graph.inputs[key]
        if isinstance(given, Tensor):
            tracer.values[name] = value = builder.declare(name, given)
            builder.graph.inputs[key] = value.name
        else:
            tracer.values[name] = builder.constant(given, given.dtype.name, name=name)
    while tracer.place < tracer.code.end:
        before = tracer.place
        tracer.step()
        if tracer.place <= before and max(len(builder.graph.layers), *tracer.turns.values()) > MAX_TURNS:
            raise Unsupported("its loops are too long to unroll")
    builder.label = ""
    keys = {name: key for key, name in builder.graph.inputs.items()}
    checks: dict[str, RangeCheck] = {}
    for check in builder.checks:
        key = keys.pop(check.name, "")
        checks[key or f"{check.what} ({len(checks)})"] = check
    added = {key: builder.value(check.name) for key, check in checks.items() if key not in inputs}
    graph = builder.finish(tracer.outputs() | added)
    if tracer.new_state() or builder.draws.keys() & graph.uses().keys():
        raise Unsupported("it changes variables, or draws random numbers")
    graph.inputs = {key: name for key, name in graph.inputs.items() if name not in builder.draws}
    return graph, checks


@dataclass
class Traced:
    """A model as one straight graph, for one set of inputs."""

    graph: Graph[Layer]
    feeds: Arrays  # for each of the graph's inputs: the model's, its draws, and what the host computed
    named: dict[str, Value]  # by the model's own names, outside loops
    layers: list[Layer] = field(default_factory=list)  # all that were bound, needed or not
    constants: Arrays = field(default_factory=dict)  # likewise
    drawn: set[str] = field(default_factory=set)  # the tensors that are random
    changes_state: bool = False
    ties: list[str] = field(default_factory=list)  # why the graph holds for these input values alone
    uncovered: list[tuple[int, Operation, list[str], list[str], str]] = field(default_factory=list)


def traced(
    registry: Registry,
    model: ImportedModel,
    inputs: Mapping[str, Array],
    recorded: Known | None = None,
    seed: int | None = 0,
) -> Traced:
    """With `recorded`, the framework's values by the model's names, an operation that is refused is stepped over.

    Each of those is listed under `uncovered`: its place among the layers, itself, its wiring and the reason.
    """
    return _Straightener(registry, model, inputs, recorded, seed).run()


class _Straightener:
    def __init__(
        self, registry: Registry, model: ImportedModel, inputs: Mapping[str, Array], recorded: Known | None, seed: Any
    ) -> None:
        self.tracer = GraphTracer(registry, model, Code(model.graph, model.state))
        self.builder, self.recorded, self.generator = self.tracer.builder, recorded, np.random.default_rng(seed)
        self.result = Traced(self.builder.graph, {}, {})
        self.arrays: Arrays = {}  # by tensor name
        self.builder.ask = self._ask
        needed = self.tracer.code.needed[0]
        for key, array in inputs.items():
            if (name := model.graph.inputs[key]) in needed:
                if not (array.dtype.name in DTYPES or recorded):
                    raise Unsupported(f"the input {key} is {model.slots[key].dtype}; the types are {', '.join(DTYPES)}")
                value = self.builder.declare(name, model.slots[key].tensor(array))
                self.builder.graph.inputs[key] = value.name
                self.tracer.values[name], self.arrays[value.name] = value, array

    def run(self) -> Traced:
        tracer, builder, result = self.tracer, self.builder, self.result
        while tracer.place < tracer.code.end:
            tracer.step(self._apply)
        result.named = {name: value for name, value in tracer.values.items() if isinstance(value, Value)}
        for operation, turns in tracer.turns.items():
            for name in operation.outputs if turns > 1 else ():
                result.named.pop(name, None)
        if self.recorded:  # what follows an uncovered operation may be absent, or of any type
            found = {key: tracer.values.get(name) for key, name in tracer.model.graph.outputs.items()}
            outputs = {key: value for key, value in found.items() if isinstance(value, Value)}
        else:
            outputs = tracer.outputs()
        for check in () if self.recorded else builder.checks:
            check(value_of(builder.registry, builder.producers, check.name, self._known, self.arrays, rounded=True))
        builder.label = ""
        result.graph = builder.finish(outputs)
        unread = builder.draws.keys() - result.graph.uses().keys()
        result.graph.inputs = {key: name for key, name in result.graph.inputs.items() if name not in unread}
        result.feeds = {key: self._known(name) for key, name in result.graph.inputs.items()}  # type: ignore[misc]
        result.layers, result.constants = builder.graph.layers, builder.graph.constants
        result.drawn = builder.draws.keys() - unread
        result.changes_state = bool(tracer.new_state())
        return result

    def _apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
        if self.tracer.turns[operation] >= MAX_TURNS:
            raise Unsupported(f"its loop did not end within {MAX_TURNS:,} turns")
        try:
            if any(x is _UNKNOWN for x in inputs):
                raise Unsupported("it follows an op that the framework's reference kernels do not have")
            try:
                return self.tracer.apply(operation, inputs)
            except NeedsHost:
                return self._on_host(operation, inputs)
        except KregError as error:
            if not self.recorded or not isinstance(error, Unsupported):
                raise
            return self._step_over(operation, inputs, str(error), self.recorded)

    def _on_host(self, operation: Operation, inputs: list[Any]) -> list[Any]:
        self._tie(f"the host computes {operation.name}")

        def constant(x: Value) -> Value:
            return self.builder.constant(x.array, x.dtype, x.quant)

        results = self.tracer.apply(operation, each_tensor(constant, inputs))
        return each_tensor(lambda y: self._fed(f"{self.builder.label}/host", y.array, y.quant), results)

    def _step_over(self, operation: Operation, inputs: list[Any], reason: str, recorded: Known) -> list[Any]:
        reads = [self.builder.dense(x).name for x in inputs if isinstance(x, Value)]
        arrays = [recorded(name) if name else None for name in operation.outputs]
        results: list[Any] = []
        for name, array in zip(operation.outputs, arrays, strict=True):
            tensor = self.tracer.model.graph.tensors.get(name)
            results.append(_UNKNOWN if array is None else self._fed(name, array, tensor and tensor.quant))
        writes = [y.name if isinstance(y, Value) else name for name, y in zip(operation.outputs, results, strict=True)]
        self.result.uncovered.append((len(self.builder.graph.layers), operation, reads, writes, reason))
        return results

    def _fed(self, name: str, array: Array, quant: Any) -> Value:
        value = self.builder.input(name, array.shape, array.dtype.name, quant)
        self.arrays[value.name] = array
        return value

    def _tie(self, reason: str) -> None:
        if reason not in self.result.ties:
            self.result.ties.append(reason)

    def _known(self, name: str) -> Array | None:
        if name in self.builder.draws and name not in self.arrays:
            self.arrays[name] = self.builder.draws[name](self.generator)
        return self.arrays.get(name, self.builder.graph.constants.get(name))

    def _ask(self, name: str) -> Array:
        self._tie(f"a size, parameter or branch depends on the values of {name}")
        array = value_of(self.builder.registry, self.builder.producers, name, self._known, self.arrays, rounded=True)
        return stored(array, self.builder.graph.tensors[name])


_UNKNOWN = object()  # a result of an uncovered operation that the framework did not give
