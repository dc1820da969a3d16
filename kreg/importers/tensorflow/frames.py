"""Follows a TensorFlow graph back from its outputs, and adds what they need to kreg's graph.

Calls are inlined, and what follows from constants alone is computed at once. A result is an EagerValue if it is
constant, a Variable, or else the name of a tensor of the new graph.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from kreg.core.errors import KregError
from kreg.frameworks.roles import plays, roles
from kreg.frameworks.tf.program import CALLS, PASS_THROUGH, VARIABLES, Nodes, data_inputs, node_name, tensor_name
from kreg.frameworks.tf.trace import attr, complete_attrs, definition_of, length
from kreg.graph.graph import Branch, Copy, Graph, Loop, ModelNode
from kreg.importers.tensorflow.variables import Variable

if TYPE_CHECKING:
    from kreg.importers.tensorflow.reading import TensorFlowReader

Lazy = Callable[[], Any]
_MAX_DEPTH = 200


class Frame:
    """One use of the graph, of a function, or of the inside of a TF1 loop. Its nodes go into `graph`."""

    def __init__(
        self,
        reader: "TensorFlowReader",
        nodes: Nodes,
        bound: Mapping[str, Lazy],
        graph: Graph[ModelNode],
        parent: "Frame | None" = None,
    ) -> None:
        self.reader, self.nodes, self.bound, self.graph, self.parent = reader, nodes, bound, graph, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self._results: dict[str, Sequence[Any]] = {}
        self._loops: dict[str, dict[str, str]] = {}  # by a TF1 loop's condition: each Merge's carried tensor

    def get(self, reference: str) -> Any:
        if (lazy := self.bound.get(tensor_name(reference))) is not None:
            return lazy()
        name, *place = reference.split(":")
        result = self.results(name)[self._index(self.nodes[name], place)]
        return result() if callable(result) else result

    def results(self, name: str) -> Sequence[Any]:
        if name not in self.nodes:
            raise KregError(f'the graph is damaged: it has no node "{name}"')
        if name not in self._results:
            self._results[name] = self._guarded(self.nodes[name])
        return self._results[name]

    def value(self, reference: str) -> Any:
        """As `get`, but reads a variable."""
        return self.reader.read(self.get(reference), self.graph)

    def name(self, reference: str) -> str:
        return self.reader.name_of(self.value(reference))

    def _index(self, node: Any, place: list[str]) -> int:
        """In a function, a tensor is `node:argument:index`."""
        if len(place) < 2:
            return int(place[0]) if place else 0
        function = self.reader.loaded.functions.get(node.op)
        definition = function.signature if function else definition_of(node.op)
        attrs, arguments = complete_attrs(definition, node.attr), list(definition.output_arg)
        before = arguments[: [argument.name for argument in arguments].index(place[0])]
        return sum(length(argument, attrs) for argument in before) + int(place[1])

    def lazy_inputs(self, node: Any) -> list[Lazy]:
        return [partial(self.get, reference) for reference in data_inputs(node)]

    def _guarded(self, node: Any) -> Sequence[Any]:
        """A control edge from a TF1 branch's pivot is all that ties a constant to that branch."""
        earlier = [
            reference[1:] for reference in node.input if reference.startswith("^") and reference[1:] in self.nodes
        ]
        for name in earlier if self.reader.keeps_order else ():
            if tensor_name(name) not in self.bound:
                self.results(name)
        results = self._evaluate(node)
        for pivot in (self.nodes[name] for name in earlier if self.nodes[name].op == "Identity"):
            switch = self.nodes.get(node_name(pivot.input[0]))
            if switch and switch.op == "Switch" and not self._is_loop_switch(switch):
                results = [cache(partial(self._guard, node, result, pivot.input[0])) for result in results]
        return results

    def _guard(self, node: Any, result: Any, pivot: str) -> Any:
        value = self.reader.read(result() if callable(result) else result, self.graph)
        return self.reader.plumb(self.graph, node.name, "Guard", [value, self.get(pivot)])[0]

    def _evaluate(self, node: Any) -> Sequence[Any]:
        op, reader = node.op.removeprefix("Ref").removeprefix("Stateless"), self.reader
        if self.nodes is reader.loaded.nodes and reader.is_shared(node):
            return self._shared(node) if self is reader.setup else reader.setup.results(node.name)
        if node.op in PASS_THROUGH and not (reader.for_gradients and node.op == "StopGradient"):
            return [lazy() for lazy in self.lazy_inputs(node)] if reader.keeps_order else self.lazy_inputs(node)
        if function := self.called(node):
            return self.call(function, self.lazy_inputs(node), self.graph)
        if op in _SPECIAL:
            return _SPECIAL[op](self, node)
        if plays(node.op, "assigns"):
            return self._assign(node)
        return self._apply(node, node.op, [self.value(reference) for reference in data_inputs(node)], node.attr)

    def _apply(self, node: Any, op: str, inputs: list[Any], attrs: Mapping[str, Any]) -> Sequence[Any]:
        return self.reader.apply(self.graph, node.name, op, inputs, attrs)

    def _shared(self, node: Any) -> Sequence[Any]:
        """A variable or a look-up table."""
        reader = self.reader
        if node.name in reader.loaded.weights:
            label, read = reader.loaded.weights[node.name]
            return [Variable(node.name, label, reader.trace, read)]
        return self._variable(node) if node.op in VARIABLES else self._apply(node, node.op, [], node.attr)

    def called(self, node: Any) -> str | None:
        functions = self.reader.loaded.functions
        return node.attr["f"].func.name if node.op in CALLS else node.op if node.op in functions else None

    def enter(self, name: str, arguments: Sequence[Lazy], graph: Graph[ModelNode]) -> "Frame":
        if self.depth > _MAX_DEPTH or name not in self.reader.loaded.functions:
            raise KregError(f"the graph is damaged: the function {name} is missing, or calls itself without end")
        names = [f"{argument.name}:0" for argument in self.reader.loaded.functions[name].signature.input_arg]
        return Frame(self.reader, self.reader.body(name), dict(zip(names, arguments, strict=True)), graph, self)

    def call(self, name: str, arguments: Sequence[Lazy], graph: Graph[ModelNode]) -> Sequence[Any]:
        frame, function = self.enter(name, arguments, graph), self.reader.loaded.functions[name]
        results = [cache(partial(frame.get, function.ret[result.name])) for result in function.signature.output_arg]
        if self.reader.keeps_order:
            needed: list[Lazy] = [*arguments, *results]
            for lazy in needed:
                lazy()
            for effect in function.control_ret.values():
                frame.results(effect)
        return results

    def _subgraph(self, function: Any, arguments: Sequence[Lazy], skipped: Sequence[int] = ()) -> Graph[ModelNode]:
        graph: Graph[ModelNode] = Graph()
        for index, lazy in enumerate(self.call(function.name, arguments, graph)):
            if index not in skipped:
                graph.outputs[str(index)] = self.reader.name_of(self.reader.read(lazy(), graph))
        return graph

    def _constant(self, node: Any) -> Sequence[Any]:
        proto = node.attr["value"].tensor
        array = tf.make_ndarray(proto)
        return [self.reader.trace.leaf(tf.constant(array, proto.dtype), node.name, learned=array.size > 1)]

    def _variable(self, node: Any) -> Sequence[Any]:
        return [Variable(node.name, node.name, self.reader.trace, partial(self.reader.unrestored, node))]

    def _read(self, node: Any) -> Sequence[Any]:
        return [self.value(node.input[0])]

    def _is_initialized(self, node: Any) -> Sequence[Any]:
        return [self.reader.trace.leaf(True, node.name)]

    def _variable_shape(self, node: Any) -> Sequence[Any]:
        return self._apply(node, roles()["stand_in"][node.op], [self.value(node.input[0])], node.attr)

    def _gather(self, node: Any) -> Sequence[Any]:
        batch_dims = node.attr.get("batch_dims", attr(i=0))
        axis = self.reader.trace.leaf(np.int32(batch_dims.i), f"{node.name}/axis")
        inputs = [self.value(node.input[0]), self.value(node.input[1]), axis]
        return self._apply(node, roles()["stand_in"][node.op], inputs, {"batch_dims": batch_dims})

    def _assign(self, node: Any) -> Sequence[Any]:
        reader, target = self.reader, self.get(node.input[0])
        variable = target if isinstance(target, Variable) else reader.switched.get(target)
        if variable is None:
            raise KregError(f"{node.name} changes a variable that is chosen while the model runs, which kreg cannot do")
        reader.assigned.add(variable.node)
        old, operands = reader.read(target, self.graph), [self.value(name) for name in data_inputs(node)[1:]]
        if node.op == "RngReadAndSkip":  # any new state gives new draws
            operands = [reader.trace.leaf(np.int64(1), node.name)]
        if node.op in ("Assign", "AssignVariableOp"):
            new = operands[0]
        else:
            new = reader.emit(
                self.graph, node.name, roles()["stand_in"].get(node.op, node.op), [old, *operands], {}, 1
            )[0]
        kept = new
        if target is not variable:  # a TF1 branch that is not taken leaves the variable as it was
            (new,) = reader.plumb(self.graph, node.name, "Guard", [new, target])
            (kept,) = reader.plumb(self.graph, node.name, "Merge", [new, reader.read(variable, self.graph)])
        self.graph.layers.append(Copy((reader.name_of(kept),), (reader.name_of(variable.value),)))
        return [old if node.op == "RngReadAndSkip" else new]

    def _restore(self, node: Any) -> Sequence[Any]:
        """Reads the model's own checkpoint, whatever file the graph names."""
        keys = self.value(node.input[1]).array.reshape(-1)
        slices = self.value(node.input[2]).array.reshape(-1) if node.op != "Restore" else [b""]
        dtypes = node.attr["dtypes"].list.type or [node.attr["dt"].type]
        return [partial(self.reader.checkpoint.read, *entry) for entry in zip(keys, slices, dtypes, strict=True)]

    def _is_loop_switch(self, node: Any) -> bool:
        return self.nodes[node_name(node.input[1])].op == "LoopCond"

    def _switch(self, node: Any) -> Sequence[Any]:
        if self._is_loop_switch(node):
            return [partial(self.get, node.input[0])] * 2
        inputs = [self.value(reference) for reference in data_inputs(node)]
        sides = self.reader.plumb(self.graph, node.name, "Switch", inputs, 2)
        source = self.get(node.input[0])
        if variable := source if isinstance(source, Variable) else self.reader.switched.get(source):
            self.reader.switched |= dict.fromkeys(sides, variable)
        return sides

    def _merge(self, node: Any) -> Sequence[Any]:
        if any(self.nodes[node_name(reference)].op.endswith("NextIteration") for reference in data_inputs(node)):
            raise KregError(f"{node.name} is inside a loop, where a tensor has no single value")
        return self.reader.plumb(self.graph, node.name, "Merge", [self.value(name) for name in data_inputs(node)], 2)

    def _loop_input(self, node: Any) -> Sequence[Any]:
        if self.parent is None:
            raise KregError(f"{node.name} is inside a loop, where a tensor has no single value")
        return self.parent.lazy_inputs(node)

    def _loop_result(self, node: Any) -> Sequence[Any]:
        merge, condition = data_inputs(self.nodes[node_name(node.input[0])])
        if condition not in self._loops:
            switches = (
                each for each in self.nodes.values() if each.op.endswith("Switch") and each.input[1] == condition
            )
            merges = [self.nodes[name] for name in dict.fromkeys(node_name(each.input[0]) for each in switches)]
            carried = self._loops[condition] = {each.name: self.reader.fresh(each.name) for each in merges}
            bound = {f"{name}:0": partial(str, tensor) for name, tensor in carried.items()}
            test, body = (Frame(self.reader, self.nodes, bound, Graph(), self) for _ in range(2))
            test.graph.outputs = {"": test.name(condition)}
            initial = []
            for each in merges:
                first, later = sorted(data_inputs(each), key=lambda name: "Enter" not in self.nodes[node_name(name)].op)
                initial.append(self.name(self.nodes[node_name(first)].input[0]))
                body.graph.outputs[each.name] = body.name(later)
            self.graph.layers.append(Loop(tuple(carried.values()), tuple(initial), test.graph, body.graph))
        return [self._loops[condition][node_name(merge)]]

    def _branch(self, node: Any) -> Sequence[Any]:
        is_case = "branches" in node.attr
        functions = (
            node.attr["branches"].list.func
            if is_case
            else [node.attr[f"{arm}_branch"].func for arm in ("else", "then")]
        )
        selector = self.value(node.input[0])
        if not is_case and node.attr["Tcond"].type != tf.bool.as_datatype_enum:
            (selector,) = self.reader.plumb(self.graph, node.name, "Truth", [selector])
        arms = tuple(self._subgraph(function, self.lazy_inputs(node)[1:]) for function in functions)
        outputs = tuple(self.reader.fresh(node.name) for _ in arms[0].outputs)
        self.graph.layers.append(Branch(self.reader.name_of(selector), arms, outputs))
        return outputs

    def _while(self, node: Any) -> Sequence[Any]:
        """Variables and tables go round the loop unchanged, so they are not carried."""
        initial = [lazy() for lazy in self.lazy_inputs(node)]
        types = node.attr["T"].list.type
        fixed = [index for index, dtype in enumerate(types) if dtype == tf.resource.as_datatype_enum]
        inside = [x if index in fixed else self.reader.fresh(node.name) for index, x in enumerate(initial)]
        arguments = [partial(inside.__getitem__, index) for index in range(len(inside))]
        test, body = (
            self._subgraph(node.attr["cond"].func, arguments),
            self._subgraph(node.attr["body"].func, arguments, fixed),
        )
        varying = [index for index in range(len(inside)) if index not in fixed]
        starts = tuple(self.reader.name_of(self.reader.read(initial[index], self.graph)) for index in varying)
        self.graph.layers.append(Loop(tuple(inside[index] for index in varying), starts, test, body))
        return inside


# Graph plumbing, by op name without its Ref or Stateless prefix.
_SPECIAL: dict[str, Callable[[Frame, Any], Sequence[Any]]] = {
    "Const": Frame._constant,
    **dict.fromkeys(VARIABLES, Frame._variable),
    **dict.fromkeys(("VarIsInitializedOp", "IsVariableInitialized"), Frame._is_initialized),
    **dict.fromkeys(("Restore", "RestoreSlice", "RestoreV2"), Frame._restore),
    "ReadVariableOp": Frame._read,
    "VariableShape": Frame._variable_shape,
    "ResourceGather": Frame._gather,
    "Switch": Frame._switch,
    "Merge": Frame._merge,
    "Enter": Frame._loop_input,
    "Exit": Frame._loop_result,
    **dict.fromkeys(("If", "Case"), Frame._branch),
    "While": Frame._while,
}
