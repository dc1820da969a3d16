"""Makes it safe for an op with `updates` to change its input where that lies."""

from collections.abc import Collection
from dataclasses import replace

from kreg.graph.builder import Builder
from kreg.graph.graph import Graph, Layer, is_view
from kreg.registry import Registry


def updated_input(registry: Registry, layer: Layer) -> str | None:
    """The kernel name of the input whose memory is also the layer's output."""
    return registry.op_of(layer.problem).table.updates


def with_spare_copies(registry: Registry, graph: Graph[Layer], state: Collection[str] = ()) -> Graph[Layer]:
    """Copies a tensor before its update, if its old values are needed afterwards. `state` are keys of inputs."""
    if not any(updated_input(registry, layer) for layer in graph.layers):
        return graph
    owner: dict[str, str] = {}  # a view's name, to that of the tensor whose memory it is
    last_read: dict[str, int] = {}
    for index, layer in enumerate(graph.layers):
        sources = [owner.get(name, name) for name in layer.inputs.values()]
        last_read |= dict.fromkeys(sources, index)
        if is_view(registry, layer):
            owner[layer.output] = sources[0]
    lasting = [*graph.constants, *graph.outputs.values(), *(graph.inputs[key] for key in graph.inputs.keys() - state)]
    last_read |= {owner.get(name, name): len(graph.layers) for name in lasting}
    builder = Builder(registry, replace(graph.copy([]), constants={}))  # so that a constant's copy is not folded
    for index, layer in enumerate(graph.layers):
        if key := updated_input(registry, layer):
            sources = [owner.get(name, name) for name in layer.inputs.values()]
            name = layer.inputs[key]
            if last_read[owner.get(name, name)] > index or sources.count(owner.get(name, name)) > 1:
                builder.label, value = name, builder.value(name)
                copy = builder.cast(value, value.dtype)
                inputs = layer.problem.inputs | {key: replace(layer.problem.inputs[key], const=False)}
                problem = replace(layer.problem, inputs=inputs)
                layer = replace(layer, problem=problem, inputs=layer.inputs | {key: copy.name})
        builder.graph.layers.append(layer)
    return replace(builder.graph, constants=graph.constants, rewrites=graph.rewrites)
