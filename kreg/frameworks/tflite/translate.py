"""Captures a .tflite model as TensorFlow-named nodes."""

from typing import Any

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.frameworks.inputs import Slot, feed
from kreg.frameworks.request import Request
from kreg.frameworks.tflite import interpreter, rewrite
from kreg.frameworks.tflite.emitter import Emitter, Value
from kreg.frameworks.tflite.mapping import Mapping, mappings
from kreg.frameworks.tflite.model import Model, indices
from kreg.registry import Registry
from kreg.store.pack import Node, PackWriter

_BIAS = "BIAS"  # the table for the bias of a float operator; its activation has a table like any other operator


def translate(request: Request, registry: Registry, writer: PackWriter) -> None:
    model, known = Model.read(request.model), mappings(registry)
    inputs, outputs = _ports(model, "inputs"), _ports(model, "outputs")
    if request.outputs:
        outputs = {name: _find(model, outputs, name, request) for name in request.outputs}
    fed = feed([_slot(model, name, index, request) for name, index in inputs.items()], request)
    writer.graph.notes += fed.notes
    try:
        rewrite.keep_needed(model, list(outputs.values()))
        operators = list(model.graph.operators)
        if count := rewrite.widen_weights(model, known):
            writer.graph.notes.append(f"{count} dynamic-range weight tensors were dequantised, and run as floats")
        bare = rewrite.add_bare_copies(model, known)
        arrays, lacking = interpreter.run(model, {index: fed.arrays[name] for name, index in inputs.items()})
    except (KregError, ValueError) as error:
        raise KregError(f"{request.model}: {error}") from None
    translator = _Translator(model, known, Emitter(registry), arrays, bare)
    for operator in operators:
        translator.add(operator, lacking)
    ports = ({name: translator.name(index) for name, index in side.items()} for side in (inputs, outputs))
    translator.graph.write(writer, *ports)


def _short_name(model: Model, index: int) -> str:
    """The converter joins the names of all the ops that it fused."""
    return model.name(index).partition(";")[0] or f"tensor{index}"


def _ports(model: Model, side: str) -> dict[str, int]:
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


def _find(model: Model, outputs: dict[str, int], name: str, request: Request) -> int:
    made = [index for operator in model.graph.operators for index in indices(operator.outputs)]
    names = {_short_name(model, index): index for index in made} | {model.name(i): i for i in made} | outputs
    if name not in names:
        raise KregError(f'{request.model}: no operator has an output named "{name}"{suggestion(name, names)}')
    return names[name]


def _slot(model: Model, name: str, index: int, request: Request) -> Slot:
    if model.dtype(index) not in (*DTYPES, "string"):
        raise Unsupported(f"{request.model}: the input {name} is {model.dtype(index)}, which kreg cannot feed")
    sizes = indices(model.graph.tensors[index].shapeSignature) or model.shape(index)
    shape = tuple(None if size < 0 else size for size in sizes)
    return Slot(name, shape, model.dtype(index), model.quant(index), aliases=(model.name(index),))


class _Translator:
    def __init__(
        self, model: Model, known: dict[str, Mapping], graph: Emitter, arrays: dict[int, Array], bare: dict[int, int]
    ) -> None:
        self.model, self.known, self.graph, self.arrays, self.bare = model, known, graph, arrays, bare
        self._names: dict[int, str] = {}
        self._constant = {index for index in range(len(model.graph.tensors)) if model.is_constant(index)}
        self._constant -= {index for operator in model.graph.operators for index in indices(operator.outputs)}

    def name(self, index: int) -> str:
        if index not in self._names:
            name = self._names[index] = self.graph.unique(_short_name(self.model, index))
            if index in self.arrays:
                self.graph.add(Value(name, self.arrays[index], self.model.quant(index), index in self._constant))
        return self._names[index]

    def _value(self, index: int) -> Value:
        if index not in self.arrays:
            raise Unsupported(f"its {self.model.dtype(index)} tensor {self.name(index)} could not be captured")
        return self.graph.values[self.name(index)]

    def add(self, operator: Any, lacking: list[str]) -> None:
        kind, outputs = self.model.kind(operator), indices(operator.outputs)
        used = [index for index in indices(operator.inputs) if index >= 0]
        if not outputs:
            return
        if self._folds(kind, used, outputs):
            self._constant.update(outputs)
            return
        before = len(self.graph.nodes)
        try:
            if kind in lacking:
                raise Unsupported("LiteRT's reference kernels do not have it, so nothing after it was captured")
            self._map(kind, operator)
        except KregError as error:
            del self.graph.nodes[before:]
            sources, results = [self.name(index) for index in used], [self.name(index) for index in outputs]
            self.graph.nodes.append(Node(results[0], kind, {"inputs": sources}, results, {"uncovered": str(error)}))

    def _folds(self, kind: str, used: list[int], outputs: list[int]) -> bool:
        if not all(index in self.arrays for index in outputs):
            return False
        if kind in self.known and self.known[kind].table.constant:
            return True
        # Dequantising 8-bit weights stays a node, so that fusion can run the convolution on integers.
        eight_bit = any(self.model.quant(index) and "int8" in self.model.dtype(index) for index in used)
        dequantises = eight_bit and self.model.dtype(outputs[0]) == "float32"
        return bool(used) and self._constant.issuperset(used) and not dequantises

    def _map(self, kind: str, operator: Any) -> None:
        mapping, options = self._mapping(kind), self.model.options(operator)
        inputs = [self._value(index) if index >= 0 else None for index in indices(operator.inputs)]
        outputs = [self._value(index) for index in indices(operator.outputs)]
        activation, first = options.pop("fused_activation_function", "NONE"), indices(operator.outputs)[0]
        self.graph.prefix = outputs[0].name
        bias_index = rewrite.bias_of(operator, mapping)
        bias = None if bias_index is None else self._value(bias_index)
        if first not in self.bare:
            fused = {} if activation == "NONE" else {"activation": activation}
            self._apply(mapping, inputs, outputs, options | {"bias": options.get("bias", bias), "fused": fused})
            return
        result = self.graph.value(kind.lower(), self.arrays[self.bare[first]])
        self._apply(mapping, inputs, [result], options)
        if bias:
            biased = outputs[0] if activation == "NONE" else self.graph.value("bias", result.array + bias.array)
            self._apply(self._mapping(_BIAS), [result, bias], [biased], {})
            result = biased
        if activation != "NONE":
            self._apply(self._mapping(activation), [result], outputs, {})

    def _mapping(self, kind: str) -> Mapping:
        if kind not in self.known:
            raise Unsupported(f"the registry has no [tflite.{kind}] mapping")
        return self.known[kind]

    def _apply(self, mapping: Mapping, inputs: list[Any], outputs: list[Value], options: dict[str, Any]) -> None:
        scope: dict[str, Any] = {"bias": None, "fused": {}} | options
        scope |= {"graph": self.graph, "inputs": inputs, "outputs": outputs, "y": outputs[0]}
        scope["x"] = inputs[0] if inputs else None
        if mapping.hook:
            mapping.hook(scope)
            return
        names = mapping.table.inputs
        if not mapping.table.op:
            raise Unsupported("its result could not be captured")
        if len(names) == 1 and names[0].endswith("*"):
            arguments: dict[str, Any] = {names[0][:-1]: inputs}
        elif len(names) == len(inputs):
            arguments = dict(zip(names, inputs, strict=True))
        else:
            raise Unsupported(f"{mapping.where} names {len(names)} inputs, and the operator has {len(inputs)}")
        arguments |= {name: self.graph.constant(expr(scope)) for name, expr in mapping.constants.items()}
        attrs = {name: expr(scope) for name, expr in mapping.attrs.items()}
        self.graph.node(mapping.table.op, arguments, attrs | scope["fused"], outputs)
