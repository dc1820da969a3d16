"""What is exported: schedules, with the data that their self-test runs on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kreg.check.expected import prepare
from kreg.compile.planner import Options, plan_graph
from kreg.core.case import Array, Arrays, Case
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.problem import Config, Problem
from kreg.core.schedule import Schedule
from kreg.graph.graph import Graph, Layer
from kreg.model_check.checking import drift_limit
from kreg.model_check.subjects import ModelSubject
from kreg.registry import Kernel
from kreg.tune.selection import Basis, Selector

# Of offsets in arenas. It is above any device's need, so that a library is not tied to the one that it was made on.
ALIGNMENT = 4096


class DeviceSelector(Selector):
    """Passes over kernels that run in Python."""

    def options(self, problem: Problem, *args: Any, **keywords: Any) -> Iterator[tuple[Kernel, Config, Basis]]:
        yield from (option for option in super().options(problem, *args, **keywords) if option[0].kind != "host")
        for kernel in self.registry.applicable(problem, self.device):
            if kernel.kind != "host":
                yield from super().options(problem, kernel)


@dataclass(frozen=True)
class SelfTestCase:
    inputs: Arrays
    expected: Arrays
    allowances: dict[str, float]  # the greatest Euclidean distance of each output from `expected`
    sizes: tuple[int, ...] = ()

    def arrays(self, schedule: Schedule) -> list[Array]:
        return [*(self.inputs[key] for key in schedule.inputs), *(self.expected[key] for key in schedule.outputs)]


@dataclass(frozen=True)
class SizedSchedule:
    """A schedule, and the open sizes that it serves. Its arenas are as large as those need."""

    schedule: Schedule
    conditions: tuple[str, ...] = ()  # C expressions, to be tested in order


@dataclass(frozen=True)
class Subject:
    """A run takes the first of the `schedules` that serves its sizes."""

    at_maxima: Schedule
    schedules: tuple[SizedSchedule, ...]
    tests: tuple[SelfTestCase, ...]
    maxima: dict[str, int] = field(default_factory=dict)  # of the open sizes, by their users' names

    @staticmethod
    def fixed(schedule: Schedule, test: SelfTestCase) -> "Subject":
        return Subject(schedule, (SizedSchedule(schedule),), (test,))


def size_name(index: int | str) -> str:
    """In schedules and conditions."""
    return f"open_{index}"


def _length(array: Any) -> float:
    values = np.asarray(array, np.float64).reshape(-1)
    return float(np.linalg.norm(values[np.isfinite(values)]))


def of_model(selector: Selector, model: ModelSubject, options: Options) -> Subject:
    return Subject.fixed(plan_graph(selector, model.graph, options).schedule, captured_case(model, options.precision))


def captured_case(model: ModelSubject, precision: str) -> SelfTestCase:
    graph, run = model.graph, model.runs[0]
    expected: Any = {key: graph.constants.get(name, run.known(name)) for key, name in graph.outputs.items()}
    stepped, allowances = _steps(graph), {}
    for key, array in expected.items():
        tensor, is_float = graph.tensors[graph.outputs[key]], DTYPES[array.dtype.name].is_float
        allowances[key] = drift_limit(precision, array.dtype.name) * _length(array) if is_float else 0.0
        if step := stepped.get(graph.outputs[key]):
            allowances[key] += (1 if tensor.quant else step if is_float else 0) * math.sqrt(array.size)
    return SelfTestCase(run.inputs, expected, allowances)


def _steps(graph: Graph) -> dict[str, float]:
    """The tensors that follow a rounding of computed floats to integers, with the size of their latest step.

    That rounding turns the least error into a whole step, so those tensors cannot be held to be exact.
    """
    steps: dict[str, float] = {}
    for layer in graph.layers:
        computed = [name for name in layer.inputs.values() if name not in (*graph.inputs.values(), *graph.constants)]
        inherited = max((steps.get(name, 0.0) for name in computed), default=0.0)
        from_floats = any(DTYPES[graph.tensors[name].dtype].is_float for name in computed)
        for name in layer.outputs.values():
            quant = graph.tensors[name].quant
            steps[name] = max(quant.scale) if quant and (inherited or from_floats) else inherited
    return steps


def of_case(selector: Selector, case: Case, options: Options) -> Subject:
    """The problem's constant inputs become weights."""
    problem, workload = case.problem, prepare(selector.registry, case)
    constants = {name: workload.inputs[name] for name, tensor in problem.inputs.items() if tensor.const}
    inputs, outputs = ({name: name for name in side} for side in (problem.inputs, problem.outputs))
    varying = {name: name for name in inputs if name not in constants}
    graph = Graph([Layer(case.name, problem, inputs, outputs)], dict(problem.tensors), constants, varying, outputs)
    expected, allowances = {}, {}
    for name, tensor in problem.outputs.items():
        result, is_float = workload.expected[name], DTYPES[tensor.dtype].is_float
        with np.errstate(over="ignore"):
            expected[name] = result.value.astype(numpy_dtype(tensor.dtype))
        drift = drift_limit(options.precision, tensor.dtype) * _length(result.value) if is_float else 0.0
        allowances[name] = drift + (0.0 if result.error is None else 2 * _length(result.error))
    schedule = plan_graph(selector, graph, options).schedule
    given = {name: workload.inputs[name] for name in varying}
    return Subject.fixed(schedule, SelfTestCase(given, expected, allowances))
