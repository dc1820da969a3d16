"""A graph of problems, with its constants."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kreg.cases.references import reference
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import numpy_dtype
from kreg.core.problem import Problem, Tensor
from kreg.registry import Op, Registry


@dataclass(frozen=True, eq=False)
class Layer:
    """A problem, wired up: `inputs` and `outputs` map its kernel names to the net's tensor names.

    The problem may see a tensor under another shape of the same size.
    """

    name: str
    problem: Problem
    inputs: dict[str, str]
    outputs: dict[str, str]
    nodes: tuple[str, ...] = ()  # the model's nodes that it stands for
    rules: tuple[str, ...] = ()  # the fusion rules that made it

    @property
    def output(self) -> str:
        return next(iter(self.outputs.values()))

    @property
    def title(self) -> str:
        return "+".join([self.problem.op, *(step.op for step in self.problem.epilogue)])


@dataclass
class Net:
    """Layers are in running order."""

    layers: list[Layer] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    constants: Arrays = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # the caller's name for it, to tensor name
    outputs: dict[str, str] = field(default_factory=dict)
    folded: dict[str, Layer] = field(default_factory=dict)  # how constants were computed, for rules to match
    rewrites: tuple[str, ...] = ()  # the rules that have rewritten it

    def copy(self, layers: Iterable[Layer]) -> "Net":
        tables = (self.tensors, self.constants, self.inputs, self.outputs, self.folded)
        return Net(list(layers), *(dict(table) for table in tables))  # type: ignore[arg-type]

    def uses(self) -> Counter[str]:
        """How often each tensor is read. Being an output counts once."""
        return Counter([*(name for layer in self.layers for name in layer.inputs.values()), *self.outputs.values()])

    def needed_layers(self) -> list[Layer]:
        needed, kept = set(self.outputs.values()), []
        for layer in reversed(self.layers):
            if needed.intersection(layer.outputs.values()):
                needed.update(layer.inputs.values())
                kept.append(layer)
        return kept[::-1]

    def pruned(self) -> "Net":
        """Without the layers and constants that no output needs."""
        net = replace(self, layers=self.needed_layers())
        needed = {*net.uses(), *(name for layer in self.folded.values() for name in layer.inputs.values())}
        return replace(net, constants={name: array for name, array in self.constants.items() if name in needed})


def is_view(registry: Registry, layer: Layer) -> bool:
    """Whether the layer's output is its first input's bytes."""
    return registry.op_of(layer.problem).table.view and len(layer.outputs) == 1 and not layer.problem.epilogue


def grouped_inputs(op: Op, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The op's own inputs, with lists put together again."""
    grouped = op.group(flat)
    return {name: grouped[name] for name in op.inputs if grouped.get(name) is not None}


def stored(array: Array, tensor: Tensor) -> Array:
    """The array in the tensor's type and shape."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(array).astype(numpy_dtype(tensor.dtype), copy=False).reshape(tensor.shape)


def evaluate(registry: Registry, problem: Problem, arrays: Arrays) -> Arrays:
    """The problem's outputs by its references, epilogue included, with floats unrounded."""
    values = {name: np.asarray(array).reshape(problem.inputs[name].shape) for name, array in arrays.items()}
    results = reference(registry, problem, values)
    if not problem.epilogue:
        return results
    ((output, values["$0"]),) = results.items()
    for number, step in enumerate(problem.epilogue, 1):
        operands = {
            name: values[source] for name, source in zip(registry.op(step.op).inputs, step.operands, strict=True)
        }
        alone = registry.problem(step.op, {name: Tensor(array.shape) for name, array in operands.items()}, step.attrs)
        (values[f"${number}"],) = reference(registry, alone, operands).values()
    return {output: values[f"${len(problem.epilogue)}"]}
