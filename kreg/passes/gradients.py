"""Adds a backward pass to a graph, by each op's `grad` rule. docs/gradients.md describes the rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError, Unsupported
from kreg.core.files import TEMPLATES
from kreg.frameworks.roles import roles
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Layer
from kreg.registry import Op, Registry
from kreg.registry.hooks import Hook


class NoGradient(Unsupported):
    """An op on the way from an input to the result has no derivative."""


@lru_cache(maxsize=1024)
def rule_for(registry: Registry, op: Op) -> Hook | None:
    if op.quantized:
        return None
    if op.grad:
        return op.grad
    if op.name in registry.sections["grad"]:
        table, folder, where = registry.sections["grad"][op.name]
        return Hook.named(table["hook"], folder, where)
    notation = "of_contraction" if op.table.contraction else "of_expr" if op.table.expr else ""
    return Hook(TEMPLATES / "gradients/notation.py", notation, op.where) if notation else None


def variable(g: Builder, x: Value) -> Value:
    """A view of x that is a tensor of its own and no constant, so that its uses can be told from x's others."""
    x = g.dense(x)
    op = g.registry.op(roles()["basic"]["reshape"])
    (source,), (shape,), (result,) = op.inputs, op.table.params, op.table.outputs
    view = g.declare(f"{x.name}/varied", replace(x.tensor, const=False))
    problem = g.registry.problem(op.name, {source: x.tensor}, {shape: x.shape})
    layer = Layer(view.name, problem, {source: x.name}, {result: view.name}, (g.label or view.name,))
    g.graph.layers.append(layer)
    g.producers[view.name] = layer
    return view


def pullback(
    g: Builder, function: Callable[..., Sequence[Value]], inputs: Sequence[Value], seeds: Sequence[Value | None]
) -> list[Value]:
    """The gradients of `inputs`, given those of `function(*inputs)`'s results. None is a seed of zeros."""
    varied = [variable(g, x) for x in inputs]
    first = len(g.graph.layers)
    seeded = [(y, seed) for y, seed in zip(function(*varied), seeds, strict=True) if seed]
    return [found or zeros(g, x) for x, found in zip(varied, backward(g, seeded, varied, first), strict=True)]


def zeros(g: Builder, like: Value) -> Value:
    return g.constant(np.zeros(like.shape), like.dtype)


def backward(
    g: Builder, seeds: Sequence[tuple[Value, Value]], wanted: Sequence[Value], first: int = 0
) -> list[Value | None]:
    """`seeds` pairs results with their gradients. Layers before number `first` are known not to read `wanted`."""
    gradients: dict[str, Value] = {}

    def add(x: Value, gradient: Value) -> None:
        gradients[x.name] = gradients[x.name] + gradient if x.name in gradients else gradient

    for result, seed in seeds:
        add(g.dense(result), seed)
    varying, layers = {x.name for x in wanted}, []
    for layer in g.graph.layers[first:]:
        if varying.intersection(layer.inputs.values()):
            varying.update(name for key, name in layer.outputs.items() if _is_real(layer, key))
            layers.append(layer)
    for layer in reversed(layers):
        reached = {key: gradients[name] for key, name in layer.outputs.items() if name in varying and name in gradients}
        keys = [key for key, name in layer.inputs.items() if name in varying]
        for key, gradient in layer_gradients(g, layer, reached, keys).items() if reached else ():
            add(g.value(layer.inputs[key]), gradient)
    return [gradients.get(x.name) for x in wanted]


def _is_real(layer: Layer, key: str) -> bool:
    tensor = layer.problem.outputs[key]
    return tensor.dtype in FLOATS or tensor.quant is not None


def layer_gradients(g: Builder, layer: Layer, seeds: Mapping[str, Value], wanted: Sequence[str]) -> dict[str, Value]:
    """The gradients of the inputs `wanted`, by kernel name. Those that the rule stops are left out."""
    op = g.registry.op_of(layer.problem)
    rule, subject = rule_for(g.registry, op), f"{'quantised ' * op.quantized}{op.name}"
    if rule is None:
        raise NoGradient(f"{subject} has no gradient; give its entry a `grad`, or put StopGradient after it")
    values = {key: g.value(name) for key, name in (layer.inputs | layer.outputs).items()}
    given = {key: seeds.get(key) for key in layer.outputs}
    names = g.registry.scope(layer.problem) | op.group(values) | {"attrs": layer.problem.attrs, "op": op}
    seed = op.group({key: value or zeros(g, values[key]) for key, value in given.items()})[op.table.outputs[0]]
    result = rule(names | {"g": g, "seed": seed, "seeds": given, "wanted": tuple(wanted)})
    result = op.flatten(result if isinstance(result, Mapping) else {next(iter(op.inputs)): result})
    if missing := [key for key in wanted if key not in result]:
        raise NoGradient(f"{subject} has no gradient for its input {missing[0]}")
    return {key: _fitted(g, result[key], values[key], rule) for key in wanted if result[key] is not None}


def _fitted(g: Builder, gradient: Any, x: Value, rule: Hook) -> Value:
    """Sums a gradient over the axes along which its input was broadcast."""
    if not isinstance(gradient, Value):
        raise KregError(f"{rule.where}: {rule.name}() must give values of the graph, not {type(gradient).__name__}")
    own = (1,) * (gradient.rank - x.rank) + x.shape
    if len(own) != gradient.rank or any(a not in (1, b) for a, b in zip(own, gradient.shape, strict=True)):
        raise KregError(f"{rule.where}: {rule.name}() gives the shape {gradient.shape} for an input of {x.shape}")
    axes = [axis for axis, extent in enumerate(own) if extent != gradient.shape[axis]]
    return g.dense((g.basic("sum", gradient, axes) if axes else gradient).reshape(x.shape).astype(x.dtype))
