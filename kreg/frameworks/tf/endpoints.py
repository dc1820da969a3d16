"""Finds the inputs and inference outputs of a graph that names neither, among its training and summary nodes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import tensorflow as tf

from kreg.frameworks.inputs import Slot
from kreg.frameworks.roles import plays
from kreg.frameworks.tf.program import (
    CALLS,
    PASS_THROUGH,
    VARIABLES,
    Nodes,
    data_inputs,
    node_name,
    reach,
    shape_of,
    tensor_name,
)
from kreg.frameworks.tf.trace import complete_attrs, definition_of, length

_PIPELINE = re.compile(r"(MultiDevice)?IteratorGetNext(Sync|FromShard)?|QueueDequeue.*|(Ordered)?(Map)?Unstage.*")
_SIDE_EFFECT = re.compile(r".*Summary.*|Assign.*|Assert|Save.*|NoOp|PrintV2|(Resource)?Scatter[A-Z][a-z]+|.*Enqueue.*")
_BACKWARD = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_LABEL = re.compile(r"label|target|truth|(^|/)(y|gt)(_\w*)?:", re.IGNORECASE)
_SIDE_INPUT = re.compile(r"mask|len", re.IGNORECASE)
_WITH_BODY = (*CALLS, "While", "StatelessWhile")


def slot_for(nodes: Nodes, tensor: str) -> Slot:
    """Describes any tensor of the graph as an input, as far as the graph says what it is."""
    node, index = nodes[node_name(tensor)], int(tensor.partition(":")[2])
    recorded = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else []
    declared = node.attr["output_shapes"].list.shape if "output_shapes" in node.attr else []
    protos = [node.attr["shape"].shape] if "shape" in node.attr else declared or recorded
    shape = shape_of(protos[index]) if index < len(protos) else None
    if shape == () and recorded:  # before TensorFlow 1.2, an empty shape meant any shape
        shape = shape_of(recorded[index])
    return Slot(tensor.removesuffix(":0"), shape, tf.as_dtype(output_types(node)[index]).base_dtype.name)


def output_types(node: Any) -> list[int]:
    if "dtype" in node.attr:
        return [node.attr["dtype"].type]
    definition = definition_of(node.op)
    attrs, types = complete_attrs(definition, node.attr), []
    for argument in definition.output_arg:
        if argument.type_list_attr:
            types += attrs[argument.type_list_attr].list.type
        else:
            types += [argument.type or attrs[argument.type_attr].type] * length(argument, attrs)
    return types


def _is_source(node: Any) -> bool:
    if node.op == "PlaceholderWithDefault":
        is_data = len(node.attr["shape"].shape.dim) > 1
        return is_data or re.search("train|phase|keep|drop", node.name.rpartition("/")[2], re.IGNORECASE) is not None
    if node.op in VARIABLES:
        return node.attr["dtype"].type == tf.bool.as_datatype_enum and "train" in node.name.lower()
    return node.op in ("Placeholder", "PlaceholderV2") or _PIPELINE.fullmatch(node.op) is not None


def sources(nodes: Nodes, outputs: Iterable[str], cut: Collection[str]) -> list[str]:
    """The tensors that must be fed to compute the outputs, where those in `cut` are fed anyway."""

    def is_fed(tensor: str) -> bool:
        return tensor in cut or _is_source(nodes[node_name(tensor)])

    def before(tensor: str) -> list[str]:
        return [] if is_fed(tensor) else [tensor_name(name) for name in data_inputs(nodes[node_name(tensor)])]

    order = {name: index for index, name in enumerate(nodes)}
    found = [tensor for tensor in reach(map(tensor_name, outputs), before) if is_fed(tensor)]
    return sorted(found, key=lambda tensor: (order[node_name(tensor)], tensor))


class _Forward:
    """The graph without its backward pass and its nodes with side effects."""

    def __init__(self, nodes: Nodes, cut: Collection[str]) -> None:
        self.nodes = nodes
        self.readers: dict[str, list[str]] = defaultdict(list)  # by node name, and by tensor name
        for node in nodes.values():
            for reference in data_inputs(node):
                self.readers[node_name(reference)].append(node.name)
                self.readers[tensor_name(reference)].append(node.name)
        backward = [name for name in nodes if _BACKWARD.search(name)]
        self.is_training = bool(backward) or any(plays(node.op, "training") for node in nodes.values())
        effects = [name for name, node in nodes.items() if _SIDE_EFFECT.fullmatch(node.op) or "Apply" in node.op]
        self.dropped = set(reach([*backward, *effects], self.readers.__getitem__))
        every_end = [name for name in nodes if not self.readers[name] and not _PIPELINE.fullmatch(nodes[name].op)]
        fed = sources(nodes, every_end, cut)
        self.data = [tensor for tensor in fed if is_data(slot_for(nodes, tensor))]
        self.live = self.after(self.data)
        weights = self.after(name for name, node in nodes.items() if node.op in VARIABLES) - self.live
        self.has_weights = bool(weights)
        self.layers = {
            name
            for name in self.live
            if (plays(nodes[name].op, "layer") or nodes[name].op in _WITH_BODY) and weights & set(self.inputs(name))
        }

    def inputs(self, name: str) -> list[str]:
        return [node_name(reference) for reference in data_inputs(self.nodes[name])]

    def users(self, name: str) -> list[str]:
        return [reader for reader in self.readers[name] if reader not in self.dropped]

    def after(self, starts: Iterable[str]) -> set[str]:
        return set(reach([user for start in starts for user in self.users(start)], self.users))

    def is_label(self, tensor: str, predicted: set[str]) -> bool:
        own = self.after([tensor])
        if own & self.layers:
            return False
        if _LABEL.search(tensor) and own & predicted:
            return self.is_training or not any(plays(self.nodes[name].op, "residual") for name in self.users(tensor))
        if not self.is_training or _SIDE_INPUT.search(tensor):
            return False
        joins = [name for name in own & predicted if not set(self.inputs(name)) & own & predicted]
        return not all(plays(self.nodes[name].op, "residual") for name in joins)

    def last_layers(self, name: str) -> frozenset[str]:
        found = reach([name], lambda name: [] if name in self.layers else self.live.intersection(self.inputs(name)))
        return frozenset(self.layers.intersection(found))

    def is_result(self, name: str) -> bool:
        """Leaves out what graph builders make and never use, such as a branch's statistics."""
        node = self.nodes[name]
        side_outputs = node.op == "Merge" and all(":" in reference for reference in node.input)
        in_branch = node.op == "Identity" and self.nodes[self.inputs(name)[0]].op == "Switch"
        return not (side_outputs or in_branch or node.op in ("Switch", "Exit") or plays(node.op, "shape_only"))


def is_data(slot: Slot) -> bool:
    """As against a flag or a rate."""
    if slot.dtype == "string" or slot.shape:
        return True
    return (
        slot.shape is None and slot.dtype != "bool" and not re.search("keep|drop|prob|rate", slot.name, re.IGNORECASE)
    )


def inference_outputs(nodes: Nodes, cut: Collection[str]) -> list[str]:
    graph = _Forward(nodes, cut)
    ends = [name for name in nodes if name in graph.live and not graph.readers[name] and graph.is_result(name)]
    if not graph.layers:
        return ends or [name for name in nodes if name in graph.live and not graph.users(name)]
    predicted = graph.layers | graph.after(graph.layers)
    labelled = graph.after(tensor for tensor in graph.data if graph.is_label(tensor, predicted))
    predicted -= labelled
    before_layers = set(reach([name for layer in graph.layers for name in graph.inputs(layer)], graph.inputs))
    ends = [name for name in ends if name in predicted and graph.last_layers(name) - before_layers]
    scored = [name for name in nodes if name in predicted and labelled.intersection(graph.users(name))]
    heads: dict[frozenset[str], list[str]] = defaultdict(list)
    for name in scored:
        heads[graph.last_layers(name)].append(name)
    found = [_strip(graph, _fork(graph, names, predicted), predicted, "scoring") for names in heads.values()]
    if graph.is_training and not scored:
        ends = [_strip(graph, name, predicted, "loss") for name in ends]
    found = list(dict.fromkeys([*found, *ends]))
    return found or [name for name in nodes if name in predicted - before_layers and not graph.users(name)]


def _fork(graph: _Forward, names: list[str], predicted: set[str]) -> str:
    """The last node that all of `names` come from: the prediction, which the loss and each metric read."""
    lines = [set(reach([name], lambda name: predicted.intersection(graph.inputs(name)))) for name in names]
    shared = set.intersection(*lines)
    return next((name for name in reversed(graph.nodes) if name in shared), names[0])


def _strip(graph: _Forward, name: str, predicted: set[str], role: str) -> str:
    """Steps back over ops that belong to the loss rather than to the model."""
    while name not in graph.layers and (earlier := [item for item in graph.inputs(name) if item in predicted]):
        op = graph.nodes[name].op
        if not (plays(op, role) or (role == "loss" and op in PASS_THROUGH)):
            break
        name = earlier[0]
    return name
