"""Turns a captured graph into a net."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, cast

from kreg.cases.captured import bind_node
from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.graph.builder import Builder
from kreg.graph.net import Layer, Net
from kreg.registry import Registry
from kreg.store.pack import Graph, Node, Pack

_log = logging.getLogger(__name__)
_NOT_COMPUTED = "a side output that the registry's entry for its op does not compute"


class Source(Protocol):
    """A Pack, or anything else with a graph and the arrays of at least its `const` tensors."""

    @property
    def graph(self) -> Graph: ...

    def array(self, name: str) -> Array: ...


@dataclass(frozen=True)
class InMemory:
    graph: Graph
    arrays: Mapping[str, Array]

    def array(self, name: str) -> Array:
        if name not in self.arrays:
            raise Unsupported(f"the values of {name} are not known until the graph runs")
        return self.arrays[name]


@dataclass(frozen=True)
class _Constants:
    """Shows a node only constants, so that a captured value never stands in for one that depends on the input."""

    graph: Graph
    source: Source
    net: Net

    def array(self, name: str) -> Array:
        if name not in self.net.constants:
            if not self.graph.tensors[name].const:
                raise Unsupported(f"its parameter {name} depends on the model's input; it must be constant")
            self.net.constants[name] = self.source.array(name)
        return self.net.constants[name]


def node_inputs(node: Node) -> list[str]:
    return [name for value in node.inputs.values() for name in ([value] if isinstance(value, str) else value)]


def _walk_back(graph: Graph, outputs: Iterable[str], starts: set[str]) -> tuple[list[Node], set[str]]:
    """The nodes between `starts` and `outputs`, and the tensors that none of them computes."""
    wanted, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        made = {name for name in node.outputs if name in wanted and name not in starts}
        made = {name for name in made if not (name in graph.tensors and graph.tensors[name].const)}
        if made and all(name in graph.tensors for name in node_inputs(node)):
            wanted -= made
            wanted.update(node_inputs(node))
            nodes.append(node)
    return nodes[::-1], wanted


def read_net(
    registry: Registry,
    source: Source,
    starts: Iterable[str] = (),
    outputs: Mapping[str, str] | None = None,
    partial: bool = False,
) -> Net:
    """The part of a graph that computes `outputs` (default: the model's), cut off at the tensors `starts`.

    Where the model begins with tensors that cannot be captured, such as encoded audio, its inputs are the first
    numeric tensors that the registry's ops read. Raises Unsupported, naming every other op that the registry does not
    cover; with `partial`, such ops are left out instead, and the net gains outputs and inputs in their place.
    """
    graph = source.graph
    outputs = {k: v for k, v in graph.outputs.items() if v in graph.tensors} if outputs is None else dict(outputs)
    if not (outputs or partial):
        raise Unsupported("the model has no numeric output")
    nodes, leaves = _walk_back(graph, outputs.values(), set(starts))
    builder = Builder(registry, Net(tensors=dict(graph.tensors), outputs=outputs))
    net = builder.net
    constants = _Constants(replace(graph, tensors=net.tensors), source, net)
    for name in sorted(leaves):
        if graph.tensors[name].const:
            constants.array(name)
    named = {key: name for key, name in graph.inputs.items() if name in leaves and name not in net.constants}
    net.inputs = named | {name: name for name in sorted(leaves - net.constants.keys() - set(named.values()))}
    known, problems = set(leaves), []
    decoded = leaves - net.constants.keys() - set(named.values()) - set(starts)
    for node in nodes:
        try:
            bound = bind_node(registry, cast(Pack, constants), node)
            if absent := [name for name in bound.inputs.values() if name not in known]:
                raise Unsupported(f"it reads {absent[0]}, {_NOT_COMPUTED}")
        except Unsupported as error:
            read = [name for name in node_inputs(node) if name in known and name not in net.constants]
            known.update(node.outputs)
            net.inputs |= {name: name for name in node.outputs if name in graph.tensors}
            if read and decoded.issuperset(read):
                decoded.update(node.outputs)
            else:
                problems.append((node.op, node.name, str(error)))
                net.outputs |= {name: name for name in read}
            continue
        builder.add(Layer(node.name, bound.problem, bound.inputs, bound.outputs, (node.name,)))
        known.update(bound.outputs.values())
    problems += [("output", key, f"it is {_NOT_COMPUTED}") for key, name in net.outputs.items() if name not in known]
    if problems and not partial:
        raise cannot_run(problems)
    uses = net.uses()
    net.inputs = {key: name for key, name in net.inputs.items() if uses[name] or name not in decoded}
    if not partial and (cut := [name for name in net.inputs.values() if name in decoded]):
        _log.info("the model begins by decoding a file, which kernels do not do; it runs from %s", ", ".join(cut))
    return net.pruned()


def cannot_run(problems: list[tuple[str, str, str]]) -> Unsupported:
    """One message for a list of (op, node, reason)."""
    counts = Counter(op for op, _, _ in problems)
    first = {op: (node, reason) for op, node, reason in reversed(problems)}
    lines = [f"  {op} x{count} (first at {first[op][0]}): {first[op][1]}" for op, count in counts.items()]
    return Unsupported("\n".join(["the graph cannot run:", *lines, "Add what is missing with `kreg new OP`."]))


def read_block(registry: Registry, source: Source, text: str) -> Net:
    """The subgraph FROM:TO. Each end is a node or tensor; FROM's own output is the block's input."""
    graph = source.graph
    names = {name: name for name in graph.tensors} | graph.inputs | graph.outputs
    nodes = {node.name: node.outputs[0] for node in graph.nodes if node.outputs}
    names = {name: tensor for name, tensor in names.items() if name not in nodes} | nodes
    # Tensor names have colons of their own.
    splits = [(text[:index], text[index + 1 :]) for index, letter in enumerate(text) if letter == ":"]
    if not splits:
        raise KregError(f'--subgraph "{text}": give two node or tensor names, as FROM:TO')
    found = [(_lookup(names, start), _lookup(names, end)) for start, end in splits]
    start, end = next((pair for pair in found if all(pair)), ("", ""))
    if not end:
        index = max(range(len(found)), key=lambda index: any(found[index]))
        wrong = splits[index][bool(found[index][0])]
        hint = suggestion(wrong, names) or "; `kreg run --profile --no-fuse` lists the layers"
        raise KregError(f'--subgraph: "{wrong}" is not one node or tensor of the model{hint}')
    downstream = {start}
    for node in graph.nodes:
        if downstream.intersection(node_inputs(node)):
            downstream.update(node.outputs)
    if end == start or end not in downstream or end not in graph.tensors:
        raise KregError(f"--subgraph: {end} is not computed from {start}; FROM must come before TO")
    return read_net(registry, source, {start} | (graph.tensors.keys() - downstream), {end: end})


def _lookup(names: Mapping[str, str], text: str) -> str:
    """By whole name, or else the last node that has `text` as one part of its path, as a Keras layer's name is."""
    if text in names:
        return names[text]
    return next((tensor for name, tensor in reversed(list(names.items())) if f"/{text}/" in f"/{name}/"), "")
