"""Binds an ONNX operation to its inputs: by its mapping, by the function that defines it, or by folding it."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from kreg.core.errors import KregError, Unsupported
from kreg.frameworks import onnx_model
from kreg.frameworks.onnx_model import onnx
from kreg.graph.builder import Builder, Value
from kreg.graph.code import Code
from kreg.graph.graph import Operation
from kreg.importers.mappings import mapping_for
from kreg.importers.onnx.reading import NameScope, NodeDetails, OnnxReader
from kreg.registry import Registry


def bind(g: Builder, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
    details: NodeDetails = operation.details
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    mapping, node = mapping_for(g.registry, "onnx", operation.op), details.node
    if node is None:
        assert mapping
        return mapping.apply(g, inputs, operation.attrs, {}, {})
    version, schema = _version(details), _schema_of(details)
    folds = schema and all(x is None or (isinstance(x, Value) and x.const) for x in inputs)
    folds = folds and not (mapping and mapping.table.refuse) and not _is_random(schema)
    if mapping:
        if schema and schema.since_version > mapping.table.until:
            raise Unsupported(f"it changed in opset {schema.since_version}; export for {mapping.table.until}")
        attrs = {attribute.name: onnx_model.attribute_value(attribute) for attribute in node.attribute}
        defaults = {key: onnx_model.attribute_value(value) for key, value in _defaults(schema).items()}
        try:
            return mapping.apply(g, inputs, attrs, defaults, {"opset": version, "outputs": len(node.output)})
        except KregError as error:
            if not folds:
                raise
            return _folded(g, details, inputs, error)
    if (function := _body(schema, node, inputs, version)) is not None and not folds:
        return _expanded(g, function, details, inputs, schema)
    missing = Unsupported(f"the registry has no [onnx.{operation.op}] mapping")
    if not folds:
        raise missing
    return _folded(g, details, inputs, missing)


def refusal(registry: Registry, operation: Operation) -> str:
    if mapping := mapping_for(registry, "onnx", operation.op):
        return mapping.table.refuse or ""
    schema = _schema_of(operation.details)
    if schema and (schema.has_function or schema.has_context_dependent_function or not schema.inputs):
        return ""
    return f"the registry has no [onnx.{operation.op}] mapping"


def _folded(g: Builder, details: NodeDetails, inputs: list[Any], failure: KregError) -> list[Value | None]:
    """ONNX's evaluator computes constants of any type, and by ops that have no mapping."""
    node = details.node
    assert node is not None
    arrays = {name: value.array for name, value in zip(node.input, inputs, strict=False) if value}
    wanted = [name for name in node.output if name]
    try:
        results = onnx_model.evaluate(onnx_model.model_of(node, arrays, details.opsets), arrays, wanted)
    except Unsupported:
        raise failure from None
    if not all(isinstance(result, np.ndarray) for result in results.values()):
        raise failure
    return [g.constant(results[name], results[name].dtype.name, name=name) if name else None for name in node.output]


def _expanded(g: Builder, function: Any, details: NodeDetails, inputs: list[Any], schema: Any) -> list[Any]:
    assert details.node is not None
    reader, values = OnnxReader(), {f"input {index}": x for index, x in enumerate(inputs) if x is not None}
    attributes = _defaults(schema) | {attribute.name: attribute for attribute in details.node.attribute}
    names = [name if (name := f"input {index}") in values else "" for index in range(len(inputs))]
    results = reader.read_function(function, names, NameScope(reader.graph, {}, details.opsets, attributes))
    wanted = [name if actual else "" for name, actual in zip(results, details.node.output, strict=False)]
    reader.graph.outputs = {name: name for name in wanted if name}
    values |= {name: g.constant(array, array.dtype.name) for name, array in reader.graph.constants.items()}
    code, place = Code(reader.graph), 0
    while place < code.end:
        place = code.step(place, values, partial(_bind_inside, g), lambda value: value.array)
    return [values.get(name) for name in wanted]


def _bind_inside(g: Builder, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
    try:
        return bind(g, operation, inputs)
    except KregError as error:
        raise type(error)(f"{operation.op}, in its function: {error}") from None


def _domain(details: NodeDetails) -> str:
    return "" if details.node is None or details.node.domain == "ai.onnx" else details.node.domain


def _version(details: NodeDetails) -> int:
    if _domain(details) not in details.opsets:
        raise KregError(f'the model imports no opset for the domain "{_domain(details)}"')
    return details.opsets[_domain(details)]


def _schema_of(details: NodeDetails) -> Any:
    version = details.opsets.get(_domain(details))
    return None if details.node is None else _schema(details.node.op_type, version, _domain(details))


@cache
def _schema(op_type: str, version: int, domain: str) -> Any:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _is_random(schema: Any) -> bool:
    return "seed" in schema.attributes


@cache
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
