"""Binds a LiteRT operator to its inputs, by its [tflite.NAME] mapping."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Quant, Shape
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Operation
from kreg.graph.value import any_open
from kreg.importers.mappings import OpMapping, call_by_tensorflow_names, mapping_for
from kreg.registry import Registry


@dataclass
class DeclaredResult:
    """What the file says of an operator's output. A hook's `graph.node(..., into=y)` gives it its `value`."""

    open_shape: tuple[int | None, ...]
    dtype: str
    quant: Quant | None
    value: Value | None = None

    @property
    def shape(self) -> Shape:
        if self.value:
            return self.value.shape
        if None in self.open_shape:
            raise Unsupported("its mapping needs the shape of its result, which the model leaves open")
        return self.open_shape  # type: ignore[return-value]


class NodeAdder:
    """A hook's `graph`: it adds ops by TensorFlow's argument names."""

    def __init__(self, g: Builder) -> None:
        self.g = g

    def constant(self, values: Any, dtype: str = "int32", quant: Quant | None = None) -> Value:
        return self.g.constant(values, dtype, quant)

    def value(self, name: str, array: Any, quant: Quant | None = None, const: bool = False) -> Value | DeclaredResult:
        """A constant, or else a result that is like the array."""
        array = np.asarray(array)
        return (
            self.constant(array, array.dtype.name, quant)
            if const
            else DeclaredResult(array.shape, array.dtype.name, quant)
        )

    def node(
        self,
        op: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        into: DeclaredResult | Sequence[DeclaredResult] | None = None,
    ) -> Value:
        """Adds a node, and returns its first output."""
        targets = [into] if isinstance(into, DeclaredResult) else list(into or ())
        given = {name: _settled(value) for name, value in inputs.items() if value is not None}
        flat = [item for value in given.values() for item in (value if isinstance(value, list) else [value])]
        quant = targets[0].quant if targets else None
        entry = self.g.registry.op(op, bool(quant) or any(value.quant for value in flat))
        results = call_by_tensorflow_names(self.g, entry, given, attrs or {}, quant, [self.g.label] * bool(targets))
        for target, result in zip(targets, results, strict=False):
            target.value = result
        return results[0]


def _settled(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_settled(item) for item in value]
    return value.value if isinstance(value, DeclaredResult) else value


def bind(g: Builder, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
    if reason := refusal(g.registry, operation):
        raise Unsupported(reason)
    mapping = mapping_for(g.registry, "tflite", operation.op)
    assert mapping
    declared, options = [replace(result) for result in operation.details], dict(operation.attrs)
    position, activation = mapping.table.bias, options.get("fused_activation_function", "NONE")
    has_bias = position is not None and position < len(inputs) and not options.pop("bias_apart", False)
    scope = {"bias": inputs[position or 0] if has_bias else None} | options
    scope["fused"] = {} if activation == "NONE" else {"activation": activation}
    scope |= {"g": g, "graph": NodeAdder(g), "inputs": inputs, "outputs": declared, "y": declared[0]}
    scope["x"] = inputs[0] if inputs else None
    if mapping.hook:
        mapping.hook.require_fixed_sizes(lambda: any_open(inputs))
    returned = mapping.hook(scope | mapping.table.given) if mapping.hook else _by_table(mapping, scope)
    results = [result.value for result in declared] if declared[0].value else _settled(returned)
    results = [result for result in (results if isinstance(results, list) else [results]) if result is not None]
    if not results or not all(isinstance(result, Value) for result in results):
        raise KregError(f"{mapping.where}.hook: must return its results, or make them with graph.node(..., into=y)")
    for result, wanted in zip(results, declared, strict=False):
        if result.dtype != wanted.dtype.replace("int4", "int8"):
            raise Unsupported(f"its mapping gives {result.dtype}, and the model has {wanted.dtype}")
    return results


def refusal(registry: Registry, operation: Operation) -> str:
    if mapping := mapping_for(registry, "tflite", operation.op):
        return mapping.table.refuse or ""
    return f"the registry has no [tflite.{operation.op}] mapping"


def _by_table(mapping: OpMapping, scope: dict[str, Any]) -> Value:
    names, inputs, graph = mapping.table.inputs, scope["inputs"], scope["graph"]
    if not mapping.table.op:
        return _from_shapes(scope["g"], inputs[0], scope["y"])
    if len(names) == 1 and names[0].endswith("*"):
        arguments: dict[str, Any] = {names[0][:-1]: inputs}
    elif len(names) == len(inputs):
        arguments = dict(zip(names, inputs, strict=True))
    else:
        raise Unsupported(f"{mapping.where} names {len(names)} inputs, and the operator has {len(inputs)}")
    arguments |= {name: graph.constant(expr(scope)) for name, expr in mapping.constants.items()}
    attrs = {name: expr(scope) for name, expr in mapping.attrs.items()}
    return graph.node(mapping.table.op, arguments, attrs | mapping.table.given | scope["fused"], scope["outputs"])


def _from_shapes(g: Builder, x: Value, y: DeclaredResult) -> Value:
    """For `constant = true`: a vector is the input's shape, and a scalar its rank."""
    return g.constant(x.shape if y.open_shape else x.rank, y.dtype)
