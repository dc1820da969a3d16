"""Reads a loaded TensorFlow model into a graph."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kreg.core.errors import KregError, suggestion
from kreg.frameworks.roles import plays
from kreg.frameworks.tf.program import VARIABLES, LoadedGraph, Nodes, node_name, reach
from kreg.frameworks.tf.trace import EagerValue, Trace, complete_attrs, definition_of, described, leaf_name, length
from kreg.graph.graph import Copy, Graph, ImportedModel, ModelNode, Operation
from kreg.importers.tensorflow import binding, plumbing
from kreg.importers.tensorflow.frames import Frame
from kreg.importers.tensorflow.variables import Checkpoint, Variable
from kreg.store.pack import FROZEN_DRAWS

_TABLES = ("HashTableV2", "MutableHashTableV2")


def read_model(
    loaded: LoadedGraph, outputs: Sequence[str] = (), for_gradients: bool = False, names: Counter[str] | None = None
) -> "TensorFlowReader":
    """Which variables are state is known only once the whole graph has been read, so such a graph is read twice."""
    reader = TensorFlowReader(loaded, for_gradients, names)
    reader.read_outputs(outputs)
    if reader.assigned:
        reader = TensorFlowReader(loaded, for_gradients, names, reader.assigned)
        reader.read_outputs(outputs)
    return reader


class TensorFlowReader:
    """`constants` and `protos` hold the graph's constants and attributes in TensorFlow's own form, for a capture."""

    def __init__(
        self, loaded: LoadedGraph, for_gradients: bool, names: Counter[str] | None, state: Collection[str] = ()
    ) -> None:
        self.loaded, self.for_gradients, self.trace = loaded, for_gradients, Trace(names)
        self.checkpoint, self.graph = Checkpoint(loaded.checkpoint), Graph[ModelNode]()
        self.constants: dict[str, EagerValue] = {}
        self.protos: dict[Operation, Mapping[str, Any]] = {}
        self.assigned: set[str] = set()  # the nodes of the variables that the model changes
        self.switched: dict[str, Variable] = {}  # tensors that are a variable, inside a TF1 branch
        self.tensors = {tensor: self.fresh(leaf_name(slot.name)) for tensor, slot in loaded.inputs.items()}
        self._state, self._state_names = state, dict[str, None]()
        self._bodies: dict[str, Nodes] = {}
        self.keeps_order = False  # whether control edges and the order of calls matter, as they do for assignments
        self.setup = Frame(self, loaded.nodes, {}, Graph())
        for frame, node in self._effects(self.setup, loaded.restore_ops):
            if node.op in ("Assign", "AssignVariableOp") and isinstance(target := frame.get(node.input[0]), Variable):
                target.load = partial(frame.get, node.input[1])
        for frame, node in self._effects(self.setup, loaded.table_ops):
            if node.op in ("LookupTableImportV2", "InitializeTableV2"):
                frame.results(node.name)

    @property
    def model(self) -> ImportedModel:
        slots = {slot.name: slot for slot in self.loaded.inputs.values()}
        notes = [*self.loaded.notes, *(note for note in self.trace.notes if note != FROZEN_DRAWS)]
        return ImportedModel(self.graph, slots, binding.bind, binding.refusal, tuple(self._state_names), notes)

    def read_outputs(self, chosen: Sequence[str]) -> None:
        """`chosen` are names of the model's outputs, tensors or layers."""
        loaded, graph = self.loaded, self.graph
        self.keeps_order = self._assigns(loaded.nodes, map(node_name, loaded.outputs.values()), set())
        top = Frame(self, loaded.nodes, {tensor: partial(str, name) for tensor, name in self.tensors.items()}, graph)
        graph.inputs = {loaded.inputs[tensor].name: name for tensor, name in self.tensors.items()}
        graph.outputs = {name: top.name(tensor) for name, tensor in loaded.outputs.items()}
        if wanted := [name for name in chosen if name != loaded.signature]:
            graph.outputs = {name: graph.outputs.get(name) or self._inner_tensor(name) for name in wanted}

    def _inner_tensor(self, name: str) -> str:
        """By its own name, or the last result of the layer or scope of that name."""
        operations = [node for node in reversed(self.graph.layers) if isinstance(node, Operation) and node.outputs]
        for operation in operations:
            if name in (operation.name, *operation.outputs):
                return name if name in operation.outputs else operation.outputs[0]
        for suffix in ("", "_1"):  # Keras 3 adds the suffix to its scopes
            for operation in operations:
                if f"/{name}{suffix}/" in f"/{operation.name}/":
                    return operation.outputs[0]
        known = [*self.graph.outputs, *(operation.name for operation in operations)]
        raise KregError(f'it has no tensor "{name}"{suggestion(name, known) or "; `kreg inspect --nodes` lists them"}')

    def _assigns(self, nodes: Nodes, roots: Iterable[str], seen: set[str]) -> bool:
        """Whether running the roots may change a variable."""
        for node in _reached(nodes, roots):
            named = [each.name for value in node.attr.values() for each in (value.func, *value.list.func)]
            for name in [name for name in (*named, node.op) if name in self.loaded.functions and name not in seen]:
                seen.add(name)
                if self._assigns(self.body(name), self.body(name), seen):
                    return True
            if plays(node.op, "assigns"):
                return True
        return False

    def _effects(self, frame: Frame, roots: Iterable[str]) -> Iterator[tuple[Frame, Any]]:
        """Every node that running the roots would run."""
        for node in _reached(frame.nodes, map(node_name, roots)):
            if function := frame.called(node):
                inner = frame.enter(function, frame.lazy_inputs(node), frame.graph)
                yield from self._effects(inner, inner.nodes)
            else:
                yield frame, node

    def body(self, function: str) -> Nodes:
        if function not in self._bodies:
            self._bodies[function] = {node.name: node for node in self.loaded.functions[function].node_def}
        return self._bodies[function]

    def is_shared(self, node: Any) -> bool:
        """Whether setting the model up and running it must see the same object."""
        return node.name in self.loaded.weights or node.op in (*VARIABLES, *_TABLES)

    def unrestored(self, node: Any) -> Any:
        """For a variable that the graph's saver leaves out: the checkpoint's entry of that name, or its initialiser."""
        name = node.name
        if not self.loaded.restore_ops:
            return self.checkpoint.read(name.encode(), b"", node.attr["dtype"].type)
        assign = self.loaded.nodes.get(f"{name}/Assign")
        if assign is None:
            raise KregError(f"the variable {name} is not in the checkpoint; feed it with --input {name}=FILE")
        self.trace.note(f"{name}: is not in the checkpoint, so it has its initial value")
        return self.setup.value(assign.input[1])

    def fresh(self, name: str) -> str:
        return f"{self.trace.unique(name)}:0"

    def name_of(self, value: EagerValue | str) -> str:
        if isinstance(value, str):
            return value
        if value.name not in self.constants:
            self.constants[value.name] = value
            self.graph.constants[value.name] = value.array if value.is_numeric else np.array(None)
        return value.name

    def read(self, value: Any, graph: Graph[ModelNode]) -> EagerValue | str:
        """A variable's value at this point of the graph. Anything else is given back as it is."""
        if not isinstance(value, Variable):
            return value
        if value.node not in self._state or graph is self.setup.graph:
            return value.value
        self._state_names[self.name_of(value.value)] = None
        graph.layers.append(Copy((value.value.name,), (name := self.fresh(f"{value.name}/read"),)))
        return name

    def apply(self, graph: Graph[ModelNode], name: str, op: str, inputs: list[Any], attrs: Mapping[str, Any]) -> list:
        folds = graph is self.setup.graph or not plays(op, "random")
        if (
            folds
            and all(isinstance(x, EagerValue) for x in inputs)
            and not plumbing.handles(op)
            and op != "Placeholder"
        ):
            with contextlib.suppress(KregError):  # it fails again if a run ever comes to it
                return self.trace.apply(self.trace.unique(name), op, inputs, attrs)
        return self.emit(graph, name, op, inputs, attrs)

    def emit(
        self, graph: Graph[ModelNode], name: str, op: str, inputs: list[Any], attrs: Mapping[str, Any], count: int = 0
    ) -> list[str]:
        definition = definition_of(op)
        complete = complete_attrs(definition, attrs)
        count = count or sum(length(argument, complete) for argument in definition.output_arg)
        outputs = self.plumb(graph, name, op, inputs, count, *described(definition, complete))
        self.protos[graph.layers[-1]] = attrs  # type: ignore[index]
        return outputs

    def plumb(
        self, graph: Graph[ModelNode], name: str, op: str, inputs: list[Any], count: int = 1, *rest: Any
    ) -> list[str]:
        name = self.trace.unique(name)
        outputs = [f"{name}:{index}" for index in range(count)]
        graph.layers.append(Operation(name, op, tuple(map(self.name_of, inputs)), tuple(outputs), *rest))
        return outputs


def _reached(nodes: Nodes, roots: Iterable[str]) -> Iterator[Any]:
    """By data and by control edges."""
    names = reach(roots, lambda name: map(node_name, nodes[name].input) if name in nodes else ())
    return (nodes[name] for name in names if name in nodes)
