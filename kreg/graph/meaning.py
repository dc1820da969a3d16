"""What a net's layers mean, by their references, and whether that agrees with values from elsewhere."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kreg.check.compare import judge
from kreg.check.expected import Expected, Tolerance, prepare
from kreg.core.case import Array, Arrays, Case
from kreg.core.dtypes import DTYPES
from kreg.core.problem import Problem
from kreg.graph.net import Layer, Net, evaluate, is_view, stored
from kreg.graph.reading import Source
from kreg.graph.rules import load_rules
from kreg.registry import Registry

Known = Callable[[str], Array | None]

# A framework, or an unfused chain, rounds at other points than the fused layer does, and folded constants may have
# cancelled. So it gets a few times the layer's allowance, taken over the whole tensor and not element by element.
_OTHER_ORDER = 4.0


def captured_in(source: Source) -> Known:
    return lambda name: source.array(name) if name in source.graph.tensors else None


class Meaning:
    """Gives a tensor's value: `known`'s if it has one, else by evaluating the layers back to tensors that it has."""

    def __init__(self, registry: Registry, net: Net, known: Known) -> None:
        self.registry, self.net, self.known = registry, net, known
        self.producers = {name: layer for layer in net.layers for name in layer.outputs.values()}

    def value(self, name: str, given: Arrays | None = None) -> Array:
        """With `given`, only those tensors and the net's inputs are taken as known. Floats are then not rounded."""
        values, pending = dict(given or {}), [name]
        while pending:
            wanted = pending[-1]
            layer = self.producers.get(wanted)
            if wanted in values:
                pending.pop()
            elif wanted in self.net.constants:
                values[wanted] = self.net.constants[wanted]
            elif (given is None or not layer) and (array := self.known(wanted)) is not None:
                values[wanted] = array
            else:
                assert layer, f"{wanted} is neither known nor computed"
                pending += (missing := [source for source in layer.inputs.values() if source not in values])
                if not missing:
                    arrays = {key: values[source] for key, source in layer.inputs.items()}
                    results = evaluate(self.registry, layer.problem, arrays)
                    values |= {tensor: results[key] for key, tensor in layer.outputs.items()}
        return values[name]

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
            if name not in self.net.constants and name not in found:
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
        other = stored(other, replace(self.net.tensors[name], shape=expected.value.shape))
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
