"""Reads an ONNX model into a graph. Its functions are inlined, and If, Loop and Scan become branches and loops."""

from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks import onnx_model
from kreg.frameworks.onnx_model import onnx
from kreg.graph.graph import Branch, Graph, Loop, ModelNode, Operation

_MAX_DEPTH = 32  # of functions, branches and loops inside one another
_OWN = "kreg"  # the domain of the steps that loops are made of; templates/onnx/control.py has them


@dataclass(frozen=True)
class NodeDetails:
    node: onnx.NodeProto | None
    opsets: Mapping[str, int]


@dataclass(frozen=True)
class NameScope:
    """A graph or a function's body."""

    graph: Graph[ModelNode]  # where its nodes go
    names: MutableMapping[str, str]  # ONNX's name to the graph's
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # the caller's AttributeProtos, in a function
    depth: int = 0


class OnnxReader:
    """The names of the outermost graph stay as they are. `mapped` are the ops that the registry has mappings for."""

    def __init__(self, functions: Sequence[onnx.FunctionProto] = (), mapped: Collection[str] = ()) -> None:
        self.graph: Graph[ModelNode] = Graph()
        self._functions = {(f.domain, f.name, getattr(f, "overload", "")): f for f in functions}
        self._mapped, self._count = mapped, 0

    def read_model(self, model: onnx.ModelProto) -> None:
        names = {declared.name: declared.name for declared in model.graph.input}
        self.graph.inputs = dict(names)
        results = self._read_graph(model.graph, NameScope(self.graph, names, onnx_model.opsets(model)))
        self.graph.outputs = dict(zip((output.name for output in model.graph.output), results, strict=True))

    def read_function(self, function: onnx.FunctionProto, inputs: Sequence[str], caller: NameScope) -> list[str]:
        """`caller.attributes` are those of the call."""
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs, strict=False))
        attributes = {attribute.name: attribute for attribute in function.attribute_proto} | dict(caller.attributes)
        scope = NameScope(
            caller.graph, names, {**caller.opsets, **onnx_model.opsets(function)}, attributes, caller.depth + 1
        )
        for node in function.node:
            self._read_node(node, scope)
        return [names.get(name, "") for name in function.output]

    def _read_graph(self, graph: onnx.GraphProto, scope: NameScope) -> list[str]:
        if graph.sparse_initializer:
            raise Unsupported("sparse initializers are not supported")
        for tensor in graph.initializer:
            self.graph.constants[self._define(tensor.name, scope)] = onnx_model.to_array(tensor)
        for node in graph.node:
            self._read_node(node, scope)
        return [_look_up(output.name, scope, "an output") for output in graph.output]

    def _define(self, name: str, scope: NameScope) -> str:
        scope.names[name] = self._fresh(name) if scope.depth else name
        return scope.names[name]

    def _fresh(self, name: str) -> str:
        self._count += 1
        return f"{name}~{self._count}"

    def _read_node(self, node: onnx.NodeProto, scope: NameScope) -> None:
        if scope.depth > _MAX_DEPTH:
            raise Unsupported(f"functions and branches nest more than {_MAX_DEPTH} deep")
        node = _resolved(node, scope.attributes)
        label = node.name or next(filter(None, node.output), node.op_type)
        inputs = [_look_up(name, scope, f"the {node.op_type} node {label}") if name else "" for name in node.input]
        attributes = {attribute.name: attribute for attribute in node.attribute}
        op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        function = self._functions.get((node.domain, node.op_type, getattr(node, "overload", "")))
        if function is not None and op not in self._mapped:
            results = self.read_function(function, inputs, replace(scope, attributes=attributes))
        elif op in ("If", "Loop", "Scan"):
            attrs = {name: onnx_model.attribute_value(attribute) for name, attribute in attributes.items()}
            try:
                results = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[op](label, inputs, attrs, scope)
            except (KeyError, ValueError, IndexError) as error:
                raise KregError(f"the {op} node {label} does not fit its graphs ({error!r})") from None
        else:
            outputs = tuple(self._define(name, scope) if name else "" for name in node.output)
            if op == "Constant" and "value" in attributes:
                self.graph.constants[outputs[0]] = onnx_model.to_array(attributes["value"].t)
            else:
                name = self._fresh(label) if scope.depth else label
                scope.graph.layers.append(
                    Operation(name, op, tuple(inputs), outputs, {}, NodeDetails(node, scope.opsets))
                )
            return
        for name, result in zip(node.output, results, strict=False):
            if name and result:
                self._step("Same", scope, result, output=self._define(name, scope))

    def _step(self, kind: str, scope: NameScope, *inputs: str, output: str = "", **attrs: Any) -> str:
        output = output or self._fresh(kind)
        scope.graph.layers.append(Operation(output, f"{_OWN}.{kind}", inputs, (output,), attrs, NodeDetails(None, {})))
        return output

    def _constant(self, array: Array) -> str:
        self.graph.constants[name := self._fresh("constant")] = array
        return name

    def _subgraph(self, graph: onnx.GraphProto, inputs: Sequence[str], inner: NameScope) -> list[str]:
        inner.names.update(zip((declared.name for declared in graph.input), inputs, strict=True))
        return self._read_graph(graph, inner)

    def _branch(self, label: str, inputs: list[str], attrs: dict[str, Any], scope: NameScope) -> list[str]:
        arms = []
        for key in ("else_branch", "then_branch"):
            inner = _inside(scope)
            arms.append(_giving(inner, self._subgraph(attrs[key], [], inner)))
        outputs = [self._fresh(label) for _ in zip(*(arm.outputs for arm in arms), strict=True)]
        scope.graph.layers.append(Branch(inputs[0], tuple(arms), tuple(outputs)))
        return outputs

    def _loop(self, label: str, inputs: list[str], attrs: dict[str, Any], scope: NameScope) -> list[str]:
        limit, going, *initial = [*inputs, "", ""][: max(len(inputs), 2)]
        turn, *carried = (self._fresh(label) for _ in range(len(initial) + 2))
        test, body = _inside(scope), _inside(scope)
        _giving(test, [self._step("GoesOn", test, turn, limit, carried[0])])
        results = self._subgraph(attrs["body"], [turn, *carried], body)
        initial = [going or self._constant(np.array(True)), *initial]
        return self._repeat(scope, test, body, turn, dict(zip(carried, initial, strict=True)), results, attrs)[1:]

    def _scan(self, label: str, inputs: list[str], attrs: dict[str, Any], scope: NameScope) -> list[str]:
        if scope.opsets.get("", 9) < 9:
            raise Unsupported(f"the Scan node {label} is of opset 8, which has a batch axis; export for a later opset")
        count = attrs["num_scan_inputs"]
        initial, scanned = inputs[:-count], inputs[-count:]
        axes, directions = (attrs.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions"))
        turn, *carried = (self._fresh(label) for _ in range(len(initial) + 1))
        test, body = _inside(scope), _inside(scope)
        _giving(test, [self._step("GoesOn", test, turn, self._step("Length", scope, scanned[0], axis=axes[0]))])
        rows = [
            self._step("Row", body, name, turn, axis=axis, backwards=direction)
            for name, axis, direction in zip(scanned, axes, directions, strict=True)
        ]
        results = self._subgraph(attrs["body"], [*carried, *rows], body)
        return self._repeat(scope, test, body, turn, dict(zip(carried, initial, strict=True)), results, attrs)

    def _repeat(
        self,
        scope: NameScope,
        test: NameScope,
        body: NameScope,
        turn: str,
        carried: dict[str, str],
        results: list[str],
        attrs: dict,
    ) -> list[str]:
        """The results past those that are carried are gathered over the turns."""
        updates, rows = results[: len(carried)], results[len(carried) :]
        lists = {self._fresh("rows"): self._step("NoRows", scope) for _ in rows}
        updates += [self._step("Append", body, name, row) for name, row in zip(lists, rows, strict=True)]
        _giving(body, [self._step("Next", body, turn), *updates])
        initial = {turn: self._constant(np.array(0, np.int64))} | carried | lists
        scope.graph.layers.append(Loop(tuple(initial), tuple(initial.values()), test.graph, body.graph))
        axes, directions = (attrs.get(f"scan_output_{key}", [0] * len(rows)) for key in ("axes", "directions"))
        described = zip(lists, attrs["body"].output[len(carried) :], axes, directions, strict=True)
        return [*carried] + [
            self._step("Stack", scope, name, axis=axis, backwards=direction, empty=_no_rows(declared))
            for name, declared, axis, direction in described
        ]


def _no_rows(declared: onnx.ValueInfoProto) -> Array | None:
    """What a loop that never turns gathers, if its body says enough."""
    if not declared.type.tensor_type.elem_type or (slot := onnx_model.slot(declared)).shape is None:
        return None
    return np.empty((0, *(size or 0 for size in slot.shape)), slot.dtype)


def _inside(scope: NameScope) -> NameScope:
    return replace(scope, graph=Graph(), names=ChainMap({}, scope.names), depth=scope.depth + 1)


def _giving(scope: NameScope, names: Sequence[str]) -> Graph[ModelNode]:
    scope.graph.outputs = {str(index): name for index, name in enumerate(names)}
    return scope.graph


def _look_up(name: str, scope: NameScope, reader: str) -> str:
    if name not in scope.names:
        raise KregError(f'nothing computes "{name}" before {reader} reads it')
    return scope.names[name]


def _resolved(node: onnx.NodeProto, attributes: Mapping[str, Any]) -> onnx.NodeProto:
    """A copy of the node, with the caller's values for the attributes that refer to them.

    The node itself would keep its whole model, weights and all, in memory.
    """
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    if any(attribute.ref_attr_name for attribute in node.attribute):
        del copy.attribute[:]
        for attribute in node.attribute:
            source = attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if source is not None:
                copy.attribute.append(source)
                copy.attribute[-1].name = attribute.name
    return copy
