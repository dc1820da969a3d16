"""Changes a graph's batch size, where its samples are independent of each other."""

from dataclasses import replace
from typing import Any

import numpy as np

from kreg.cases.fills import random_inputs
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Problem, Tensor
from kreg.graph.evaluator import evaluate
from kreg.graph.graph import Graph, Layer, grouped_inputs
from kreg.registry import Registry

_TRIED = 3  # samples


class MixesSamples(Unsupported):
    """One sample's result depends on the others in its batch."""


def batch_size(graph: Graph) -> int:
    """The first axis of the first input that has axes."""
    shapes = (graph.tensors[name].shape for name in graph.inputs.values())
    return next((shape[0] for shape in shapes if shape), 0)


def batched_tensors(graph: Graph) -> set[str]:
    """The inputs whose first axis is the batch, and all that is computed from them."""
    size = batch_size(graph)
    names = {name for name in graph.inputs.values() if size and graph.tensors[name].shape[:1] == (size,)}
    for layer in graph.layers:
        if names.intersection(layer.inputs.values()):
            names.update(layer.outputs.values())
    return names


def rebatched(registry: Registry, graph: Graph, size: int) -> Graph:
    """Raises Unsupported unless every tensor grows with the batch along its first axis alone."""
    old, batched = batch_size(graph), batched_tensors(graph)
    if size == old:
        return graph
    result = graph.copy([])
    for name in batched:
        shape = graph.tensors[name].shape
        if not shape or shape[0] % old:
            raise Unsupported(f"{name} has no batch axis")
        result.tensors[name] = replace(graph.tensors[name], shape=(shape[0] // old * size, *shape[1:]))
    problems: dict[tuple[Problem, tuple[bool, ...]], Problem] = {}
    for layer in graph.layers:
        key = (layer.problem, tuple(name in batched for name in layer.inputs.values()))
        if key not in problems:
            problems[key] = _resized(registry, layer, result.tensors) if any(key[1]) else layer.problem
        result.layers.append(replace(layer, problem=problems[key]))
    return result


def _resized(registry: Registry, layer: Layer, tensors: dict[str, Tensor]) -> Problem:
    problem, op = layer.problem, registry.op_of(layer.problem)
    wired = layer.inputs | layer.outputs
    specs = {key: replace(tensor, shape=tensors[wired[key]].shape) for key, tensor in problem.tensors.items()}
    inputs = grouped_inputs(op, {key: specs[key] for key in problem.inputs})
    outputs = {key: specs[key] for key in problem.outputs}
    before, after = next(iter(problem.outputs.values())), next(iter(outputs.values()))

    def scaled(value: Any) -> Any:
        """A parameter that spells out the output's shape has the batch size in it."""
        return (after.shape[0], *value[1:]) if isinstance(value, tuple) and value[:1] == before.shape[:1] else value

    attempts = [problem.attrs, *(problem.attrs | {name: scaled(problem.attrs[name])} for name in op.table.params)]
    unchanged = False
    for attrs in attempts:
        try:
            resized = registry.problem(op.name, inputs, attrs, outputs=outputs, output_quant=after.quant)
        except KregError:
            continue
        if resized.outputs == outputs:
            return resized
        # A result that does not grow with the batch is made of all its samples, unless a constant fixes its size.
        unchanged |= resized.outputs == problem.outputs and not any(x.const for x in problem.inputs.values())
    if unchanged:
        raise MixesSamples(f"{layer.name} ({op.name}) mixes the samples of a batch")
    raise Unsupported(f"{layer.name} ({op.name}) is tied to the batch size")


def require_independent_samples(registry: Registry, graph: Graph) -> None:
    """Raises Unsupported unless each layer keeps the samples apart.

    Its shapes must follow the batch size, and none of its axes may be the batch's. Where that leaves any doubt, its
    reference must also give the same on three samples together as on each alone.
    """
    single, several, batched = rebatched(registry, graph, 1), rebatched(registry, graph, _TRIED), batched_tensors(graph)
    tried: set[tuple[Problem, tuple[str, ...]]] = set()
    for one, many in zip(single.layers, several.layers, strict=True):
        table = registry.op_of(one.problem).table
        keys = tuple(key for key, name in one.inputs.items() if name in batched)
        if not keys or (one.problem, keys) in tried:
            continue
        tried.add((one.problem, keys))
        # For these the shapes are proof enough, and the references are the costly ones.
        aligned = all(one.problem.inputs[key].rank == len(single.tensors[one.output].shape) for key in keys)
        if table.view or (table.expr and aligned) or (table.error.products and len(keys) == 1):
            continue
        if _along_first_axis(one.problem, keys) or not _independent(registry, one.problem, many.problem, keys):
            raise MixesSamples(f"{one.name} ({one.problem.op}) mixes the samples of a batch")


def _along_first_axis(problem: Problem, keys: tuple[str, ...]) -> bool:
    """Whether its `axis` or `axes` is the first axis of its first input, and that is the batch's."""
    key, tensor = next(iter(problem.inputs.items()))
    axes = np.ravel(problem.attrs.get("axis", problem.attrs.get("axes", ())))
    same_rank = all(output.rank == tensor.rank for output in problem.outputs.values())
    return key in keys and (0 in axes or (same_rank and -tensor.rank in axes))


def _independent(registry: Registry, single: Problem, several: Problem, keys: tuple[str, ...]) -> bool:
    arrays = random_inputs(registry, several)
    together = evaluate(registry, several, arrays)
    parts = [arrays | {key: np.split(arrays[key], _TRIED)[part] for key in keys} for part in range(_TRIED)]
    apart = [evaluate(registry, single, part) for part in parts]
    joined = {name: np.concatenate([results[name] for results in apart]) for name in together}
    return all(np.allclose(together[name], joined[name], 1e-5, 1e-6, equal_nan=True) for name in together)
