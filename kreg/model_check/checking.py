"""Checks a run layer by layer.

A layer's distance from the framework has three parts: the kernel's own error, the layer's meaning against the
framework's, and what earlier layers' errors have become. The first two are held to the error model, each on its own
inputs, so no allowance grows with depth and the first layer to fail is the one at fault. The third is the drift.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from kreg.check.compare import judge, padding_fault
from kreg.check.expected import Expected, Tolerance
from kreg.compile.layouts import CONVERSION
from kreg.compile.planner import Planned
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES, PRECISIONS
from kreg.core.problem import Problem
from kreg.core.schedule import Stage
from kreg.core.trial import Status
from kreg.graph.evaluator import Known, evaluate, stored
from kreg.graph.graph import Layer, is_view
from kreg.model_check.expectations import Expectations, expectation
from kreg.model_check.worker import ModelWorker
from kreg.registry import Registry


@dataclass
class LayerVerdict:
    """On a layer or an output, over all the batches so far."""

    status: Status = "pass"
    message: str = ""
    used: float | None = None  # the largest share of an allowance
    drift: float | None = None  # the distance from the framework's tensor, over that tensor's length

    def note(self, used: float, message: str) -> None:
        self.used = max(self.used or 0.0, used)
        if message:
            self.fail("fail", message)

    def fail(self, status: Status, message: str) -> None:
        if self.status == "pass":
            self.status, self.message = status, message


@dataclass
class Verdicts:
    layers: list[LayerVerdict]  # one for each stage
    outputs: dict[str, LayerVerdict] = field(default_factory=dict)


def drift_limit(precision: str, dtype: str = "float32") -> float:
    """Half of the significant bits must reach the outputs."""
    narrowest = DTYPES["float16" if precision == "tf32" else PRECISIONS[precision]]
    return math.sqrt(max(narrowest.roundoff, DTYPES[dtype].roundoff))


def distances(actual: Array, captured: Array) -> tuple[float, float]:
    """The Euclidean distance between them, and the length of `captured`. Matching NaNs and infinities agree."""
    got, want = (array.reshape(-1).astype(np.float64) for array in (actual, captured))
    with np.errstate(all="ignore"):
        gaps = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, got - want)
        distance = float(np.linalg.norm(gaps))
    return math.inf if math.isnan(distance) else distance, float(np.linalg.norm(want[np.isfinite(want)]))


def _relative(distance: float, length: float) -> float:
    return distance / length if length else math.inf if distance else 0.0


class BatchCheck:
    """One batch. `captured` gives the framework's tensors; without it only the kernels are checked."""

    def __init__(
        self, registry: Registry, planned: Planned, precision: str, verdicts: Verdicts, captured: Known | None
    ) -> None:
        self.registry, self.planned, self.precision, self.verdicts = registry, planned, precision, verdicts
        self.meaning = Expectations(registry, planned.graph, captured) if captured else None
        self.values: Arrays = {}  # what the device computed, kept until its last use
        self.slack: dict[str, float] = {}  # the length of each tensor's own allowance
        self.stage_of: dict[str, int] = {}

    def run(self, worker: ModelWorker, inputs: Arrays, captured_names: dict[str, str]) -> Arrays:
        """Returns the outputs. `captured_names` are the unfused graph's outputs."""
        graph, schedule = self.planned.graph, self.planned.schedule
        worker.write(inputs)
        self.values = {graph.inputs[key]: stored(inputs[key], port.tensor) for key, port in schedule.inputs.items()}
        uses, stages = graph.uses(), iter(enumerate(schedule.stages))
        for layer in graph.layers:
            if is_view(self.registry, layer):
                self._view(layer)
            elif problem := self.planned.left_out.get(layer):
                self._left_out(layer, problem)
            else:
                index, stage = next(stages)
                self._stage(layer, index, stage, worker.step(index, fetch=True))
            for name in layer.inputs.values():
                uses[name] -= 1
                if not uses[name]:
                    self.values.pop(name, None)
        outputs = worker.run(inputs)
        for key, array in outputs.items():
            self._output(key, array, captured_names[key])
        return outputs

    def _view(self, layer: Layer) -> None:
        source = next(iter(layer.inputs.values()))
        self.values[layer.output], self.slack[layer.output] = self.values[source], self.slack.get(source, 0.0)
        if source in self.stage_of:
            self.stage_of[layer.output] = self.stage_of[source]
            if layer.rules:
                self._against_framework(layer, self.verdicts.layers[self.stage_of[source]], None)

    def _left_out(self, layer: Layer, problem: Problem) -> None:
        """Whatever reads its results is held to these values, so a view in the wrong place shows there."""
        inputs = {key: stored(self.values[name], problem.inputs[key]) for key, name in layer.inputs.items()}
        results, sources = evaluate(self.registry, problem, inputs), layer.inputs.values()
        index = max((self.stage_of[name] for name in sources if name in self.stage_of), default=0)
        for key, name in layer.outputs.items():
            self.values[name], self.stage_of[name] = stored(results[key], problem.outputs[key]), index
            self.slack[name] = math.hypot(*(self.slack.get(source, 0.0) for source in sources))
        if self.verdicts.layers:
            self._against_framework(layer, self.verdicts.layers[index], None)

    def _stage(self, layer: Layer, index: int, stage: Stage, outputs: Arrays) -> None:
        problem, verdict, constants = stage.problem, self.verdicts.layers[index], self.planned.schedule.constants
        inputs, specs = {}, {spec.name: spec for spec in stage.plan.buffers}
        for key, name in layer.inputs.items():
            if key not in stage.buffers:  # it is updated in place
                inputs[key] = stored(self.values[name], problem.inputs[key])
                continue
            location = stage.buffers[key]
            array = specs[key].unpack(constants[location]) if isinstance(location, str) else self.values[name]
            inputs[key] = stored(array, problem.inputs[key])
        expected = expectation(self.registry, problem, inputs)
        kernel = self.registry.kernel(problem.op, stage.kernel)
        assert kernel
        for key, name in layer.outputs.items():
            actual = specs[key].unpack(outputs[key]).reshape(problem.outputs[key].shape)
            judged = judge(key, actual, expected[key], Tolerance.of(self.registry.op_of(problem), kernel))
            verdict.note(judged.used, judged.message or padding_fault(specs[key], outputs[key]) or "")
            self.values[name], self.stage_of[name] = actual, index
            error = expected[key].error
            self.slack[name] = 0.0 if error is None else float(np.linalg.norm(error[np.isfinite(error)]))
        if problem.op == CONVERSION:
            self._view(layer)
        by_name = {name: expected[key] for key, name in layer.outputs.items()}
        self._against_framework(layer, verdict, (inputs, by_name) if problem == layer.problem else None)

    def _against_framework(
        self, layer: Layer, verdict: LayerVerdict, own: tuple[Arrays, dict[str, Expected]] | None
    ) -> None:
        meaning = self.meaning
        if not meaning:
            return
        captured = {name: array for name in layer.outputs.values() if (array := meaning.known(name)) is not None}
        if not captured:
            return
        same_inputs = own and all(np.array_equal(array, own[0][key]) for key, array in meaning.inputs(layer).items())
        expected = own[1] if own and same_inputs else meaning.expected(layer)
        for name, array in captured.items():
            message = meaning.disagreement(layer, name, expected[name], array)
            if message:
                culprit = f"its entry or the fusion rules {', '.join(layer.rules)}" if layer.rules else "its entry"
                verdict.fail("fail", f'by {culprit}, it means something else than in the framework ("got"): {message}')
            verdict.drift = max(verdict.drift or 0.0, _relative(*distances(self.values[name], array)))

    def _output(self, key: str, array: Array, captured_name: str) -> None:
        name, verdict = self.planned.graph.outputs[key], self.verdicts.outputs.setdefault(key, LayerVerdict())
        if name in self.values and distances(array, self.values[name])[0]:
            cause = "does a kernel race, read memory that it has not written, or write outside its output?"
            verdict.fail("fail", f"a second run gave other values in {key}; {cause}")
        captured = self.meaning.known(captured_name) if self.meaning else None
        if captured is None:
            return
        distance, length = distances(array, captured)
        verdict.drift = max(verdict.drift or 0.0, _relative(distance, length))
        # Exact types need no limit: they can differ only where a float input, within its own limit, crossed a step.
        if DTYPES[array.dtype.name].is_float and not self._stepped():
            limit = drift_limit(self.precision, array.dtype.name)
            allowance = limit * length + 2 * self.slack.get(name, 0.0)
            message = (
                f"{key} has drifted {verdict.drift:.2g} from the framework's, and {self.precision} allows {limit:.2g}"
            )
            verdict.note(_relative(distance, allowance), message if distance > allowance else "")
            if distance > allowance and all(layer.status == "pass" for layer in self.verdicts.layers):
                first = next((layer for layer in self.verdicts.layers if (layer.drift or 0) > limit), None)
                if first:
                    cause = "each kernel is within its own allowance, so the model needs a wider --precision"
                    first.fail("fail", f"it is the first to drift beyond {limit:.2g}, and {message}; {cause}")

    def _stepped(self) -> bool:
        """Whether floats were rounded to quantised steps on the way, which turns the least drift into a whole step."""
        layers = zip(self.planned.layers, self.verdicts.layers, strict=True)
        return any(verdict.drift and self.planned.graph.tensors[layer.output].quant for layer, verdict in layers)
