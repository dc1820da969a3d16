"""The backward pass of an imported model, by the registry's `grad` rules."""

from dataclasses import replace

import numpy as np

from kreg.core.case import Arrays
from kreg.core.digest import seed_of
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.inputs import Slot
from kreg.graph.builder import Builder
from kreg.graph.evaluator import stored
from kreg.graph.graph import ImportedModel
from kreg.graph.tracing import Traced, traced
from kreg.passes.gradients import backward
from kreg.registry import Registry


def _with_weights_fed(registry: Registry, model: ImportedModel, inputs: Arrays, weights: Arrays) -> Traced:
    """Nothing is folded into a weight that is an input, so its gradient comes out in the model's own layout."""
    graph = replace(model.graph, inputs=model.graph.inputs | {name: name for name in weights})
    slots = model.slots | {name: Slot(name, array.shape, array.dtype.name) for name, array in weights.items()}
    return traced(registry, replace(model, graph=graph, slots=slots), inputs | weights)


def traced_with_gradients(registry: Registry, model: ImportedModel, inputs: Arrays) -> tuple[Traced, Arrays]:
    """The graph, and the seeded gradients of its outputs, which are further inputs of it.

    A weight is a float constant of more than one element that some layer reads.
    """
    fed = {*model.state, *(model.graph.inputs[key] for key in inputs)}
    weights = {k: x for k, x in model.graph.constants.items() if x.dtype.name in FLOATS and x.size > 1 and k not in fed}
    trial = _with_weights_fed(registry, model, inputs, weights)
    if any(layer.problem.quantized or _rounds(layer.problem.op, registry) for layer in trial.graph.layers):
        raise Unsupported("--gradients needs a float model, and this one is quantised")
    weights = {name: x for name, x in weights.items() if trial.graph.inputs.get(name) in trial.graph.uses()}
    straight = _with_weights_fed(registry, model, inputs, weights)
    graph = straight.graph.copy(straight.layers)
    graph.constants = straight.constants
    g, seeds, pairs = Builder(registry, graph), {}, []
    for key, name in graph.outputs.items():
        if (y := g.value(name)).dtype in FLOATS and not y.const:
            draw = np.random.default_rng(seed_of("gradient", key)).standard_normal(y.shape)
            seeds[f"gradient/{key}"] = stored(draw, y.tensor)
            pairs.append((y, g.input(f"gradient/{key}", y.shape, y.dtype)))
    ports = {key: g.value(graph.inputs[key]) for key in (*inputs, *weights) if key in graph.inputs}
    wanted = {key: x for key, x in ports.items() if x.dtype in FLOATS}
    _check_host_steps(straight, {*ports})
    g.label = "gradient"
    found = {key: x for key, x in zip(wanted, backward(g, pairs, list(wanted.values())), strict=True) if x}
    if not found:
        raise KregError("--gradients needs a float output that depends on weights or on a float input")
    graph.outputs |= {f"gradient/{key}": g.dense(x).name for key, x in found.items()}
    return replace(straight, graph=graph, layers=graph.layers, feeds=straight.feeds | seeds), seeds


def _rounds(op: str, registry: Registry) -> bool:
    """Whether the op turns integers into floats by a scale, behind which no weight could be reached."""
    entry = registry.op(op)
    return entry.table.output_dtype == "float32" and not set(entry.dtypes) & set(FLOATS)


def _check_host_steps(straight: Traced, ports: set[str]) -> None:
    graph = straight.graph
    for key, name in graph.inputs.items():
        if key not in ports and name not in straight.drawn and graph.tensors[name].dtype in (*FLOATS, "float64"):
            raise Unsupported(f"--gradients cannot pass through {key}, which the host computes")
