"""Builds a net op by op, inferring shapes and folding constants on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kreg.cases.references import make_problem
from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Quant, Tensor
from kreg.graph.arguments import split_arguments, typed_inputs
from kreg.graph.net import Layer, Net, evaluate, grouped_inputs, stored
from kreg.registry import Registry


@dataclass(frozen=True)
class Value:
    """A tensor of a net under construction."""

    builder: "Builder"
    name: str

    @property
    def tensor(self) -> Tensor:
        return self.builder.net.tensors[self.name]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def rank(self) -> int:
        return self.tensor.rank

    @property
    def const(self) -> bool:
        return self.tensor.const

    @property
    def quant(self) -> Quant | None:
        return self.tensor.quant

    @property
    def array(self) -> Array:
        if not self.const:
            raise KregError(f"the values of {self.name} are not known until the graph runs")
        return self.builder.net.constants[self.name]

    @property
    def layer(self) -> Layer | None:
        return self.builder.producers.get(self.name) or self.builder.net.folded.get(self.name)

    @property
    def op(self) -> str | None:
        """The op that computes it, if any."""
        return self.layer.problem.op if self.layer else None

    @property
    def attrs(self) -> dict[str, Any]:
        return self.layer.problem.attrs if self.layer else {}

    @property
    def inputs(self) -> dict[str, Any]:
        """Its op's inputs, by kernel name."""
        if not self.layer:
            return {}
        values = {name: Value(self.builder, source) for name, source in self.layer.inputs.items()}
        return grouped_inputs(self.builder.registry.op_of(self.layer.problem), values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.array, dtype)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<{self.name}: {self.dtype} {self.shape}>"


class Builder:
    """`builder.Conv2D(x, w, strides=...)` adds an op, as `kreg.ops` would run it, and returns its Value(s)."""

    def __init__(self, registry: Registry, net: Net | None = None) -> None:
        self.registry, self.net = registry, net or Net()
        self.producers: dict[str, Layer] = {name: layer for layer in self.net.layers for name in layer.outputs.values()}

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32", quant: Quant | None = None) -> Value:
        value = self._value(name, Tensor(tuple(shape), dtype, quant=quant))
        self.net.inputs[name] = value.name
        return value

    def constant(self, array: Any, name: str = "constant", quant: Quant | None = None) -> Value:
        """float64 is rounded to float32."""
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        value = self._value(name, Tensor(array.shape, array.dtype.name, True, quant))
        self.net.constants[value.name] = array
        return value

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        return partial(self.call, op)

    def call(self, op_name: str, /, *args: Any, output_quant: Quant | None = None, **keywords: Any) -> Any:
        given = [item for v in (*args, *keywords.values()) for item in (v if isinstance(v, list | tuple) else [v])]
        quantized = bool(output_quant) or any(isinstance(value, Value) and value.quant for value in given)
        op = self.registry.op(op_name, quantized)
        inputs, attrs = split_arguments(op, args, keywords)
        typed = typed_inputs(op, op.flatten(inputs), (Value,))
        values = {name: value if isinstance(value, Value) else self.constant(value) for name, value in typed.items()}
        if any(value.builder.net is not self.net for value in values.values()):
            raise KregError(f"{op.name} was given a tensor of another graph")
        specs = grouped_inputs(op, {name: value.tensor for name, value in values.items()})
        problem = make_problem(self.registry, op, specs, attrs, output_quant=output_quant)
        name = keywords.get("name") or op.name
        outputs = {key: self._value(name, tensor) for key, tensor in problem.outputs.items()}
        names = {key: value.name for key, value in outputs.items()}
        name = next(iter(names.values()))
        self.add(Layer(name, problem, {key: value.name for key, value in values.items()}, names, (name,)))
        grouped = op.group(outputs)
        results = [grouped[key] for key in op.table.outputs]
        return results[0] if len(results) == 1 else tuple(results)

    def add(self, layer: Layer) -> None:
        """Appends a layer whose tensors are known, or computes it now if all its inputs are constant."""
        net = self.net
        if not all(name in net.constants for name in layer.inputs.values()):
            net.layers.append(layer)
            self.producers.update(dict.fromkeys(layer.outputs.values(), layer))
            return
        results = evaluate(self.registry, layer.problem, {k: net.constants[v] for k, v in layer.inputs.items()})
        for key, name in layer.outputs.items():
            net.tensors[name] = replace(net.tensors[name], const=True)
            net.constants[name], net.folded[name] = stored(results[key], net.tensors[name]), layer

    def finish(self, outputs: Mapping[str, Value]) -> Net:
        self.net.outputs = {name: value.name for name, value in outputs.items()}
        return self.net.pruned()

    def _value(self, name: str, tensor: Tensor) -> Value:
        while name in self.net.tensors:
            name = f"{name}#{len(self.net.tensors)}"
        self.net.tensors[name] = tensor
        return Value(self, name)
