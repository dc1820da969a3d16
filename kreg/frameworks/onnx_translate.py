"""Translates an ONNX model, for given input shapes, into a graph of the registry's ops."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Tensor
from kreg.frameworks import onnx_model
from kreg.frameworks.onnx_builder import Builder, Value
from kreg.frameworks.onnx_mappings import OpMapping
from kreg.frameworks.onnx_model import onnx
from kreg.registry import Registry
from kreg.store.pack import Graph, Node

_MAX_DEPTH = 32  # of functions and branches inside one another


@dataclass(frozen=True)
class _Scope:
    """A graph or a function's body."""

    values: MutableMapping[str, Value]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # the caller's AttributeProtos, in a function
    depth: int = 0


class Translator:
    """With `results`, which holds the model's own values, a node that is refused stays in the graph as uncovered."""

    def __init__(
        self,
        registry: Registry,
        model: onnx.ModelProto,
        feeds: Mapping[str, Array] | None = None,
        results: Mapping[str, Any] | None = None,
    ) -> None:
        self.builder = Builder(registry, feeds)
        self.values: dict[str, Value] = {}  # by the model's own names
        self._model, self._results = model, results
        self._functions = {(function.domain, function.name): function for function in model.functions}

    def translate(self, inputs: Mapping[str, Tensor], fixed: Mapping[str, Array], outputs: Sequence[str]) -> Graph:
        """`fixed` are inputs that become constants."""
        builder, graph = self.builder, self.builder.graph
        for name, tensor in inputs.items():
            if tensor.dtype not in DTYPES and self._results is None:
                raise Unsupported(f"the input {name} is {tensor.dtype}; the types are {', '.join(DTYPES)}")
            self.values[name] = builder.declare(name, tensor)
            graph.inputs[name] = self.values[name].name
        self.values |= {name: builder.constant(array, name=name) for name, array in fixed.items()}
        scope = _Scope(self.values, onnx_model.opsets(self._model))
        self._initialize(self._model.graph, scope)
        for node in _needed(self._model.graph, outputs):
            builder.label = node.name or next(filter(None, node.output), node.op_type)
            try:
                self._node(node, scope)
            except KregError as error:
                if self._results is None or not isinstance(error, Unsupported):
                    raise type(error)(f"the {node.op_type} node {builder.label}: {error}") from None
                self._leave_uncovered(node, str(error), self._results)
        for name in outputs:
            if name not in self.values and name not in (self._results or ()):
                raise KregError(f'nothing in the model computes "{name}"{suggestion(name, self.values)}')
            builder.label = name
            graph.outputs[name] = builder.dense(self.values[name]).name if name in self.values else name
        return _pruned(graph)

    def _initialize(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        if graph.sparse_initializer:
            raise Unsupported("sparse initializers are not supported")
        for tensor in graph.initializer:
            if scope.depth or tensor.name not in scope.values:
                scope.values[tensor.name] = self.builder.constant(onnx_model.to_array(tensor), name=tensor.name)

    def _leave_uncovered(self, node: onnx.NodeProto, reason: str, results: Mapping[str, Any]) -> None:
        builder = self.builder
        inputs = [builder.dense(self.values[name]).name if name in self.values else name for name in _reads(node)]
        for name in node.output:
            if isinstance(array := results.get(name), np.ndarray):
                self.values[name] = builder.declare(name, Tensor(array.shape, array.dtype.name))
        outputs = [self.values[name].name if name in self.values else name for name in node.output if name]
        builder.graph.nodes.append(
            Node(builder.label, node.op_type, {"inputs": inputs}, outputs, {"uncovered": reason})
        )

    def _look_up(self, name: str, scope: _Scope) -> Value:
        if name in scope.values:
            return scope.values[name]
        if name in (self._results or ()):
            raise Unsupported(f"its input {name} is not a tensor")
        raise KregError(f'nothing before it computes its input "{name}"')

    def _node(self, node: onnx.NodeProto, scope: _Scope) -> None:
        if scope.depth > _MAX_DEPTH:
            raise Unsupported(f"functions and branches nest more than {_MAX_DEPTH} deep")
        node = _resolved(node, scope.attributes)
        inputs = [self._look_up(name, scope) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = self._dispatch(node, inputs, scope)
        if absent := [name for name in node.output[len(results) :] if name]:
            raise Unsupported(f"its output {absent[0]} is not supported")
        scope.values.update({name: value for name, value in zip(node.output, results, strict=False) if name and value})

    def _dispatch(self, node: onnx.NodeProto, inputs: list[Value | None], scope: _Scope) -> Sequence[Value | None]:
        registry, domain = self.builder.registry, "" if node.domain == "ai.onnx" else node.domain
        name, version = f"{domain}.{node.op_type}".lstrip("."), scope.opsets.get(domain)
        if version is None:
            raise KregError(f'the model imports no opset for the domain "{domain}"')
        if name == "If" and inputs and inputs[0]:
            return self._branch(node, inputs[0], scope)
        schema = _schema(node.op_type, version, domain)
        mapping = OpMapping(registry, name) if name in registry.sections["onnx"] else None
        nested = any(attribute.HasField("g") for attribute in node.attribute)
        if schema and not (nested or (mapping and mapping.table.refuse)) and all(x.const for x in inputs if x):
            try:
                return self._fold(node, inputs, scope)
            except Unsupported:
                if not mapping:
                    raise
        if mapping:
            if schema and schema.since_version > mapping.table.until:
                raise Unsupported(f"it changed in opset {schema.since_version}; export for {mapping.table.until}")
            attrs = {attribute.name: onnx_model.attribute_value(attribute) for attribute in node.attribute}
            defaults = {key: onnx_model.attribute_value(value) for key, value in _defaults(schema).items()}
            facts = {"opset": version, "outputs": len(node.output)}
            return mapping.apply(self.builder, inputs, attrs, defaults, facts)
        function = self._functions.get((node.domain, node.op_type)) or _body(schema, node, inputs, version)
        if function is None:
            raise Unsupported(f"the registry has no [onnx.{name}] mapping")
        return self._inline(function, node, inputs, scope, _defaults(schema))

    def _fold(self, node: onnx.NodeProto, inputs: list[Value | None], scope: _Scope) -> list[Value | None]:
        arrays = {name: value.array for name, value in zip(node.input, inputs, strict=False) if value}
        wanted = [name for name in node.output if name]
        results = onnx_model.evaluate(onnx_model.model_of(node, arrays, scope.opsets), arrays, wanted)
        if not all(isinstance(result, np.ndarray) for result in results.values()):
            raise Unsupported("its result is not a tensor")
        return [self.builder.constant(results[name], name=name) if name else None for name in node.output]

    def _branch(self, node: onnx.NodeProto, condition: Value, scope: _Scope) -> list[Value]:
        branches = {attribute.name: attribute.g for attribute in node.attribute}
        if condition.size != 1 or branches.keys() != {"then_branch", "else_branch"}:
            raise KregError("it needs one condition and two branches")
        graph = branches["then_branch" if condition.array.item() else "else_branch"]
        inner = replace(scope, values=ChainMap({}, scope.values), depth=scope.depth + 1)
        self._initialize(graph, inner)
        for each in graph.node:
            self._node(each, inner)
        return [self._look_up(output.name, inner) for output in graph.output]

    def _inline(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, inputs: list, scope: _Scope, defaults: dict
    ) -> list[Value | None]:
        attributes = defaults | {
            attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)
        }
        values = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        absent = set(function.input) - values.keys()
        inner = _Scope(values, {**scope.opsets, **onnx_model.opsets(function)}, attributes, scope.depth + 1)
        wanted = [formal for formal, actual in zip(function.output, node.output, strict=False) if actual]
        for each in _needed(function, wanted):
            if absent.intersection(each.input):
                each = _with_inputs(each, ["" if name in absent else name for name in each.input])
            try:
                self._node(each, inner)
            except KregError as error:
                raise type(error)(f"{each.op_type}, in its function: {error}") from None
        return [self._look_up(name, inner) if name in wanted else None for name in function.output]


def _schema(op_type: str, version: int, domain: str) -> Any:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _defaults(schema: Any) -> dict[str, onnx.AttributeProto]:
    attributes = schema.attributes.items() if schema else ()
    return {name: attribute.default_value for name, attribute in attributes if attribute.default_value.type}


def _body(schema: Any, node: onnx.NodeProto, inputs: Sequence[Value | None], version: int) -> Any:
    """The function that defines a standard op in terms of others, if it has one."""
    if schema is None:
        return None

    def nearest(versions: Sequence[int]) -> int:
        return max((each for each in versions if each <= version), default=min(versions))

    if schema.has_context_dependent_function:
        types = [
            onnx.helper.make_tensor_type_proto(onnx_model.type_code(x.dtype), x.shape) if x else onnx.TypeProto()
            for x in inputs
        ]
        chosen = nearest(schema.context_dependent_function_opset_versions)
        serialized = [each.SerializeToString() for each in types]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                chosen, node.SerializeToString(), serialized
            )
        except Exception as error:  # ONNX's C++ raises several kinds
            raise KregError(onnx_model.first_line(error)) from None
    else:
        body = schema.has_function and schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    return onnx.FunctionProto.FromString(body) if body else None


def _with_inputs(node: onnx.NodeProto, inputs: Sequence[str]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = inputs
    return copy


def _resolved(node: onnx.NodeProto, attributes: Mapping[str, Any]) -> onnx.NodeProto:
    """The node, with the caller's values for the attributes that refer to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    copy = _with_inputs(node, node.input)
    del copy.attribute[:]
    for attribute in node.attribute:
        source = attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            copy.attribute.append(source)
            copy.attribute[-1].name = attribute.name
    return copy


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {x.name for x in (*graph.input, *graph.initializer)} | {x for each in graph.node for x in each.output}
        used = [*(name for each in graph.node for name in _reads(each)), *(output.name for output in graph.output)]
        names += [name for name in used if name not in own]
    return list(filter(None, names))


def _needed(graph: onnx.GraphProto | onnx.FunctionProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    wanted, nodes = set(outputs), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(_reads(node))
            nodes.append(node)
    return nodes[::-1]


def _pruned(graph: Graph) -> Graph:
    """Without what no output needs, and without tensors of types that a pack cannot hold."""
    wanted, nodes = set(graph.outputs.values()), []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs):
            wanted.update(node.outputs, *([x] if isinstance(x, str) else x for x in node.inputs.values()))
            nodes.append(node)
    wanted.update(graph.inputs.values())
    tensors = {name: tensor for name, tensor in graph.tensors.items() if name in wanted and tensor.dtype in DTYPES}
    return replace(graph, nodes=nodes[::-1], tensors=tensors)
