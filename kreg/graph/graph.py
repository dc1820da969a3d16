"""A graph, and the kinds of node that it can hold."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from kreg.core.case import Arrays
from kreg.core.problem import Problem, Tensor
from kreg.frameworks.inputs import Slot
from kreg.registry import Op, Registry


@dataclass(frozen=True, eq=False)
class Layer:
    """A problem, wired up: `inputs` and `outputs` map its kernel names to the graph's tensor names.

    The problem may see a tensor under another shape of the same size.
    """

    name: str
    problem: Problem
    inputs: dict[str, str]
    outputs: dict[str, str]
    nodes: tuple[str, ...] = ()  # the model's nodes that it stands for
    rules: tuple[str, ...] = ()  # the fusion rules that made it
    wide: tuple[str, ...] = ()  # the kernel names of the tensors that stay float32 at any precision
    converts: bool = False  # it is a cast that only a precision calls for

    @property
    def output(self) -> str:
        return next(iter(self.outputs.values()))

    @property
    def title(self) -> str:
        return "+".join([self.problem.op, *(step.op for step in self.problem.epilogue)])


@dataclass(frozen=True, eq=False)
class Operation:
    """An op in its format's own terms, on tensors of any size. It becomes layers once the sizes are known."""

    name: str
    op: str
    inputs: tuple[str, ...]  # "" stands for one that is left out
    outputs: tuple[str, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    details: Any = None  # whatever else the format's binder needs


@dataclass(frozen=True, eq=False)
class Copy:
    """Gives the outputs the inputs' values, all at once. This is how state is read and written."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Branch:
    """Runs the arm that `selector` numbers, with false as 0; the last arm serves for any other number."""

    selector: str
    arms: "tuple[Graph[ModelNode], ...]"
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Loop:
    """`carried` starts as `initial`, and takes the body's outputs for as long as the test's output is true."""

    carried: tuple[str, ...]
    initial: tuple[str, ...]
    test: "Graph[ModelNode]"
    body: "Graph[ModelNode]"


ModelNode = Operation | Copy | Branch | Loop
N = TypeVar("N")


@dataclass
class Graph(Generic[N]):
    """Nodes are in running order. An importer gives ModelNodes, and binding those to sizes gives Layers.

    A graph inside a node reads the names of the graphs around it, and keeps its constants in the outermost one.
    """

    layers: list[N] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)  # those whose sizes are known
    constants: Arrays = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # the caller's name for it, to tensor name
    outputs: dict[str, str] = field(default_factory=dict)
    folded: dict[str, Layer] = field(default_factory=dict)  # how constants were computed, for rules to match
    rewrites: tuple[str, ...] = ()  # the rules that have rewritten it

    def copy(self, layers: Iterable[N]) -> "Graph[N]":
        tables = (self.tensors, self.constants, self.inputs, self.outputs, self.folded)
        return Graph(list(layers), *(dict(table) for table in tables))  # type: ignore[arg-type]

    def uses(self: "Graph[Layer]") -> Counter[str]:
        """How often each tensor is read. Being an output counts once."""
        return Counter([*(name for layer in self.layers for name in layer.inputs.values()), *self.outputs.values()])

    def needed_layers(self: "Graph[Layer]") -> list[Layer]:
        needed, kept = set(self.outputs.values()), []
        for layer in reversed(self.layers):
            if needed.intersection(layer.outputs.values()):
                needed.update(layer.inputs.values())
                kept.append(layer)
        return kept[::-1]

    def pruned(self: "Graph[Layer]") -> "Graph[Layer]":
        """Without the layers and constants that no output needs."""
        graph = replace(self, layers=self.needed_layers())
        needed = {*graph.uses(), *(name for layer in self.folded.values() for name in layer.inputs.values())}
        return replace(graph, constants={name: array for name, array in self.constants.items() if name in needed})

    def operations(self) -> Iterator[Operation]:
        """Those inside branches and loops too."""
        for node in self.layers:
            match node:
                case Operation():
                    yield node
                case Branch(arms=inner):
                    yield from (operation for arm in inner for operation in arm.operations())
                case Loop(test=test, body=body):
                    yield from (*test.operations(), *body.operations())


@dataclass
class ImportedModel:
    """A model's graph, with what a caller and the binder must know of it."""

    graph: Graph[ModelNode]
    slots: dict[str, Slot]  # by the caller's name for the input; one whose tensor is a constant may be left out
    bind: Callable[..., Sequence[Any]]  # (builder, operation, input values) to output values
    refusal: Callable[[Registry, Operation], str]  # why an operation could not be bound at any size; or nothing
    state: tuple[str, ...] = ()  # the constants that are only first values: what a call leaves there, the next finds
    notes: list[str] = field(default_factory=list)  # what had to be assumed
    # A decoder's key-value caches: each past input's key, to that of the present output which extends it. The last
    # open axis of its slot is the length, and any other is the batch.
    caches: dict[str, str] = field(default_factory=dict)
    context: int = 0  # if the caches are kept on the device unasked, the tokens that they hold
    least_bytes: int = 0  # what its weights take at any precision, where that is known without reading them

    @property
    def required(self) -> dict[str, Slot]:
        """The inputs that have no default."""
        return {key: slot for key, slot in self.slots.items() if self.graph.inputs[key] not in self.graph.constants}


def is_view(registry: Registry, layer: Layer) -> bool:
    """Whether the layer's output is its first input's bytes."""
    return registry.op_of(layer.problem).table.view and len(layer.outputs) == 1 and not layer.problem.epilogue


def grouped_inputs(op: Op, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The op's own inputs, with lists put together again."""
    grouped = op.group(flat)
    return {name: grouped[name] for name in op.inputs if grouped.get(name) is not None}
