"""Turns a decoder's past inputs and present outputs into caches that are updated in place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from kreg.core.errors import Unsupported
from kreg.core.problem import Shape
from kreg.core.size import same
from kreg.frameworks.roles import roles
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Graph, Layer
from kreg.registry import Registry


@dataclass(frozen=True)
class CachePort:
    present: str  # the key of the output that extends a past input
    axis: int  # that of the tokens


def with_caches(
    registry: Registry, graph: Graph[Layer], caches: Mapping[str, CachePort], context: int, added: Any
) -> Graph[Layer]:
    """Each past input becomes a tensor of `context` tokens, and its present output is that tensor, `added` later.

    The layers that read the past or the present get a slice of it, which fusion turns into strides.
    """
    result = graph.copy([])
    g, wholes = Builder(registry, result), dict[str, Value]()
    uses, producers = graph.uses(), {name: layer for layer in graph.layers for name in layer.outputs.values()}
    for key, port in caches.items():
        past, present = g.value(graph.inputs[key]), g.value(graph.outputs[port.present])
        if not same(present.shape, _with_extent(past.shape, port.axis, past.shape[port.axis] + added)):
            raise Unsupported(f"{port.present} has the shape {present.shape}, and is not {key} with the new tokens")
        g.label = key
        wholes[key] = whole = g.declare(
            f"{key}/cache", replace(past.tensor, shape=_with_extent(past.shape, port.axis, context))
        )
        result.inputs[key] = whole.name
        producer = producers.get(present.name)
        if uses[past.name] > bool(producer and _appended(producer, past, port.axis)):
            _name_a_slice(g, whole, past)
    extended = {graph.outputs[port.present]: key for key, port in caches.items()}
    if len(extended) < len(caches) or extended.keys() - producers.keys():
        raise Unsupported("each present output must be computed, and be that of one past input")
    for layer in graph.layers:
        key = next((extended[name] for name in layer.outputs.values() if name in extended), "")
        if not key:
            result.layers.append(layer)
            continue
        port, past = caches[key], g.value(graph.inputs[key])
        g.label, present = layer.name, g.value(graph.outputs[port.present])
        new = _appended(layer, past, port.axis)
        if not new:  # however it was made, the whole present can be written back
            result.layers.append(layer)
        update, start = (g.value(new), past.shape[port.axis]) if new else (present, 0)
        updated = g.call(roles()["basic"]["update"], wholes[key], update, axis=port.axis, start=start)
        result.outputs[port.present] = updated.name
        if new and uses[present.name] > 1:
            _name_a_slice(g, updated, present)
    return result.pruned()


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _appended(layer: Layer, past: Value, axis: int) -> str | None:
    """The tensor that the layer puts after the past, if that is what it does."""
    parts = list(layer.inputs.values())
    is_concat = layer.problem.op == roles()["basic"]["concat"] and layer.problem.attrs["axis"] % past.rank == axis
    return parts[1] if is_concat and len(parts) == 2 and parts[0] == past.name else None


def _name_a_slice(g: Builder, whole: Value, part: Value) -> None:
    """Makes `part` the start of `whole`."""
    made = g.basic("slice", whole, [0] * whole.rank, part.shape)
    if made.const:
        g.graph.constants[part.name] = made.array
    else:
        layer = g.graph.layers[-1]
        g.graph.layers[-1] = replace(layer, outputs=dict.fromkeys(layer.outputs, part.name))
