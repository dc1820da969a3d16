"""Reads a .tflite model into a graph, with its subgraphs and its variables."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Tensor
from kreg.frameworks.inputs import Slot
from kreg.frameworks.tflite import interpreter, rewrite
from kreg.frameworks.tflite.model import LiteModel, indices
from kreg.graph.graph import Branch, Copy, Graph, ImportedModel, Loop, ModelNode, Operation
from kreg.importers.mappings import mapping_for
from kreg.importers.tflite import binding
from kreg.registry import Registry

_BIAS = "BIAS"  # the table for the bias of a float operator; its activation has a table like any other operator
_MAX_DEPTH = 32  # of subgraphs inside one another
_UNREADABLE = ("string", "resource", "variant", "unknown")


class LiteReader:
    """`names` and `bare` say which of LiteRT's tensors the main graph's are, for a capture."""

    def __init__(self, model: LiteModel, registry: Registry) -> None:
        self.model, self.registry = model, registry
        tables = {kind: mapping_for(registry, "tflite", kind) for kind in registry.sections["tflite"]}
        self.biases = {kind: mapping.table.bias for kind, mapping in tables.items() if mapping}
        self.graph: Graph[ModelNode] = Graph()
        self.state: dict[str, None] = {}
        self.widened = 0  # how many dynamic-range weights became floats
        self._taken: Counter[str] = Counter()
        self._main = _Subgraph(self, model, self.graph, 0)
        self.names, self.bare = self._main.names, self._main.bare
        self.inputs, self.outputs = _ports(model, "inputs"), _ports(model, "outputs")

    def read(self, outputs: Sequence[str] = ()) -> ImportedModel:
        model, graph = self.model, self.graph
        self.outputs = {name: self._find(name) for name in outputs} or self.outputs
        try:
            rewrite.keep_needed(model, list(self.outputs.values()))
            graph.inputs = {key: self._main.name(index) for key, index in self.inputs.items()}
            self._main.read()
            graph.outputs = {key: self._main.name(index) for key, index in self.outputs.items()}
        except (ValueError, IndexError, KeyError, TypeError) as error:
            raise KregError(f"not a readable .tflite model ({error}); convert or copy it again") from None
        if unset := [name for name in self.state if name not in graph.constants]:
            raise Unsupported(f"its variable {unset[0]} has no first value")
        notes = [f"{self.widened} dynamic-range weight tensors were dequantised, and run as floats"] * bool(
            self.widened
        )
        slots = {key: self._slot(key, index) for key, index in self.inputs.items()}
        return ImportedModel(graph, slots, binding.bind, binding.refusal, tuple(self.state), notes)

    def unique(self, name: str) -> str:
        while self._taken[name]:
            self._taken[name] += 1
            name = f"{name}_{self._taken[name] - 1}"
        self._taken[name] += 1
        return name

    def _find(self, name: str) -> int:
        model = self.model
        made = [index for operator in model.graph.operators for index in indices(operator.outputs)]
        names = {_short_name(model, index): index for index in made} | {model.name(i): i for i in made} | self.outputs
        if name not in names:
            raise KregError(f'no operator has an output named "{name}"{suggestion(name, names)}')
        return names[name]

    def _slot(self, name: str, index: int) -> Slot:
        model = self.model
        return Slot(name, _open_shape(model, index), model.dtype(index), model.quant(index), (model.name(index),))


class _Subgraph:
    """One use of a subgraph."""

    def __init__(self, reader: LiteReader, model: LiteModel, graph: Graph[ModelNode], depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise Unsupported(f"its subgraphs nest more than {_MAX_DEPTH} deep")
        self.reader, self.model, self.graph, self.depth = reader, model, graph, depth
        self.names: dict[int, str] = {}
        self.bare: dict[int, list[str]] = {}  # by a float operator's output: its result before the bias, and after
        self._made = {index for operator in model.graph.operators for index in indices(operator.outputs)}
        self._made.update(indices(model.graph.inputs))

    def name(self, index: int) -> str:
        if index < 0:
            return ""
        if index not in self.names:
            model, top = self.model, self.reader.graph
            name = self.names[index] = self.reader.unique(_short_name(model, index))
            tensor, quant = model.graph.tensors[index], model.quant(index)
            top.tensors[name] = Tensor(model.shape(index), model.dtype(index), quant=quant)
            if index in self._made or model.dtype(index) in _UNREADABLE or tensor.sparsity:
                return name
            if tensor.isVariable:
                top.constants[name] = np.full(
                    model.shape(index), quant.zero_point[0] if quant else 0, model.dtype(index)
                )
                self.reader.state[name] = None
            elif model.is_constant(index):
                top.constants[name] = model.array(index)
        return self.names[index]

    def read(self) -> None:
        self.reader.widened += rewrite.widen_weights(self.model, self.reader.biases)
        for operator in self.model.graph.operators:
            kind, options = self.model.kind(operator), self.model.options(operator)
            inputs = tuple(map(self.name, indices(operator.inputs)))
            if not self._plumbing(kind, options, inputs, indices(operator.outputs)):
                self._operator(kind, options, inputs, operator)

    def _plumbing(self, kind: str, options: dict[str, Any], inputs: tuple[str, ...], made: list[int]) -> bool:
        """A variable's handle is the variable's own name."""
        reader, layers = self.reader, self.graph.layers
        if kind == "VAR_HANDLE":
            self.names[made[0]] = name = f"{options['container'] or ''}/{options['shared_name']}".lstrip("/") + ":state"
            reader.state[name] = None
        elif kind == "READ_VARIABLE":
            layers.append(Copy(inputs, (self.name(made[0]),)))
        elif kind == "ASSIGN_VARIABLE":
            layers.append(Copy(inputs[1:], inputs[:1]))
        elif kind == "CALL_ONCE":
            for node in self._inner(options["init_subgraph_index"], ()).layers:
                if not (isinstance(node, Copy) and node.inputs[0] in reader.graph.constants):
                    raise Unsupported("it sets itself up with more than constants for its variables")
                reader.graph.constants[node.outputs[0]] = reader.graph.constants[node.inputs[0]]
                reader.graph.tensors[node.outputs[0]] = reader.graph.tensors[node.inputs[0]]
        elif kind == "IF":
            arms = tuple(self._inner(options[f"{arm}_subgraph_index"], inputs[1:]) for arm in ("else", "then"))
            layers.append(Branch(inputs[0], arms, tuple(map(self.name, made))))
        elif kind == "WHILE":
            handles = {index: name for index, name in zip(made, inputs, strict=True) if name in reader.state}
            self.names |= {index: name for index, name in handles.items() if self.model.dtype(index) == "resource"}
            carried = tuple(map(self.name, made))
            test, body = (self._inner(options[f"{part}_subgraph_index"], carried) for part in ("cond", "body"))
            layers.append(Loop(carried, inputs, test, body))
        else:
            return False
        return True

    def _inner(self, number: int, inputs: Sequence[str]) -> Graph[ModelNode]:
        inner = _Subgraph(self.reader, LiteModel(self.model.root, number), Graph(), self.depth + 1)
        inner.names = dict(zip(indices(inner.model.graph.inputs), inputs, strict=True))
        inner.read()
        inner.graph.outputs = {str(place): inner.name(i) for place, i in enumerate(indices(inner.model.graph.outputs))}
        return inner.graph

    def _operator(self, kind: str, options: dict[str, Any], inputs: tuple[str, ...], operator: Any) -> None:
        """A float operator's bias and activation become operations of their own."""
        model, reader, made = self.model, self.reader, indices(operator.outputs)
        outputs = tuple(map(self.name, made))
        if not made or (kind not in reader.biases and self._fold(operator)):
            return
        variables = [
            index for index in indices(operator.inputs) if index >= 0 and model.graph.tensors[index].isVariable
        ]
        results = [self._result(index) for index in (*made, *variables)]
        bias = rewrite.bias_of(operator, reader.biases.get(kind))
        activation = options.get("fused_activation_function", "NONE")
        splits = kind in reader.biases and rewrite.is_float(model, operator) and not variables
        steps: list[tuple[str, tuple[str, ...]]] = [(_BIAS, (self.name(bias),))] if splits and bias is not None else []
        steps += [(activation, ())] * (splits and activation != "NONE")
        if not steps:
            written = (*outputs, *map(self.name, variables))  # a hook gives a variable's next value after its results
            self.graph.layers.append(Operation(outputs[0], kind, inputs, written, options, results))
            return
        names = self.bare[made[0]] = [
            reader.unique(f"{outputs[0]}/{part}") for part in (kind.lower(), "bias")[: len(steps)]
        ]
        options |= {"fused_activation_function": "NONE", "bias_apart": True}
        self.graph.layers.append(Operation(names[0], kind, inputs, (names[0],), options, results))
        for (step, operands), before, after in zip(steps, names, [*names[1:], outputs[0]], strict=True):
            self.graph.layers.append(Operation(after, step, (before, *operands), (after,), {}, results))

    def _result(self, index: int) -> binding.DeclaredResult:
        model = self.model
        return binding.DeclaredResult(_open_shape(model, index), model.dtype(index), model.quant(index))

    def _fold(self, operator: Any) -> bool:
        """LiteRT computes constants by operators that have no mapping, as when it unpacks sparse weights."""
        used = [index for index in indices(operator.inputs) if index >= 0]
        if not used or not all(index not in self._made and self.model.is_constant(index) for index in used):
            return False
        root, graph = copy.copy(self.model.root), copy.copy(self.model.graph)
        graph.operators, graph.inputs, graph.outputs = [operator], [], indices(operator.outputs)
        root.subgraphs, root.signatureDefs = [graph], None
        arrays: dict[int, Array] = interpreter.run(LiteModel(root), {})[0]
        found = all(index in arrays for index in graph.outputs)
        self.reader.graph.constants |= {self.name(index): arrays[index] for index in graph.outputs if found}
        return found


def _open_shape(model: LiteModel, index: int) -> tuple[int | None, ...]:
    sizes = indices(model.graph.tensors[index].shapeSignature) or model.shape(index)
    return tuple(None if size < 0 else size for size in sizes)


def _short_name(model: LiteModel, index: int) -> str:
    """The converter joins the names of all the ops that it fused."""
    return model.name(index).partition(";")[0] or f"tensor{index}"


def _ports(model: LiteModel, side: str) -> dict[str, int]:
    """The model's inputs or outputs, by the names in its signature where it has one."""
    signature = next((found for found in model.root.signatureDefs or () if not found.subgraphIndex), None)
    named = {
        port.tensorIndex: (port.name or b"").decode(errors="replace") for port in getattr(signature, side, None) or ()
    }
    ports: dict[str, int] = {}
    for index in indices(getattr(model.graph, side)):
        name = named.get(index) or _short_name(model, index)
        ports[f"{name}_{index}" if name in ports else name] = index
    return ports
