"""Builds a graph op by op, inferring shapes and folding constants on the way."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kreg.cases.references import make_problem
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Problem, Quant, Shape, Tensor
from kreg.core.size import example, is_open, same
from kreg.frameworks.roles import plays, roles
from kreg.graph import sized
from kreg.graph.arguments import split_arguments, typed_inputs
from kreg.graph.evaluator import evaluate, stored
from kreg.graph.graph import Graph, Layer, grouped_inputs
from kreg.graph.ranges import RangeCheck
from kreg.graph.value import Value
from kreg.registry import Op, Registry
from kreg.registry.problems import TooManyElements

__all__ = ["Builder", "Draw", "Value"]

T = TypeVar("T")
Draw = Callable[[np.random.Generator], Array]
_SIZE_TYPES = ("int32", "int64")
_WIDER = dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32") | {"uint32": "int64"}


class Builder:
    """`g.Conv2D(x, w, strides=...)` adds an op, with the arguments of `kreg.ops`, and returns its Value(s).

    An op of constants is computed at once. With `converts`, as for a model's mappings, arrays take the type of the
    other inputs, narrow integers are widened for an op that has no kernel for them, and several results are a list.
    """

    def __init__(self, registry: Registry, graph: Graph[Layer] | None = None, converts: bool = False) -> None:
        self.registry, self.graph, self.converts = registry, graph or Graph(), converts
        self.producers = {name: layer for layer in self.graph.layers for name in layer.outputs.values()}
        self.label = ""  # the model's node that is being bound; new tensors and layers are named after it
        self.ask: Callable[[str], Array] | None = None  # gives the values of a tensor that is not constant
        self.draws: dict[str, Draw] = {}  # the inputs that are filled at random for each call
        self.checks: list[RangeCheck] = []
        self._made: dict[Hashable, Any] = {}
        self._bounds: dict[str, list[Array]] = {}  # of random tensors: their values at each end of the draw's range
        self._dense: dict[tuple[str, Shape], Value] = {}

    def value(self, name: str) -> Value:
        return Value(self, name, tuple(range(self.graph.tensors[name].rank)))

    def declare(self, name: str, tensor: Tensor) -> Value:
        while name in self.graph.tensors:
            name = f"{name}#{len(self.graph.tensors)}"
        self.graph.tensors[name] = tensor
        return self.value(name)

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32", quant: Quant | None = None) -> Value:
        value = self.declare(name, Tensor(tuple(shape), dtype, quant=quant))
        self.graph.inputs[value.name if name in self.graph.inputs else name] = value.name
        return value

    def constant(self, array: Any, dtype: str | None = None, quant: Quant | None = None, name: str = "") -> Value:
        """Without a `dtype`, float64 is rounded to float32. Text that names no type is taken as the `name`."""
        if dtype and dtype not in DTYPES and dtype not in np.sctypeDict:
            name, dtype = dtype, ""
        if sized.holds_sizes(array):
            array, dtype = np.array(array, object), dtype or "int64"
            if dtype not in _SIZE_TYPES:
                return self.cast(self.constant(array), dtype)
        else:
            array = np.asarray(array, numpy_dtype(dtype) if dtype else None)
            array = array.astype(np.float32) if array.dtype == np.float64 and not dtype else array
            dtype = array.dtype.name
        value = self.declare(name or self._named("constant"), Tensor(array.shape, dtype, True, quant))
        self.graph.constants[value.name] = array
        return value

    def counted(self, count: int, start: Any = 0, step: Any = 1, dtype: str = "int64") -> Value:
        """The vector of `start + i * step`. It is a constant, unless `count` or `start` is an open size."""
        if not is_open((count, start)):
            return self.constant(start + step * np.arange(count), dtype)
        return self.call(roles()["basic"]["count"], shape=(count,), start=start, step=step, dtype=dtype)

    def filled(self, shape: Sequence[int], value: Any, dtype: str | None = None) -> Value:
        """One value throughout. It is a constant, unless the shape is open."""
        if is_open(tuple(shape)):
            return self.basic("broadcast", self.constant(value, dtype), shape)
        return self.constant(np.full(shape, value), dtype)

    def random(self, shape: Sequence[int], dtype: str, draw: Draw, within: tuple[float, float] | None = None) -> Value:
        """A tensor that `draw(generator)` fills anew for each call. `within` are its least and greatest values."""
        value = self.input(self._named("random"), shape, dtype)
        self.draws[value.name] = partial(_drawn, draw, value.tensor)
        if within:
            self._bounds[value.name] = [stored(np.full(value.shape, bound), value.tensor) for bound in within]
        return value

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first time, for tensors that many nodes share."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def expect(self, value: Value, low: int, high: int, what: str) -> None:
        """A call is refused unless every value lies from `low` to `high`. `what` names them in the message."""
        check = RangeCheck(value.name, low, high, what)
        if value.const:
            check(value.array)
        elif check not in self.checks:
            self.checks.append(check)

    def array_of(self, name: str) -> Array:
        tensor = self.graph.tensors[name]
        if name in self.graph.constants:
            return self.graph.constants[name]
        if tensor.is_empty:
            return np.empty(tensor.shape, numpy_dtype(tensor.dtype))
        if not self.ask:
            raise KregError(f"the values of {name} are not known until the graph runs")
        return self.ask(name)

    def dense(self, value: Value) -> Value:
        """The value, stored in its own order."""
        if value.perm == tuple(range(value.rank)):
            return value
        if (value.name, value.perm) not in self._dense:
            wide = [axis for axis in value.perm if value.tensor.shape[axis] != 1]
            if value.const:
                array = np.ascontiguousarray(value.array)
                moved = self.constant(array, value.dtype, value.quant, f"{value.name}/transposed")
            elif wide == sorted(wide):
                moved = self.basic("reshape", value.stored, value.shape)
            else:
                moved = self.basic("transpose", value.stored, value.perm)
            self._dense[value.name, value.perm] = moved
        return self._dense[value.name, value.perm]

    def forget_transposes(self) -> None:
        """For a caller that may have thrown away the layers that made them."""
        self._dense.clear()
        self._made.clear()

    def basic(self, job: str, x: Value, *args: Any) -> Value:
        """Adds the op that templates/tensorflow/roles.toml names for a job. Moved data keeps its quantisation."""
        return self.call(roles()["basic"][job], x, *args, output_quant=x.quant)

    def cast(self, x: Value, dtype: str) -> Value:
        op = self.registry.op(roles()["basic"]["cast"])
        return next(iter(self.apply(op, dict.fromkeys(op.inputs, x), {str(op.table.output_dtype): dtype}).values()))

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        return partial(self.call, op)

    def call(self, op_name: str, /, *args: Any, **keywords: Any) -> Any:
        output_quant: Quant | None = keywords.pop("output_quant", None)
        given = [item for v in (*args, *keywords.values()) for item in (v if isinstance(v, list | tuple) else [v])]
        op = self.registry.op(op_name, bool(output_quant) or any(isinstance(x, Value) and x.quant for x in given))
        inputs, attrs = split_arguments(op, args, keywords)
        grouped = op.group(self.apply(op, op.flatten(inputs), attrs, output_quant, keywords.get("name") or ""))
        results = [grouped[key] for key in op.table.outputs]
        if self.converts:
            results = [result for result in results if result is not None]
        return results[0] if len(results) == 1 else results if self.converts else tuple(results)

    def apply(
        self,
        op: Op,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
        output_quant: Quant | None = None,
        names: str | Sequence[str] = "",
    ) -> dict[str, Value]:
        """As `call`, with inputs and outputs by kernel name. `names` are for the outputs."""
        values = self._values(op, inputs)
        add = partial(self._in_stored_order, op, attrs=attrs, quant=output_quant, names=names)
        lead = values.get(op.typed_by) or values.get(f"{op.typed_by}0")
        if not (self.converts and lead) or all(x.const for x in values.values()):
            return add(values)
        taken = {dtype for kernel in self.registry.kernels(op.name) for dtype in kernel.dtypes}
        if lead.dtype in taken or not taken:
            return add(values)
        wider = _WIDER.get(lead.dtype, "")
        if wider not in taken or lead.quant or op.table.output_dtype in op.attrs:
            raise Unsupported(f"no kernel of {op.name} takes {lead.dtype}")
        results = add({key: x if key in op.table.input_dtypes else x.astype(wider) for key, x in values.items()})
        return results if op.table.output_dtype else {key: y.astype(lead.dtype) for key, y in results.items()}

    def _values(self, op: Op, given: Mapping[str, Any]) -> dict[str, Value]:
        if any(isinstance(x, Value) and x.builder.graph is not self.graph for x in given.values()):
            raise KregError(f"{op.name} was given a tensor of another graph")
        if not self.converts:
            typed = typed_inputs(op, given, (Value,))
            return {key: x if isinstance(x, Value) else self.constant(x) for key, x in typed.items()}
        fixed = op.table.input_dtypes
        dtype = next((x.dtype for key, x in given.items() if isinstance(x, Value) and key not in fixed), "float32")
        return {key: x if isinstance(x, Value) else self.constant(x, fixed.get(key, dtype)) for key, x in given.items()}

    def _in_stored_order(self, op: Op, inputs: dict[str, Value], **rest: Any) -> dict[str, Value]:
        """An elementwise op works in the stored order of its largest input."""
        if not op.table.expr or op.table.params or "data_format" in op.attrs:
            return self._layer(op, inputs, **rest)
        lead = max(inputs.values(), key=lambda x: (x.rank, not x.const, example(x.size), x != x.stored))
        if lead == lead.stored:
            return self._layer(op, inputs, **rest)
        order = np.argsort(lead.perm).tolist()

        def aligned(x: Value) -> Value:
            if same(x.size, 1) and x.rank < lead.rank:
                return x
            x = x.reshape((1,) * (lead.rank - x.rank) + x.shape).transpose(order)
            is_row = x.const and not lead.const and x.size == x.shape[-1]
            return x.reshape(x.shape[-1:]) if is_row else x

        results = self._layer(op, {key: aligned(x) for key, x in inputs.items()}, rest["attrs"], rest["quant"], "")
        return {key: result.transpose(lead.perm) for key, result in results.items()}

    def _layer(
        self,
        op: Op,
        inputs: dict[str, Value],
        attrs: Mapping[str, Any],
        quant: Quant | None,
        names: str | Sequence[str],
    ) -> dict[str, Value]:
        inputs = {key: self.dense(x) for key, x in inputs.items()}
        if any(x.holds_sizes for x in inputs.values()):
            if results := self._in_terms_of_sizes(op, inputs, attrs):
                return results
            inputs = {key: self._for_a_kernel(x) for key, x in inputs.items()}
        # Only constants are ever float64. References compute in that type anyway, so they are folded as float32 is.
        doubles = {key: replace(x.tensor, dtype="float32") for key, x in inputs.items() if x.dtype == "float64"}
        problem = self._problem(op, {key: x.tensor for key, x in inputs.items()} | doubles, attrs, quant)
        wanted = [names] * len(problem.outputs) if isinstance(names, str) else [*names, *[""] * len(problem.outputs)]
        outputs = {}
        for (key, tensor), name in zip(problem.outputs.items(), wanted, strict=False):
            widened = doubles and tensor.dtype == "float32" and not op.table.output_dtype
            outputs[key] = self.declare(
                name or self._named(op.name), replace(tensor, dtype="float64") if widened else tensor
            )
        wiring = [{key: value.name for key, value in side.items()} for side in (inputs, outputs)]
        name = next(iter(wiring[1].values()))
        name = self.label if self.label and names else name
        self.add(Layer(name, problem, wiring[0], wiring[1], (self.label or name,)))
        return outputs

    def _in_terms_of_sizes(self, op: Op, inputs: dict[str, Value], attrs: Mapping[str, Any]) -> dict[str, Value]:
        if not all(x.const for x in inputs.values()):
            return {}
        problem = self._problem(op, {key: x.tensor for key, x in inputs.items()}, attrs, None)
        arrays = sized.folded(self.registry, problem, {key: x.array for key, x in inputs.items()}) or {}
        return {key: self.constant(array, problem.outputs[key].dtype) for key, array in arrays.items()}

    def _for_a_kernel(self, value: Value) -> Value:
        return sized.on_device(value) if value.holds_sizes else value

    def _problem(self, op: Op, specs: dict[str, Tensor], attrs: Mapping[str, Any], quant: Quant | None) -> Problem:
        try:
            return make_problem(self.registry, op, grouped_inputs(op, specs), attrs, output_quant=quant)
        except TooManyElements as error:  # its batch may yet be split; planning refuses it if not
            if not (self.converts and error.problem):
                raise
            return error.problem

    def add(self, layer: Layer) -> None:
        """Appends a layer whose tensors are declared, or computes it now if its result needs no run."""
        graph = self.graph
        is_empty = all(tensor.is_empty for tensor in layer.problem.outputs.values()) and not is_open(layer.problem)
        is_known = all(name in graph.constants or graph.tensors[name].is_empty for name in layer.inputs.values())
        if is_empty:
            results = {key: np.empty(tensor.shape) for key, tensor in layer.problem.outputs.items()}
        elif is_known and not is_open(layer.problem):
            results = evaluate(self.registry, layer.problem, {k: self.array_of(v) for k, v in layer.inputs.items()})
        elif not (results := self._whatever_is_drawn(layer)):
            graph.layers.append(layer)
            self.producers.update(dict.fromkeys(layer.outputs.values(), layer))
            return
        for key, name in layer.outputs.items():
            graph.tensors[name] = replace(graph.tensors[name], const=True)
            graph.constants[name] = stored(results[key], graph.tensors[name])
            if not is_empty and self._bounds.keys().isdisjoint(layer.inputs.values()):
                graph.folded[name] = layer

    def _whatever_is_drawn(self, layer: Layer) -> Arrays:
        """The result, if it is the same for any draw, as the mask of a dropout that keeps everything is."""
        varying = [name for name in layer.inputs.values() if name not in self.graph.constants]
        if len(varying) != 1 or varying[0] not in self._bounds or not plays(layer.problem.op, "monotonic"):
            return {}
        ((key, tensor),) = layer.problem.outputs.items()
        ends = []
        for bound in self._bounds[varying[0]]:
            arrays = {key: self.graph.constants.get(name, bound) for key, name in layer.inputs.items()}
            ends.append(stored(evaluate(self.registry, layer.problem, arrays)[key], tensor))
        self._bounds[layer.output] = ends
        return {key: ends[0]} if np.array_equal(ends[0], ends[1]) else {}

    def finish(self, outputs: Mapping[str, Value]) -> Graph[Layer]:
        self.graph.outputs = {name: self.dense(self._for_a_kernel(value)).name for name, value in outputs.items()}
        return self.graph.pruned()

    def _named(self, part: str) -> str:
        return f"{self.label}/{part}" if self.label else part


def _drawn(draw: Draw, tensor: Tensor, generator: np.random.Generator) -> Array:
    return stored(draw(generator), tensor)
