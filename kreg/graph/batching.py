"""Changes a net's batch size, where its samples are independent of each other."""

from dataclasses import replace
from typing import Any

import numpy as np

from kreg.cases.fills import random_inputs
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Problem, Tensor
from kreg.graph.net import Layer, Net, evaluate, grouped_inputs
from kreg.registry import Registry


class MixesSamples(Unsupported):
    """One sample's result depends on the others in its batch."""


def batch_size(net: Net) -> int:
    """The first axis of the first input that has axes."""
    shapes = (net.tensors[name].shape for name in net.inputs.values())
    return next((shape[0] for shape in shapes if shape), 0)


def batched_tensors(net: Net) -> set[str]:
    """The inputs whose first axis is the batch, and all that is computed from them."""
    size = batch_size(net)
    names = {name for name in net.inputs.values() if size and net.tensors[name].shape[:1] == (size,)}
    for layer in net.layers:
        if names.intersection(layer.inputs.values()):
            names.update(layer.outputs.values())
    return names


def rebatched(registry: Registry, net: Net, size: int) -> Net:
    """Raises Unsupported unless every tensor grows with the batch along its first axis alone."""
    old, batched = batch_size(net), batched_tensors(net)
    if size == old:
        return net
    result = net.copy([])
    for name in batched:
        shape = net.tensors[name].shape
        if not shape or shape[0] % old:
            raise Unsupported(f"{name} has no batch axis")
        result.tensors[name] = replace(net.tensors[name], shape=(shape[0] // old * size, *shape[1:]))
    problems: dict[tuple[Problem, tuple[bool, ...]], Problem] = {}
    for layer in net.layers:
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
    for attrs in attempts:
        try:
            resized = registry.problem(op.name, inputs, attrs, outputs=outputs, output_quant=after.quant)
        except KregError:
            continue
        if resized.outputs == outputs:
            return resized
    raise Unsupported(f"{layer.name} ({op.name}) is tied to the batch size")


def require_independent_samples(registry: Registry, net: Net) -> None:
    """Tries each distinct layer's reference on two samples, together and apart. Raises Unsupported."""
    single, double, batched = rebatched(registry, net, 1), rebatched(registry, net, 2), batched_tensors(net)
    tried: set[tuple[Problem, tuple[str, ...]]] = set()
    for one, two in zip(single.layers, double.layers, strict=True):
        table = registry.op_of(one.problem).table
        keys = tuple(key for key, name in one.inputs.items() if name in batched)
        if not keys or (one.problem, keys) in tried:
            continue
        tried.add((one.problem, keys))
        # For these the shapes are proof enough, and the references are the costly ones.
        aligned = all(one.problem.inputs[key].rank == len(single.tensors[one.output].shape) for key in keys)
        if table.view or (table.expr and aligned) or (table.error.products and len(keys) == 1):
            continue
        if not _independent(registry, one.problem, two.problem, keys):
            raise MixesSamples(f"{one.name} ({one.problem.op}) mixes the samples of a batch")


def _independent(registry: Registry, single: Problem, double: Problem, keys: tuple[str, ...]) -> bool:
    arrays = random_inputs(registry, double)
    together = evaluate(registry, double, arrays)
    halves = [arrays | {key: np.split(arrays[key], 2)[half] for key in keys} for half in (0, 1)]
    apart = [evaluate(registry, single, half) for half in halves]
    joined = {name: np.concatenate([results[name] for results in apart]) for name in together}
    return all(np.allclose(together[name], joined[name], 1e-5, 1e-6, equal_nan=True) for name in together)
