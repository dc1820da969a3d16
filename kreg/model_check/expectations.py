"""What a graph's layers mean, by their references, and whether that agrees with values from elsewhere."""

from dataclasses import replace

import numpy as np

from kreg.check.compare import judge
from kreg.check.expected import Expected, Tolerance, prepare
from kreg.core.case import Array, Arrays, Case
from kreg.core.dtypes import DTYPES
from kreg.core.problem import Problem
from kreg.graph.evaluator import Known, stored, value_of
from kreg.graph.graph import Graph, Layer, is_view
from kreg.passes.rules import load_rules
from kreg.registry import Registry

# A framework, or an unfused chain, rounds at other points than the fused layer does, and folded constants may have
# cancelled. So it gets a few times the layer's allowance, taken over the whole tensor and not element by element.
_OTHER_ORDER = 4.0


class Expectations:
    """Gives a tensor's value: `known`'s if it has one, else by evaluating the layers back to tensors that it has."""

    def __init__(self, registry: Registry, graph: Graph, known: Known) -> None:
        self.registry, self.graph, self.known = registry, graph, known
        self.producers = {name: layer for layer in graph.layers for name in layer.outputs.values()}

    def value(self, name: str, given: Arrays | None = None) -> Array:
        """With `given`, only those tensors and the graph's inputs are taken as known. Floats are then not rounded."""

        def known(wanted: str) -> Array | None:
            if wanted in self.graph.constants:
                return self.graph.constants[wanted]
            return self.known(wanted) if given is None or wanted not in self.producers else None

        return value_of(self.registry, self.producers, name, known, dict(given or {}))

    def inputs(self, layer: Layer, problem: Problem | None = None) -> Arrays:
        """In the types and shapes of `problem`, by default the layer's own."""
        specs = (problem or layer.problem).inputs
        return {key: stored(self.value(name), specs[key]) for key, name in layer.inputs.items()}

    def worker(self, layer: Layer) -> Layer:
        """The layer that computes a view's bytes, if fusion made both; otherwise the layer itself."""
        while is_view(self.registry, layer) and self.known(source := next(iter(layer.inputs.values()))) is None:
            layer = self.producers[source]
        return layer

    def sources(self, layer: Layer) -> Arrays:
        """The known tensors, other than constants, that the layer's value is worked out from."""
        found, pending = {}, list(layer.inputs.values())
        for name in pending:
            if name not in self.graph.constants and name not in found:
                if (array := self.known(name)) is not None:
                    found[name] = array
                else:
                    pending += self.producers[name].inputs.values()
        return found

    def expected(self, layer: Layer) -> dict[str, Expected]:
        """By tensor name."""
        worker = self.worker(layer)
        results = expectation(self.registry, worker.problem, self.inputs(worker))
        if worker is layer:
            return {name: results[key] for key, name in layer.outputs.items()}
        return {layer.output: next(iter(results.values()))}

    def disagreement(self, layer: Layer, name: str, expected: Expected, other: Array) -> str:
        """What is wrong with `other`, the same tensor from a framework or an unfused chain; or nothing."""
        other = stored(other, replace(self.graph.tensors[name], shape=expected.value.shape))
        dtype, model = DTYPES[other.dtype.name], self.registry.op_of(layer.problem).table.error
        tolerance = Tolerance(_OTHER_ORDER, True, model.rtol, model.atol)
        if dtype.is_float:
            roundings = (_OTHER_ORDER * dtype.roundoff * np.abs(expected.value)).astype(np.float32)
            error = roundings if expected.error is None else roundings + expected.error
            expected = Expected(expected.value, error, expected.floor, max(expected.max_factor, _OTHER_ORDER))
        elif steps := sum(rule.table.steps for rule in load_rules(self.registry) if rule.name in layer.rules):
            tolerance = Tolerance(atol=steps)
        return judge(name, other, expected, tolerance).message


def expectation(registry: Registry, problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    return prepare(registry, Case(problem, "captured", lambda: inputs)).expected
