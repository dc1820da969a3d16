"""Computes layers on the host, by their ops' references."""

from collections.abc import Callable, Mapping

import numpy as np

from kreg.cases.references import reference
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import numpy_dtype
from kreg.core.problem import Problem, Tensor
from kreg.graph.graph import Layer
from kreg.registry import Registry

Known = Callable[[str], Array | None]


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


def value_of(
    registry: Registry, producers: Mapping[str, Layer], name: str, known: Known, values: Arrays, rounded: bool = False
) -> Array:
    """Evaluates layers back to the tensors that are in `values` or `known`, and adds their results to `values`.

    With `rounded`, each result is put in its tensor's type, as a run would.
    """
    pending = [name]
    while pending:
        wanted = pending[-1]
        if wanted in values:
            pending.pop()
        elif (array := known(wanted)) is not None:
            values[wanted] = array
        else:
            layer = producers[wanted]
            pending += (missing := [source for source in layer.inputs.values() if source not in values])
            if not missing:
                results = evaluate(registry, layer.problem, {key: values[at] for key, at in layer.inputs.items()})
                for key, tensor in layer.outputs.items():
                    values[tensor] = stored(results[key], layer.problem.outputs[key]) if rounded else results[key]
    return values[name]
