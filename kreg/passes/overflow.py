"""Keeps in float32 the layers that a narrow precision would overflow, with casts around them.

A layer overflows if it reads a constant past the type's range, such as an attention mask's, or if its result grows
faster than its input, as a square does. The layers after it stay wide until one brings the values back into range.
Their references, tried on a few large values, tell which those are.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES, PRECISIONS
from kreg.core.errors import KregError
from kreg.core.problem import Problem, Step, Tensor
from kreg.graph.builder import Builder
from kreg.graph.evaluator import evaluate
from kreg.graph.graph import Graph, Layer, is_view
from kreg.registry import Registry

_LARGE = 1024.0  # an activation that a narrow model must cope with
_CEILING = DTYPES["float32"].largest


def within_range(
    registry: Registry,
    graph: Graph[Layer],
    precision: str,
    wide_inputs: bool = False,
    wide_outputs: Collection[str] = (),
) -> Graph[Layer]:
    """Sets each layer's `wide`. The inputs, and the outputs with those keys, may stay float32 on the device too."""
    dtype = PRECISIONS.get(precision, "float32")
    if dtype == "float32" or any(layer.problem.quantized for layer in graph.layers):
        return graph
    ranges, layers = _Ranges(registry, graph, DTYPES[dtype].largest), []
    for layer in graph.layers:
        declared = registry.op_of(layer.problem).table.input_dtypes
        keys = layer.problem.tensors if ranges.overflows(layer) else declared.keys() & layer.inputs.keys()
        layers.append(replace(layer, wide=tuple(keys)) if keys else layer)
    return _with_casts(registry, graph.copy(layers), wide_inputs, wide_outputs)


class _Ranges:
    def __init__(self, registry: Registry, graph: Graph[Layer], largest: float) -> None:
        self.registry, self.graph, self.largest = registry, graph, largest
        self.peaks: dict[str, float] = {}  # of the computed tensors that may be out of range
        self._known: dict[tuple, float] = {}

    def overflows(self, layer: Layer) -> bool:
        """Call it for each layer in turn."""
        table, problem = self.registry.op_of(layer.problem).table, layer.problem
        read = {key: name for key, name in layer.inputs.items() if problem.inputs[key].dtype == "float32"}
        extremes = {
            key: _extremes(self.graph.constants[name]) for key, name in read.items() if name in self.graph.constants
        }
        peaks = {key: self.peaks[name] for key, name in read.items() if name in self.peaks}
        sizes = peaks | {key: float(np.abs(pair).max()) for key, pair in extremes.items()}
        reads_large = any(size > self.largest for key, size in sizes.items() if key not in table.input_dtypes)
        if reads_large or table.expr or problem.epilogue:
            same = tuple(list(layer.inputs.values()).index(name) for name in layer.inputs.values())
            key = (problem, same, *peaks.items(), *extremes.items())
            if key not in self._known:
                self._known[key] = self._peak(layer, peaks, extremes, sizes if reads_large else {})
            if self._known[key] > self.largest and problem.outputs[next(iter(layer.outputs))].dtype == "float32":
                self.peaks |= dict.fromkeys(layer.outputs.values(), self._known[key])
        return reads_large or layer.output in self.peaks

    def _peak(self, layer: Layer, peaks: dict[str, float], extremes: dict, sizes: dict[str, float]) -> float:
        """The largest result if that is out of range, with one input at a time made large."""
        problem, op = layer.problem, self.registry.op_of(layer.problem)
        steps, sources = list(problem.epilogue), dict(layer.inputs)
        if op.table.expr:
            head = Step(problem.op, tuple(op.inputs), problem.attrs)
        else:
            head, sources = None, {key: name for key, name in sources.items() if key in _operands(steps)} | {"$0": "$0"}
            peaks = peaks | ({"$0": peak} if (peak := self._head_peak(problem, sizes)) > self.largest else {})

        def result(large: str, size: float) -> float:
            signs = np.array([1.0, 1.0, -1.0, -1.0])
            values = {key: signs * size if name == large else np.ones(4) for key, name in sources.items()}
            values |= {key: np.tile(pair, 2) for key, pair in extremes.items()}
            return _steps_peak(self.registry, head, steps, values)

        found = [0.0]
        for key, name in sources.items():
            if key in peaks:
                found.append(result(name, peaks[key]))
            elif key not in extremes and (peak := result(name, _LARGE)) > self.largest:
                is_gain = result(name, 1.0) <= self.largest and peak < _CEILING and result(name, 2 * _LARGE) < 3 * peak
                found.append(0.0 if is_gain else peak)
        return max(found)

    def _head_peak(self, problem: Problem, sizes: dict[str, float]) -> float:
        """A product's weights are taken to bring its input back into range."""
        if not sizes or self.registry.op_of(problem).table.error.products:
            return 0.0
        arrays = {
            key: np.full(x.shape, sizes.get(key, 1.0)) for key, x in problem.inputs.items() if x.dtype == "float32"
        }
        arrays |= {key: np.zeros(x.shape, x.dtype) for key, x in problem.inputs.items() if key not in arrays}
        return max(
            _peak_of(result) for result in evaluate(self.registry, replace(problem, epilogue=()), arrays).values()
        )


def _operands(steps: list[Step]) -> set[str]:
    return {operand for step in steps for operand in step.operands}


def _extremes(array: Array) -> tuple[float, float]:
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    if np.isfinite([low, high]).all():
        return (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
    return _extremes(array[np.isfinite(array)])


def _peak_of(array: Array) -> float:
    return min(float(np.nanmax(np.abs(np.asarray(array, np.float64)), initial=0)), _CEILING)


def _steps_peak(registry: Registry, head: Step | None, steps: list[Step], values: dict[str, Array]) -> float:
    """Steps are computed in float32 within a kernel, so only the last result has to fit."""
    for number, step in enumerate([head, *steps]):
        if step:
            op = registry.op(step.op)
            operands = {key: values[source] for key, source in zip(op.inputs, step.operands, strict=True)}
            specs = {key: Tensor((1, 1, 1, 4), op.table.input_dtypes.get(key, "float32")) for key in operands}
            try:
                problem = registry.problem(step.op, specs, step.attrs)
            except KregError:  # an op with a shape rule of its own, such as a bias, adds or selects
                values[f"${number}"] = sum(operands.values())  # type: ignore[assignment]
                continue
            operands = {key: x if specs[key].dtype == "float32" else x > 0 for key, x in operands.items()}
            values[f"${number}"] = next(iter(evaluate(registry, problem, operands).values())).reshape(-1)
    return _peak_of(values[f"${len(steps)}"])


def _with_casts(
    registry: Registry, graph: Graph[Layer], wide_inputs: bool, wide_outputs: Collection[str]
) -> Graph[Layer]:
    """A cast is from float32 to float32 until the graph is narrowed, so it changes no meaning."""
    builder, copies = Builder(registry, graph.copy([])), dict[str, str]()
    result, origin = builder.graph, {name: name for name in graph.inputs.values()}
    held_wide = set(origin) if wide_inputs else set()
    for layer in graph.layers:  # an input is held as its widest reader wants it
        for key, name in layer.inputs.items():
            if name in origin and is_view(registry, layer):
                origin[layer.output] = origin[name]
            elif name in origin and key in layer.wide:
                held_wide.add(origin[name])

    def held(name: str, wide: bool) -> str:
        if name in graph.constants or graph.tensors[name].dtype != "float32" or wide == (name in held_wide):
            return name
        if name not in copies:
            builder.label = name
            copies[name] = builder.cast(builder.value(name), "float32").name
            cast = result.layers[-1]
            result.layers[-1] = replace(
                cast, nodes=(), converts=True, wide=tuple(cast.outputs if wide else cast.inputs)
            )
        return copies[name]

    for layer in graph.layers:
        if is_view(registry, layer):
            layer = replace(
                layer, wide=tuple(layer.problem.tensors) if held_wide.intersection(layer.inputs.values()) else ()
            )
        inputs = {key: held(name, key in layer.wide) for key, name in layer.inputs.items()}
        result.layers.append(layer if inputs == layer.inputs else replace(layer, inputs=inputs))
        held_wide.update(name for key, name in layer.outputs.items() if key in layer.wide)
    result.outputs = graph.outputs | {key: held(graph.outputs[key], True) for key in wide_outputs}
    return replace(result, rewrites=graph.rewrites)
