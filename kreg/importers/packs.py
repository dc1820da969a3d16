"""Turns a pack's nodes into a graph of layers."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, cast

from kreg.cases.captured import bind_node
from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.graph.builder import Builder
from kreg.graph.graph import Graph, Layer
from kreg.graph.tracing import cannot_run
from kreg.registry import Registry
from kreg.store.pack import Index, Node, Pack

_log = logging.getLogger(__name__)
_NOT_COMPUTED = "a side output that the registry's entry for its op does not compute"


class PackContents(Protocol):
    """A Pack, or anything else with a graph and the arrays of at least its `const` tensors."""

    @property
    def graph(self) -> Index: ...

    def array(self, name: str) -> Array: ...


@dataclass(frozen=True)
class _Constants:
    """Shows a node only constants, so that a captured value never stands in for one that depends on the input."""

    graph: Index
    source: PackContents
    layers: Graph[Layer]

    def array(self, name: str) -> Array:
        if name not in self.layers.constants:
            if not self.graph.tensors[name].const:
                raise Unsupported(f"its parameter {name} depends on the model's input; it must be constant")
            self.layers.constants[name] = self.source.array(name)
        return self.layers.constants[name]


def node_inputs(node: Node) -> list[str]:
    return [name for value in node.inputs.values() for name in ([value] if isinstance(value, str) else value)]


def _walk_back(index: Index, outputs: Iterable[str], starts: set[str]) -> tuple[list[Node], set[str]]:
    """The nodes between `starts` and `outputs`, and the tensors that none of them computes."""
    wanted, nodes = set(outputs), []
    for node in reversed(index.nodes):
        made = {name for name in node.outputs if name in wanted and name not in starts}
        made = {name for name in made if not (name in index.tensors and index.tensors[name].const)}
        if made and all(name in index.tensors for name in node_inputs(node)):
            wanted -= made
            wanted.update(node_inputs(node))
            nodes.append(node)
    return nodes[::-1], wanted


def read_pack(
    registry: Registry,
    source: PackContents,
    starts: Iterable[str] = (),
    outputs: Mapping[str, str] | None = None,
    partial: bool = False,
) -> Graph:
    """The part of a graph that computes `outputs` (default: the model's), cut off at the tensors `starts`.

    Where the model begins with tensors that cannot be captured, such as encoded audio, its inputs are the first
    numeric tensors that the registry's ops read. Raises Unsupported, naming every other op that the registry does not
    cover; with `partial`, such ops are left out instead, and the result gains outputs and inputs in their place.
    """
    index = source.graph
    outputs = {k: v for k, v in index.outputs.items() if v in index.tensors} if outputs is None else dict(outputs)
    if not (outputs or partial):
        raise Unsupported("the model has no numeric output")
    nodes, leaves = _walk_back(index, outputs.values(), set(starts))
    builder = Builder(registry, Graph(tensors=dict(index.tensors), outputs=outputs))
    graph = builder.graph
    constants = _Constants(replace(index, tensors=graph.tensors), source, graph)
    for name in sorted(leaves):
        if index.tensors[name].const:
            constants.array(name)
    named = {key: name for key, name in index.inputs.items() if name in leaves and name not in graph.constants}
    graph.inputs = named | {name: name for name in sorted(leaves - graph.constants.keys() - set(named.values()))}
    known, problems = set(leaves), []
    decoded = leaves - graph.constants.keys() - set(named.values()) - set(starts)
    for node in nodes:
        try:
            bound = bind_node(registry, cast(Pack, constants), node)
            if absent := [name for name in bound.inputs.values() if name not in known]:
                raise Unsupported(f"it reads {absent[0]}, {_NOT_COMPUTED}")
        except Unsupported as error:
            read = [name for name in node_inputs(node) if name in known and name not in graph.constants]
            known.update(node.outputs)
            graph.inputs |= {name: name for name in node.outputs if name in index.tensors}
            if read and decoded.issuperset(read):
                decoded.update(node.outputs)
            else:
                problems.append((node.op, node.name, str(error)))
                graph.outputs |= {name: name for name in read}
            continue
        builder.add(Layer(node.name, bound.problem, bound.inputs, bound.outputs, (node.name,)))
        known.update(bound.outputs.values())
    problems += [("output", key, f"it is {_NOT_COMPUTED}") for key, name in graph.outputs.items() if name not in known]
    if problems and not partial:
        raise cannot_run(problems)
    uses = graph.uses()
    graph.inputs = {key: name for key, name in graph.inputs.items() if uses[name] or name not in decoded}
    if not partial and (cut := [name for name in graph.inputs.values() if name in decoded]):
        if all(name in index.tensors for name in index.inputs.values()):
            raise Unsupported(f"the pack lacks the tensors that {cut[0]} is computed from; give the model itself")
        _log.info("the model begins by decoding a file, which kernels do not do; it runs from %s", ", ".join(cut))
    return graph.pruned()


def read_block(registry: Registry, source: PackContents, text: str) -> Graph:
    """The subgraph FROM:TO. Each end is a node or tensor; FROM's own output is the block's input."""
    index = source.graph
    names = {name: name for name in index.tensors} | index.inputs | index.outputs
    nodes = {node.name: node.outputs[0] for node in index.nodes if node.outputs}
    names = {name: tensor for name, tensor in names.items() if name not in nodes} | nodes
    # Tensor names have colons of their own.
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":"]
    if not splits:
        raise KregError(f'--subgraph "{text}": give two node or tensor names, as FROM:TO')
    found = [(_lookup(names, start), _lookup(names, end)) for start, end in splits]
    start, end = next((pair for pair in found if all(pair)), ("", ""))
    if not end:
        best = max(range(len(found)), key=lambda at: any(found[at]))
        wrong = splits[best][bool(found[best][0])]
        hint = suggestion(wrong, names) or "; `kreg run --profile --no-fuse` lists the layers"
        raise KregError(f'--subgraph: "{wrong}" is not one node or tensor of the model{hint}')
    downstream = {start}
    for node in index.nodes:
        if downstream.intersection(node_inputs(node)):
            downstream.update(node.outputs)
    if end == start or end not in downstream or end not in index.tensors:
        raise KregError(f"--subgraph: {end} is not computed from {start}; FROM must come before TO")
    return read_pack(registry, source, {start} | (index.tensors.keys() - downstream), {end: end})


def _lookup(names: Mapping[str, str], text: str) -> str:
    """By whole name, or else the last node that has `text` as one part of its path, as a Keras layer's name is."""
    if text in names:
        return names[text]
    return next((tensor for name, tensor in reversed(list(names.items())) if f"/{text}/" in f"/{name}/"), "")
