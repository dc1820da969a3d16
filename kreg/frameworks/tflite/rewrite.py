"""Changes made to a model before it runs, so that LiteRT itself computes the tensors that kreg's nodes need."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from kreg.frameworks.tflite.model import LiteModel, indices

Biases = Mapping[str, int | None]  # for each kind of operator that has a mapping, the position of its bias


def keep_needed(model: LiteModel, outputs: list[int]) -> None:
    """Drops the operators that do not feed `outputs`. One without outputs acts on state, and stays."""
    needed, kept = set(outputs), []
    for operator in reversed(model.graph.operators):
        if not indices(operator.outputs) or needed.intersection(indices(operator.outputs)):
            needed.update(indices(operator.inputs))
            kept.append(operator)
    model.graph.operators, model.graph.outputs = kept[::-1], outputs
    model.root.signatureDefs = None


def is_float(model: LiteModel, operator: Any) -> bool:
    return [model.dtype(index) for index in indices(operator.outputs)] == ["float32"]


def widen_weights(model: LiteModel, biases: Biases) -> int:
    """Gives float operators float weights, and others 8-bit for 4-bit ones. Returns the number of the former.

    With dynamic-range weights LiteRT would quantise each input as it goes, which no float kernel can match.
    """
    count = 0
    for operator in model.graph.operators:
        inputs = operator.inputs = indices(operator.inputs)
        if len(inputs) < 2 or model.kind(operator) not in biases:
            continue
        for position, index in enumerate(inputs):
            quant = model.quant(index) if index >= 0 and model.is_constant(index) else None
            if not quant or model.graph.tensors[index].sparsity:
                continue
            if is_float(model, operator):
                stored = model.array(index)
                along = [-1 if axis == quant.axis else 1 for axis in range(stored.ndim)]
                weights = (stored - np.reshape(quant.zero_point, along)) * np.reshape(quant.scale, along)
                inputs[position] = model.add_constant(model.name(index), weights.astype(np.float32))
                count += 1
            elif model.dtype(index) == "int4":
                inputs[position] = model.add_constant(model.name(index), model.array(index), quant)
    return count


def bias_of(operator: Any, position: int | None) -> int | None:
    inputs = indices(operator.inputs)
    return inputs[position] if position is not None and position < len(inputs) and inputs[position] >= 0 else None


def add_bare_copies(model: LiteModel, biases: Biases) -> dict[int, int]:
    """Repeats each float operator without its bias and activation. Returns the copies' outputs, by the originals'."""
    bare = {}
    for operator in list(model.graph.operators):
        if model.kind(operator) not in biases or not is_float(model, operator):
            continue
        position = biases[model.kind(operator)]
        bias, activated = bias_of(operator, position), getattr(operator.builtinOptions, "fusedActivationFunction", 0)
        if (bias is None and not activated) or any(model.graph.tensors[i].isVariable for i in indices(operator.inputs)):
            continue
        twin, (output,) = copy.deepcopy(operator), indices(operator.outputs)
        if bias is not None:
            twin.inputs[position] = model.add_constant("zeros", np.zeros(model.shape(bias), np.float32))
        if activated:
            twin.builtinOptions.fusedActivationFunction = 0
        bare[output] = model.add_tensor("bare", model.shape(output), "float32")
        twin.outputs = [bare[output]]
        model.graph.operators.append(twin)
    return bare
