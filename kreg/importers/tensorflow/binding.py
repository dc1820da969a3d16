"""Binds a TensorFlow operation to its inputs: by its mapping, or else as the registry's op of its name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.cases.captured import NO_ENTRY
from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks import oracle
from kreg.frameworks.roles import plays, roles
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Operation
from kreg.graph.value import NeedsHost
from kreg.importers.mappings import call_by_tensorflow_names, mapping_for
from kreg.importers.tensorflow import plumbing
from kreg.registry import Registry


@dataclass(frozen=True)
class _GraphTensors:
    g: Builder

    def array(self, x: Value) -> Array:
        return x.array

    def constant(self, array: Array) -> Value:
        return self.g.constant(array)

    def zeros_like(self, x: Value) -> Value:
        return self.g.constant(np.zeros(x.shape), x.dtype)

    def stack(self, items: list[Value]) -> Value:
        return self.g.call(roles()["stand_in"]["stack"], items, name=f"{self.g.label}:0")

    def unstack(self, x: Value) -> list[Value]:
        return self.g.call(roles()["stand_in"]["unstack"], x, num=x.shape[0])


def bind(g: Builder, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
    if (steered := plumbing.steer(_GraphTensors(g), operation, inputs)) is not None:
        return steered
    constant = all(x.const for x in inputs)
    try:
        return _by_registry(g, operation, inputs)
    except Unsupported:
        if plays(operation.op, "seeded") and not constant:
            raise NeedsHost("it has no kernel") from None
        if not constant or plays(operation.op, "random") or plays(operation.op, "assigns"):
            raise
        return _by_tensorflow(g, operation, inputs)


def refusal(registry: Registry, operation: Operation) -> str:
    if mapping := mapping_for(registry, "tensorflow", operation.op):
        return mapping.table.refuse or ""
    covered = plumbing.handles(operation.op) or registry.find(operation.op) or plays(operation.op, "seeded")
    return "" if covered else roles()["uncovered"].get(operation.op, NO_ENTRY)


def _by_registry(g: Builder, operation: Operation, inputs: list[Value]) -> Sequence[Any]:
    arguments: oracle.Arguments = operation.details
    if mapping := mapping_for(g.registry, "tensorflow", operation.op):
        defaults = {name: operation.attrs[name] for name in arguments.defaulted}
        return mapping.apply(g, inputs, operation.attrs, defaults, {"outputs": len(operation.outputs)})
    if not (op := g.registry.find(operation.op)):
        raise Unsupported(roles()["uncovered"].get(operation.op, NO_ENTRY))
    attrs = {
        name: value for name, value in operation.attrs.items() if name in op.attrs or name not in arguments.defaulted
    }
    names = [f"{g.label}:{index}" for index in range(len(operation.outputs))]
    return call_by_tensorflow_names(g, op, arguments.named(inputs), attrs, names=names)


def _by_tensorflow(g: Builder, operation: Operation, inputs: list[Value]) -> list[Value]:
    """Arithmetic on shapes may use any op. TensorFlow's answers are cached."""
    if operation.details.stateful or any(x.dtype == "object" for x in inputs):
        raise Unsupported("it has side effects, or works on strings or tables, which kreg does not run")
    try:
        results = oracle.run(operation.op, operation.details.named([x.array for x in inputs]), operation.attrs)
    except oracle.Refused as error:
        raise KregError(str(error)) from None
    return [g.constant(array, array.dtype.name) for array in results]
