"""Writes an imported model as a pack: its graph for some inputs, and the framework's values of its tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kreg.capture.gradients import traced_with_gradients
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError
from kreg.graph.evaluator import stored, value_of
from kreg.graph.graph import ImportedModel, Layer, is_view
from kreg.graph.tracing import Traced, traced
from kreg.importers.packs import node_inputs
from kreg.registry import Registry
from kreg.store.pack import FROZEN_DRAWS, FROZEN_SIZES, FROZEN_STATE, Node, PackWriter


def record(registry: Registry, model: ImportedModel, inputs: Arrays, values: Arrays, writer: PackWriter) -> None:
    """`values` are the framework's, by the model's names. A step inside one of its nodes gets its op's reference."""
    if writer.graph.gradients:
        straight, seeds = traced_with_gradients(registry, model, inputs)
        inputs = inputs | seeds
        writer.graph.notes.append("the backward pass starts from seeded gradients of the outputs")
    else:
        straight = traced(registry, model, inputs, values.get)
    graph = straight.graph
    nodes = _nodes(registry, straight, writer)
    arrays = _framework_values(registry, straight, values, model.graph.outputs)
    arrays |= {graph.inputs[key]: x for key, x in straight.feeds.items()}
    producers = {name: layer for layer in straight.layers for name in layer.outputs.values()}
    computed = {name for node in nodes for name in node.outputs}
    ports = {key: graph.inputs[key] for key in inputs if key in graph.inputs}
    reads = [name for node in nodes for name in node_inputs(node)]
    given = set(arrays) | straight.constants.keys()
    for name in dict.fromkeys([*ports.values(), *reads, *sorted(computed), *graph.outputs.values()]):
        if (tensor := graph.tensors.get(name)) and tensor.dtype in DTYPES and name not in writer.graph.tensors:
            array = value_of(registry, producers, name, straight.constants.get, arrays, rounded=True)
            writer.add(name, stored(array, tensor), name not in computed and name not in ports.values(), tensor.quant)
    for key in [key for key, array in inputs.items() if key not in ports and array.dtype.name in DTYPES]:
        writer.add(ports.setdefault(key, model.graph.inputs[key]), inputs[key], quant=model.slots[key].quant)
    index = writer.graph
    index.nodes, index.inputs, index.outputs = nodes, ports, model.graph.outputs | graph.outputs
    index.by_reference = [name for name in index.tensors if name in computed and name not in given]
    index.notes += [FROZEN_SIZES] * bool(straight.ties) + [FROZEN_DRAWS] * bool(straight.drawn)
    index.notes += [FROZEN_STATE] * straight.changes_state


def _framework_values(
    registry: Registry, straight: Traced, values: Mapping[str, Array], outputs: Mapping[str, str]
) -> Arrays:
    """In the stored layout. What follows a random draw is left out, since the framework drew other numbers."""
    random, arrays = set(straight.drawn), dict[str, Array]()
    for layer in straight.layers:
        if random.intersection(layer.inputs.values()):
            random.update(layer.outputs.values())
    for name, value in straight.named.items():
        if name in values and not value.const and value.name not in random and value.name not in arrays:
            if values[name].shape != value.shape:
                raise KregError(
                    f"{name} has the shape {values[name].shape} in its framework, and {value.shape} in kreg"
                )
            arrays[value.name] = stored(values[name].transpose(np.argsort(value.perm)), value.tensor)
    for key, name in straight.graph.outputs.items():  # the transpose that brings one back to the framework's layout
        if (inner := straight.named.get(outputs.get(key, ""))) and inner.name in arrays and outputs[key] in values:
            arrays.setdefault(name, stored(values[outputs[key]], straight.graph.tensors[name]))
    for layer in reversed(straight.layers):
        source = next(iter(layer.inputs.values()))
        if is_view(registry, layer) and layer.output in arrays:
            arrays.setdefault(source, arrays[layer.output].reshape(straight.graph.tensors[source].shape))
    return arrays


def _nodes(registry: Registry, straight: Traced, writer: PackWriter) -> list[Node]:
    """Those that the outputs need. Weights that are stored quantised keep the node that widens them."""
    graph = straight.graph
    widened = [layer for layer in dict.fromkeys(graph.folded.values()) if _widens(layer)]
    steps: list[Any] = list(straight.layers)
    for place, *step in reversed(straight.uncovered):
        steps.insert(place, step)
    needed, nodes = {*graph.outputs.values(), *(name for step in straight.uncovered for name in step[3])}, []
    for step in reversed([*widened, *steps]):
        if not isinstance(step, Layer):
            operation, reads, writes, reason = step
            nodes.append(Node(operation.name, operation.op, {"inputs": reads}, writes, {"uncovered": reason}))
            needed.update(reads)
        elif needed.intersection(step.outputs.values()):
            nodes.append(_node(registry, step, writer))
            needed.update(step.inputs.values())
    return nodes[::-1]


def _widens(layer: Layer) -> bool:
    return layer.problem.quantized and not any(tensor.quant for tensor in layer.problem.outputs.values())


def _node(registry: Registry, layer: Layer, writer: PackWriter) -> Node:
    """A pack holds an op's parameters as constant tensors, as TensorFlow does."""
    op, attrs = registry.op_of(layer.problem), layer.problem.attrs
    sources = op.group(layer.inputs)
    arguments = {theirs or key: sources[key] for key, theirs in op.inputs.items() if sources.get(key)}
    for key, theirs in op.table.params.items():
        array, arguments[theirs] = np.asarray(attrs[key]), f"{layer.output}/{theirs}"
        writer.add(
            arguments[theirs], array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int64), True
        )
    plain = {key: value for key, value in attrs.items() if key not in op.table.params}
    return Node(layer.output, op.name, arguments, list(layer.outputs.values()), plain)
