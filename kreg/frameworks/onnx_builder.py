"""What ONNX mappings build with: a graph of the registry's ops, whose values put off their transposes.

A mapping transposes freely into and out of the layout that an op wants. Data moves only when an op needs an
order that the stored tensor does not have, so the transposes between neighbouring layers cancel.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES, FLOATS, numpy_dtype
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Problem, Shape, Tensor
from kreg.registry import Op, Registry
from kreg.store.pack import Graph, Node

T = TypeVar("T")
_NARROW = ("bool", "int8", "uint8", "int16", "uint16")
_MAX_PARAMETER = 64  # elements of an input that may decide shapes


class UnknownValue(Unsupported):
    """A shape depends on the values of an input, and they were not given."""


@dataclass(frozen=True, eq=False)
class Value:
    """The stored tensor `name`, transposed by `perm`."""

    builder: "Builder"
    name: str
    perm: Shape
    __array_ufunc__ = None  # so that NumPy leaves `array * value` to the methods below

    @property
    def tensor(self) -> Tensor:
        return self.builder.graph.tensors[self.name]

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[axis] for axis in self.perm)

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def rank(self) -> int:
        return len(self.perm)

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def const(self) -> bool:
        return self.tensor.const

    @property
    def array(self) -> Array:
        """Its values, for one that is constant or follows from small inputs."""
        return self.builder.on_host(self.name).transpose(self.perm)

    @property
    def stored(self) -> "Value":
        """As it lies in memory. Its axis perm[i] is this value's axis i."""
        return replace(self, perm=tuple(range(self.rank)))

    def made_by(self, op: str) -> "Origin | None":
        """How the stored tensor is computed, if it is by that op."""
        call = self.builder.calls.get(self.name)
        if not call or call.problem.op != op:
            return None
        ranks = {name: self.builder.graph.tensors[name].rank for name in call.inputs.values()}
        inputs = [Value(self.builder, name, tuple(range(ranks[name]))) for name in call.inputs.values()]
        return Origin(inputs, call.problem.attrs)

    def in_stored_order(self, per_axis: Sequence[T]) -> list[T]:
        return [per_axis[self.perm.index(axis)] for axis in range(self.rank)]

    def transpose(self, order: Sequence[int]) -> "Value":
        if sorted(order) != list(range(self.rank)):
            raise KregError(f"the order {list(order)} does not name each of {self.rank} axes once")
        return replace(self, perm=tuple(self.perm[axis] for axis in order))

    def moveaxis(self, source: int, target: int) -> "Value":
        order = list(range(self.rank))
        order.insert(target % self.rank, order.pop(source))
        return self.transpose(order)

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self.builder.reshape(self, tuple(map(int, shape)))

    def astype(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        if self.const:
            with np.errstate(all="ignore"):
                return self.builder.constant(self.array.astype(numpy_dtype(dtype)))
        if dtype not in DTYPES:
            raise Unsupported(f"tensors of type {dtype} are not supported")
        return self.builder.Cast(self, DstT=dtype)

    def __add__(self, other: Any) -> "Value":
        return self.builder.AddV2(self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.builder.Sub(self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.builder.Mul(self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.builder.RealDiv(self, other)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Origin:
    inputs: list[Value]
    attrs: dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A node, with the tensors under its problem's names."""

    problem: Problem
    inputs: dict[str, str]
    outputs: dict[str, str]


class Builder:
    """`g.Pad(x, paddings)` adds one of the registry's ops: inputs and then `params` by position, attributes by name.

    Numbers and arrays become constants of the other inputs' type. An op of constants is computed at once.
    """

    def __init__(self, registry: Registry, feeds: Mapping[str, Array] | None = None) -> None:
        self.registry, self.graph = registry, Graph()
        self.constants: Arrays = {}
        self.calls: dict[str, Call] = {}  # by the name of each output
        self.consulted: set[str] = set()  # the inputs whose values the graph was built for
        self.label = ""  # new tensors and nodes are named after it
        self._feeds = feeds or {}
        self._dense: dict[tuple[str, Shape], Value] = {}

    def declare(self, name: str, tensor: Tensor) -> Value:
        while name in self.graph.tensors:
            name = f"{name}#{len(self.graph.tensors)}"
        self.graph.tensors[name] = tensor
        return Value(self, name, tuple(range(tensor.rank)))

    def constant(self, array: Any, dtype: str | None = None, name: str = "") -> Value:
        array = np.asarray(array, numpy_dtype(dtype) if dtype else None)
        value = self.declare(name or f"{self.label}/constant", Tensor(array.shape, array.dtype.name, const=True))
        self.constants[value.name] = array
        return value

    def dense(self, value: Value) -> Value:
        """The value, stored in its own order."""
        if value.perm == value.stored.perm:
            return value
        if (value.name, value.perm) not in self._dense:
            wide = [axis for axis in value.perm if value.tensor.shape[axis] != 1]
            if value.const:
                moved = self.constant(np.ascontiguousarray(value.array), name=f"{value.name}/transposed")
            elif wide == sorted(wide):
                moved = self.Reshape(value.stored, value.shape)
            else:
                moved = self.Transpose(value.stored, value.perm)
            self._dense[value.name, value.perm] = moved
        return self._dense[value.name, value.perm]

    def reshape(self, value: Value, shape: Shape) -> Value:
        """Keeps the stored order wherever strides can express the new shape."""
        if shape.count(-1) == 1 and (known := -math.prod(shape)):
            shape = tuple(value.size // known if extent == -1 else extent for extent in shape)
        if math.prod(shape) != value.size or min(shape, default=0) < 0:
            raise KregError(f"the shape {value.shape} cannot become {shape}")
        if shape == value.shape:
            return value
        if value.const:
            return self.constant(value.array.reshape(shape), name=f"{value.name}/reshaped")
        memory = np.empty(value.tensor.shape, bool)  # never touched, so never really allocated
        view = memory.transpose(value.perm).reshape(shape)
        if not np.may_share_memory(view, memory):
            return self._merged(value, shape)
        wide = iter(sorted((axis for axis in range(len(shape)) if shape[axis] != 1), key=lambda a: -view.strides[a]))
        order = [axis if extent == 1 else next(wide) for axis, extent in enumerate(shape)]
        return self.Reshape(value.stored, [shape[axis] for axis in order]).transpose(np.argsort(order).tolist())

    def _merged(self, value: Value, shape: Shape) -> Value:
        """A reshape that needs a copy. If it only merges axes, the copy leaves each about where it was stored."""
        axes, groups = list(range(value.rank)), []
        for extent in shape:
            group: list[int] = []
            while axes and (not group or math.prod(value.shape[axis] for axis in group) < extent):
                group.append(axes.pop(0))
            groups.append(group)
        merged = tuple(math.prod(value.shape[axis] for axis in group) for group in groups)
        if axes or merged != shape or not all(groups):
            return self.Reshape(value, shape)
        order = sorted(range(len(shape)), key=lambda index: max(value.perm[axis] for axis in groups[index]))
        moved = value.transpose([axis for index in order for axis in groups[index]])
        return self.Reshape(moved, [shape[index] for index in order]).transpose(np.argsort(order).tolist())

    def on_host(self, name: str) -> Array:
        if name in self.constants:
            return self.constants[name]
        tensor = self.graph.tensors[name]
        if call := self.calls.get(name):
            return self.evaluate(call, self.on_host)[name]
        if name not in self.graph.inputs.values() or tensor.rank > 1 or tensor.size > _MAX_PARAMETER:
            raise Unsupported(f"a shape or parameter depends on the values of {name}, which only the device has")
        if name not in self._feeds:
            raise UnknownValue(f"a shape or parameter depends on the values of the input {name}")
        self.consulted.add(name)
        return self._feeds[name]

    def evaluate(self, call: Call, array_of: Callable[[str], Array]) -> Arrays:
        """A node's outputs by its op's reference, under their tensors' names."""
        op = self.registry.op_of(call.problem)
        if not op.ref:
            raise Unsupported(f"{op.where}: needs a `ref` to be used in an ONNX model")
        arrays = {key: array_of(name) for key, name in call.inputs.items()}
        wide = {key: x.astype(np.float64) if x.dtype.name in FLOATS else x for key, x in arrays.items()}
        with np.errstate(all="ignore"):
            result = op.ref(self.registry.scope(call.problem) | op.group(wide))
            results = op.flatten(result if isinstance(result, Mapping) else {op.table.outputs[0]: result})
            return {
                name: np.asarray(results[key]).astype(numpy_dtype(call.problem.outputs[key].dtype))
                for key, name in call.outputs.items()
            }

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name[0].isupper():
            raise AttributeError(name)
        return partial(self.call, name)

    def call(self, op_name: str, /, *args: Any, **attrs: Any) -> Any:
        """Gives a Value, or a list of them for an op with several outputs."""
        op = self.registry.op(op_name)
        given = op.flatten(dict(zip(op.inputs, args, strict=False)))
        params = dict(zip(op.table.params, args[len(op.inputs) :], strict=True))
        typed = (x.dtype for key, x in given.items() if isinstance(x, Value) and key not in op.table.input_dtypes)
        dtype = next(typed, "float32")
        inputs = {
            key: x if isinstance(x, Value) else self.constant(x, op.table.input_dtypes.get(key, dtype))
            for key, x in given.items()
        }
        taken = {each for kernel in self.registry.kernels(op.name) for each in kernel.dtypes}
        lead = inputs.get(op.typed_by) or inputs[f"{op.typed_by}0"]
        if lead.dtype in taken or all(x.const for x in inputs.values()):
            results = self._in_layout(op, inputs, params, attrs)
        elif lead.dtype in _NARROW and "int32" in taken and op.name != "Cast":
            widened = {key: x if key in op.table.input_dtypes else x.astype("int32") for key, x in inputs.items()}
            results = self._in_layout(op, widened, params, attrs)
            results = results if op.table.output_dtype else [result.astype(lead.dtype) for result in results]
        else:
            raise Unsupported(f"no kernel of {op.name} takes {lead.dtype}")
        return results if len(results) > 1 or op.table.outputs[0] in op.table.lists else results[0]

    def _in_layout(self, op: Op, inputs: dict[str, Value], params: dict, attrs: dict) -> list[Value]:
        """An elementwise op works in the stored order of its largest input."""
        lead = max(inputs.values(), key=lambda x: (x.rank, not x.const, x.size, x.perm != x.stored.perm))
        if not op.table.expr or op.table.params or "data_format" in op.attrs or lead.perm == lead.stored.perm:
            return self._add(op, inputs, params, attrs)
        order = np.argsort(lead.perm).tolist()

        def aligned(x: Value) -> Value:
            if x.size == 1 and x.rank < lead.rank:
                return x
            x = x.reshape((1,) * (lead.rank - x.rank) + x.shape).transpose(order)
            is_row = x.const and x is not lead and not lead.const and x.size == x.shape[-1]
            return x.reshape(x.shape[-1:]) if is_row else x

        results = self._add(op, {key: aligned(x) for key, x in inputs.items()}, params, attrs)
        return [result.transpose(lead.perm) for result in results]

    def _add(self, op: Op, inputs: dict[str, Value], params: dict, attrs: dict) -> list[Value]:
        inputs = {key: self.dense(x) for key, x in inputs.items()}
        grouped = op.group({key: x.tensor for key, x in inputs.items()})
        problem = self.registry.problem(op.name, {k: grouped[k] for k in op.inputs if grouped.get(k)}, attrs | params)
        folds = all(x.const for x in inputs.values())
        name = f"{self.label}/{op.name}"
        outputs = {key: self.declare(name, replace(y, const=folds)) for key, y in problem.outputs.items()}
        call = Call(problem, *({key: x.name for key, x in side.items()} for side in (inputs, outputs)))
        if folds:
            self.constants |= self.evaluate(call, self.on_host)
            return list(outputs.values())
        sources = op.group(call.inputs)
        arguments = {theirs or key: sources[key] for key, theirs in op.inputs.items() if sources.get(key)}
        arguments |= {op.table.params[key]: self.constant(value, "int64").name for key, value in params.items()}
        results = list(call.outputs.values())
        plain = {key: value for key, value in problem.attrs.items() if key not in params}
        self.graph.nodes.append(Node(results[0], op.name, arguments, results, plain))
        self.calls |= dict.fromkeys(results, call)
        return list(outputs.values())
