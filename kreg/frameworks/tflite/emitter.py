"""What a [tflite.NAME] hook works with: values, and a graph to add nodes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import Unsupported
from kreg.core.problem import Quant, Shape, Tensor, freeze
from kreg.registry import Registry
from kreg.store.pack import Node, PackWriter


@dataclass(eq=False)
class Value:
    """A tensor with its captured values. `op` and `inputs` say which node made it."""

    name: str
    array: Array
    quant: Quant | None = None
    const: bool = False
    op: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> str:
        return self.array.dtype.name


class Emitter:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.nodes: list[Node] = []
        self.values: dict[str, Value] = {}
        self.prefix = ""  # for the names of new values
        self._taken: dict[str, int] = {}

    def unique(self, name: str) -> str:
        while name in self._taken:
            self._taken[name] += 1
            name = f"{name}_{self._taken[name]}"
        self._taken[name] = 0
        return name

    def add(self, value: Value) -> Value:
        self.values[value.name] = value
        return value

    def value(self, name: str, array: Any, quant: Quant | None = None, const: bool = False) -> Value:
        return self.add(Value(self.unique(f"{self.prefix}/{name}"), np.asarray(array, order="C"), quant, const))

    def constant(self, values: Any, dtype: str = "int32", quant: Quant | None = None) -> Value:
        return self.value("constant", np.asarray(values, dtype), quant, const=True)

    def node(
        self,
        op: str,
        inputs: Mapping[str, Value | Sequence[Value] | None],
        attrs: Mapping[str, Any] | None = None,
        into: Value | Sequence[Value] | None = None,
    ) -> Value:
        """Adds a node, and returns its first output. Without `into`, the op's reference computes that."""
        given = {arg: value for arg, value in inputs.items() if value is not None}
        into = into or self.value(op, self._evaluate(op, given, attrs or {}))
        outputs = [into] if isinstance(into, Value) else list(into)
        for output in outputs:
            output.op, output.inputs = op, given
        names = {arg: v.name if isinstance(v, Value) else [item.name for item in v] for arg, v in given.items()}
        self.nodes.append(Node(outputs[0].name, op, names, [output.name for output in outputs], freeze(attrs or {})))
        return outputs[0]

    def _evaluate(self, name: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> Array:
        op = self._registry.op(name)
        if not op.ref or any(not isinstance(value, Value) or value.quant for value in inputs.values()):
            raise Unsupported(f"the values that {name} gives cannot be worked out here")
        params = {own: inputs[theirs].array for own, theirs in op.table.params.items()}
        arrays = {own: inputs[theirs].array for own, theirs in op.inputs.items() if theirs in inputs}
        specs = {own: Tensor(array.shape, array.dtype.name) for own, array in arrays.items()}
        problem = self._registry.problem(name, specs, {**attrs, **params})
        wide = {own: a.astype(np.float64) if DTYPES[a.dtype.name].is_float else a for own, a in arrays.items()}
        with np.errstate(all="ignore"):
            result = op.ref(self._registry.scope(problem) | wide)
            return np.asarray(result, next(iter(problem.outputs.values())).dtype)

    def write(self, writer: PackWriter, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        """Writes the nodes that feed `outputs`."""
        needed, kept = {*inputs.values(), *outputs.values()}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                kept.append(node)
                needed.update(node.outputs, *([v] if isinstance(v, str) else v for v in node.inputs.values()))
        for name, value in self.values.items():
            if name in needed:
                writer.add(name, value.array, const=value.const, quant=value.quant)
        writer.graph.nodes, writer.graph.inputs, writer.graph.outputs = kept[::-1], dict(inputs), dict(outputs)
