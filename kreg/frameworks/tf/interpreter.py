"""Evaluates a graph on demand, so that only what feeds the outputs is ever run.

Calls are inlined, only the live branch of a condition is entered, and loops are unrolled.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from kreg.core.errors import KregError
from kreg.frameworks.roles import roles
from kreg.frameworks.tf import lists
from kreg.frameworks.tf.program import Nodes, Program, data_inputs, node_name, reach, tensor_name
from kreg.frameworks.tf.trace import OpFailed, Trace, Value, attr, brief, complete_attrs, definition_of, length

Lazy = Callable[[], Any]  # gives a Value, a Variable or a list of Values
PASS_THROUGH = (
    *("Identity", "IdentityN", "RefIdentity", "Snapshot", "StopGradient", "PreventGradient", "GuaranteeConst"),
    *("CheckNumerics", "CheckNumericsV2", "EnsureShape", "Print", "DebugIdentityV2"),
    *("PlaceholderWithDefault", "LoopCond", "NextIteration"),
)
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MAX_ITERATIONS = 10_000
_MAX_DEPTH = 200


class Dead(Exception):
    """The tensor is on a branch that is not taken."""


@dataclass(eq=False)
class Variable:
    name: str
    trace: Trace
    load: Lazy | None = None

    @cached_property
    def value(self) -> Value:
        if self.load is None:
            raise KregError(f"the variable {self.name} has no saved value; feed it with --input {self.name}=FILE")
        loaded = self.load()
        return self.trace.leaf(loaded.tensor if isinstance(loaded, Value) else loaded, self.name, learned=True)


class Frame:
    """One activation of the graph, of a function, or of one iteration of a TF1 loop."""

    def __init__(self, run: "Run", nodes: Nodes, bound: Mapping[str, Lazy], parent: "Frame | None" = None) -> None:
        self.run, self.nodes, self.bound, self.parent = run, nodes, bound, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.previous: Frame | None = None  # the iteration before
        self._results: dict[str, Sequence[Any]] = {}
        self._last_iterations: dict[str, Frame] = {}

    def get(self, reference: str) -> Any:
        if (lazy := self.bound.get(tensor_name(reference))) is not None:
            return lazy()
        name, *place = reference.split(":")
        if name not in self.nodes:
            raise KregError(f'the graph is damaged: it has no node "{name}"')
        node = self.nodes[name]
        if name not in self._results:
            self._results[name] = self._evaluate(node)
        result = self._results[name][self._index(node, place)]
        return result() if callable(result) else result

    def value(self, reference: str) -> Value:
        """As `get`, but reads a variable."""
        found = self.get(reference)
        return found.value if isinstance(found, Variable) else found

    def _index(self, node: Any, place: list[str]) -> int:
        """In a function, a tensor is `node:argument:index`."""
        if len(place) < 2:
            return int(place[0]) if place else 0
        function = self.run.program.functions.get(node.op)
        definition = function.signature if function else definition_of(node.op)
        attrs, arguments = complete_attrs(definition, node.attr), list(definition.output_arg)
        before = arguments[: [argument.name for argument in arguments].index(place[0])]
        return sum(length(argument, attrs) for argument in before) + int(place[1])

    def lazy_inputs(self, node: Any) -> list[Lazy]:
        return [partial(self.get, reference) for reference in data_inputs(node)]

    def _evaluate(self, node: Any) -> Sequence[Any]:
        self._check_alive(node)
        op, trace = node.op.removeprefix("Ref").removeprefix("Stateless"), self.run.trace
        if node.name in self.run.program.weights and self.nodes is self.run.program.nodes:
            label, read = self.run.program.weights[node.name]
            return [Variable(label, trace, read)]
        if node.op in PASS_THROUGH:
            return self.lazy_inputs(node)
        if function := self.called(node):
            return self.call(function, self.lazy_inputs(node))
        if op in _SPECIAL:
            return _SPECIAL[op](self, node)
        inputs = [self.value(reference) for reference in data_inputs(node)]
        if lists.handles(op):
            return lists.apply(trace, node, inputs)
        if not all(isinstance(value, Value) for value in inputs):
            raise KregError(f"{node.name}: kreg cannot follow a list of tensors through {node.op}")
        return trace.apply(node.name, node.op, inputs, node.attr)

    def _check_alive(self, node: Any) -> None:
        """A control edge from a branch's pivot is all that ties a constant to that branch."""
        for reference in node.input:
            pivot = self.nodes.get(reference[1:]) if reference.startswith("^") else None
            if pivot and pivot.op == "Identity":
                source = self.nodes.get(node_name(pivot.input[0]))
                if source and source.op == "Switch":
                    self.get(pivot.input[0])

    def called(self, node: Any) -> str | None:
        return (
            node.attr["f"].func.name if node.op in CALLS else node.op if node.op in self.run.program.functions else None
        )

    def enter(self, name: str, arguments: Sequence[Lazy]) -> "Frame":
        if self.depth > _MAX_DEPTH or name not in self.run.program.functions:
            raise KregError(f"the graph is damaged: the function {name} is missing, or calls itself without end")
        names = [f"{argument.name}:0" for argument in self.run.program.functions[name].signature.input_arg]
        return Frame(self.run, self.run.body(name), dict(zip(names, arguments, strict=True)), self)

    def call(self, name: str, arguments: Sequence[Lazy]) -> list[Lazy]:
        frame, function = self.enter(name, arguments), self.run.program.functions[name]
        return [cache(partial(frame.get, function.ret[result.name])) for result in function.signature.output_arg]

    def decide(self, condition: Value) -> int:
        if condition.live:
            self.run.trace.note("branches and loops that depend on the data are fixed as these inputs took them")
        return int(condition.array) if condition.array.ndim == 0 else int(condition.array.size > 0)

    def _constant(self, node: Any) -> list[Value]:
        proto = node.attr["value"].tensor
        array = tf.make_ndarray(proto)
        tensor = tf.constant(array, proto.dtype)
        return [self.run.trace.leaf(tensor, node.name, learned=array.size > 1)]

    def _placeholder(self, node: Any) -> list[Value]:
        raise KregError(f"the graph needs a value for {node.name}; add --input {node.name}=FILE|SHAPE|VALUE")

    def _variable(self, node: Any) -> list[Variable]:
        return [Variable(node.name, self.run.trace, partial(self.run.unrestored, node.name))]

    def _read(self, node: Any) -> list[Value]:
        return [self.value(node.input[0])]

    def _is_initialized(self, node: Any) -> list[Value]:
        return [self.run.trace.leaf(True, node.name)]

    def _variable_shape(self, node: Any) -> list[Value]:
        return self.run.trace.apply(node.name, "Shape", self._read(node), {"T": _type(*self._read(node)), **node.attr})

    def _gather(self, node: Any) -> list[Value]:
        table, indices = self.value(node.input[0]), self.value(node.input[1])
        batch_dims = node.attr.get("batch_dims", attr(i=0))
        axis = self.run.trace.leaf(np.int32(batch_dims.i), f"{node.name}/axis")
        attrs = {"Tparams": _type(table), "Tindices": _type(indices), "Taxis": _type(axis), "batch_dims": batch_dims}
        return self.run.trace.apply(node.name, roles()["stand_in"][node.op], [table, indices, axis], attrs)

    def _restore(self, node: Any) -> list[Lazy]:
        """Reads the model's own checkpoint, whatever file the graph names, and only what is asked for."""
        keys = self.value(node.input[1]).array.reshape(-1)
        slices = self.value(node.input[2]).array.reshape(-1) if node.op != "Restore" else [b""]
        dtypes = node.attr["dtypes"].list.type or [node.attr["dt"].type]
        return [partial(self.run.restored, *entry) for entry in zip(keys, slices, dtypes, strict=True)]

    def _switch(self, node: Any) -> list[Lazy]:
        taken = self.decide(self.value(node.input[1]))
        return [partial(self.get, node.input[0]) if side == taken else _dead for side in (0, 1)]

    def _merge(self, node: Any) -> list[Any]:
        for reference in data_inputs(node):
            is_carried = self.nodes[node_name(reference)].op.endswith("NextIteration")
            if is_carried and self.previous:
                return [partial(self.previous.get, reference)]
        for index, reference in enumerate(data_inputs(node)):
            try:
                return [self.get(reference), self.run.trace.leaf(np.int32(index), f"{node.name}/index")]
            except Dead:
                continue
        raise Dead

    def _loop_input(self, node: Any) -> list[Lazy]:
        if self.parent is None:
            raise KregError(f"{node.name} is inside a loop, where a tensor has no single value")
        return self.parent.lazy_inputs(node)

    def _loop_result(self, node: Any) -> list[Lazy]:
        switch = self.nodes[node_name(node.input[0])]
        condition = switch.input[1]
        if condition not in self._last_iterations:
            frame = Frame(self.run, self.nodes, {}, self)
            for _ in _iterations(node):
                if not self.decide(frame.value(condition)):
                    break
                frame, frame.previous = Frame(self.run, self.nodes, {}, self), frame
            self._last_iterations[condition] = frame
        return [partial(self._last_iterations[condition].get, switch.input[0])]

    def _if(self, node: Any) -> list[Lazy]:
        branch = "then_branch" if self.decide(self.value(node.input[0])) else "else_branch"
        return self.call(node.attr[branch].func.name, self.lazy_inputs(node)[1:])

    def _case(self, node: Any) -> list[Lazy]:
        branches, index = node.attr["branches"].list.func, self.decide(self.value(node.input[0]))
        return self.call(branches[index if 0 <= index < len(branches) else -1].name, self.lazy_inputs(node)[1:])

    def _while(self, node: Any) -> list[Lazy]:
        state = self.lazy_inputs(node)
        for _ in _iterations(node):
            if not self.decide(self.call(node.attr["cond"].func.name, state)[0]()):
                break
            state = self.call(node.attr["body"].func.name, state)
        return state


# Graph plumbing, by op name without its Ref or Stateless prefix.
_SPECIAL: dict[str, Callable[[Frame, Any], Sequence[Any]]] = {
    "Const": Frame._constant,
    **dict.fromkeys(("Placeholder", "PlaceholderV2"), Frame._placeholder),
    **dict.fromkeys(VARIABLES, Frame._variable),
    **dict.fromkeys(("VarIsInitializedOp", "IsVariableInitialized"), Frame._is_initialized),
    **dict.fromkeys(("Restore", "RestoreSlice", "RestoreV2"), Frame._restore),
    **dict.fromkeys(("ReadVariableOp", "RngReadAndSkip"), Frame._read),
    "VariableShape": Frame._variable_shape,
    "ResourceGather": Frame._gather,
    "Switch": Frame._switch,
    "Merge": Frame._merge,
    "Enter": Frame._loop_input,
    "Exit": Frame._loop_result,
    "If": Frame._if,
    "Case": Frame._case,
    "While": Frame._while,
}


def _type(value: Value) -> Any:
    return attr(type=value.tensor.dtype.as_datatype_enum)


def _dead() -> None:
    raise Dead


def _iterations(node: Any) -> Iterator[int]:
    yield from range(_MAX_ITERATIONS)
    raise OpFailed(f"the loop {node.name} did not end within {_MAX_ITERATIONS:,} iterations")


class Run:
    """One run of a program, with `bound` tensors given."""

    def __init__(self, program: Program, trace: Trace, bound: Mapping[str, Value]) -> None:
        self.program, self.trace = program, trace
        self._bodies: dict[str, Nodes] = {}
        self._reader: Any = None
        self._top = Frame(self, program.nodes, {name: partial(bound.get, name) for name in bound})
        for frame, node in self._effects(self._top, program.restore_ops):
            if node.op in ("Assign", "AssignVariableOp") and isinstance(target := frame.get(node.input[0]), Variable):
                target.load = partial(frame.get, node.input[1])
        for frame, node in self._effects(self._top, program.table_ops):
            if node.op in ("LookupTableImportV2", "InitializeTableV2"):
                trace.apply(node.name, node.op, [frame.value(name) for name in data_inputs(node)], node.attr)

    def value(self, name: str) -> Value:
        try:
            found = self._top.value(name)
        except Dead:
            raise KregError(f"{name} is on a branch that is not taken; set the model's flags with --input") from None
        if not isinstance(found, Value):
            raise KregError(f"{name} is not a plain tensor; choose another with --output")
        return found

    def body(self, function: str) -> Nodes:
        if function not in self._bodies:
            self._bodies[function] = {node.name: node for node in self.program.functions[function].node_def}
        return self._bodies[function]

    def _effects(self, frame: Frame, roots: Sequence[str]) -> Iterator[tuple[Frame, Any]]:
        """Every node that running the roots would run."""
        nodes = frame.nodes
        for name in reach(
            map(node_name, roots), lambda name: map(node_name, nodes[name].input) if name in nodes else ()
        ):
            if name in nodes and (function := frame.called(nodes[name])):
                inner = frame.enter(function, frame.lazy_inputs(nodes[name]))
                yield from self._effects(inner, list(inner.nodes))
            elif name in nodes:
                yield frame, nodes[name]

    def restored(self, key: bytes, part: bytes, dtype: int) -> Value:
        if self.program.checkpoint is None:
            raise KregError("the graph has variables but no weights; give its checkpoint or SavedModel")
        try:
            if self._reader is None:
                self._reader = tf.train.load_checkpoint(self.program.checkpoint)
            array = self._reader.get_tensor(key.decode())
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise KregError(f"its weights are damaged or incomplete: {key.decode()}: {brief(error)}") from None
        # A part of a partitioned variable reads "100 8 0,50:-": the whole shape, then start,size for each axis.
        spans = [span.partition(b",") for span in part.split()[-1].split(b":")] if part else []
        where = [slice(int(start), int(start) + int(size)) if size else slice(None) for start, _, size in spans]
        return Value(tf.constant(array[tuple(where)] if where else array, dtype), key.decode())

    def unrestored(self, name: str) -> Value:
        """For a variable that the graph's saver leaves out: the checkpoint's entry of that name, or its initialiser."""
        node = self.program.nodes[name]
        if not self.program.restore_ops:
            return self.restored(name.encode(), b"", node.attr["dtype"].type)
        assign = self.program.nodes.get(f"{name}/Assign")
        if assign is None:
            raise KregError(f"the variable {name} is not in the checkpoint; feed it with --input {name}=FILE")
        self.trace.note(f"{name}: is not in the checkpoint, so it has its initial value")
        return self._top.value(assign.input[1])
