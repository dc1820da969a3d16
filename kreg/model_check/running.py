"""`kreg run`: a graph on the device, in a child process, checked and timed on request."""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from kreg.compile.engine import reject
from kreg.compile.planner import Options
from kreg.compile.streaming import Batches, Streamer
from kreg.core.case import Array, Arrays
from kreg.core.errors import UnusablePlan
from kreg.core.schedule import Stage
from kreg.core.trial import Status
from kreg.graph.graph import Graph
from kreg.model_check.checking import BatchCheck, LayerVerdict, Verdicts
from kreg.model_check.subjects import FrameworkRun, ModelSubject
from kreg.model_check.worker import ModelWorker, RunFailed
from kreg.passes.batching import batch_size
from kreg.registry import Registry
from kreg.runtime.executable import BreaksTarget
from kreg.runtime.pipeline import StageRefused
from kreg.tune.selection import Selector


@dataclass(frozen=True)
class RunSettings:
    timeout: float
    check: bool = False
    profile: bool = False
    timed: bool = True
    batch: int | None = None
    memory: int | None = None


@dataclass(frozen=True)
class Divergence:
    layer: str
    op: str
    kernel: str
    status: Status
    message: str


@dataclass
class RunOutcome:
    batches: Batches
    samples: int
    verdicts: Verdicts
    outputs: Arrays = field(default_factory=dict)
    us: float | None = None  # for one batch, transfers included
    layer_us: list[float] = field(default_factory=list)  # if a profile was asked for
    stage_us: list[float] = field(default_factory=list)  # the same; or else from one run, if a fallback may be slow

    @property
    def divergence(self) -> Divergence | None:
        """The first layer that failed, or else the first output."""
        planned = self.batches.planned
        for layer, stage, verdict in zip(planned.layers, planned.schedule.stages, self.verdicts.layers, strict=True):
            if verdict.status not in ("pass", "skip"):
                return Divergence(layer.name, layer.title, stage.kernel, verdict.status, verdict.message)
        failed = ((key, verdict) for key, verdict in self.verdicts.outputs.items() if verdict.status != "pass")
        return next((Divergence(key, "", "", verdict.status, verdict.message) for key, verdict in failed), None)

    def slow_fallbacks(self, registry: Registry) -> list[str]:
        """The fallback kernels, if they take most of the time."""
        stages, spent = self.batches.planned.schedule.stages, Counter[str]()
        for stage, us in zip(stages, self.stage_us, strict=False):
            spent[f"{stage.problem.op}.{stage.kernel}"] += us if _is_fallback(registry, stage) else 0  # type: ignore[assignment]
        return [name for name, us in spent.most_common() if us] if spent.total() > sum(self.stage_us) / 2 else []

    def trace(self, device: str) -> dict[str, Any]:
        """The layers end to end, in the Chrome trace format that Perfetto opens."""
        planned, now = self.batches.planned, 0.0
        events: list[dict[str, Any]] = [{"name": "process_name", "ph": "M", "pid": 1, "args": {"name": device}}]
        for layer, stage, us in zip(planned.layers, planned.schedule.stages, self.layer_us, strict=False):
            details = {"op": layer.title, "case": stage.problem.label, "kernel": stage.kernel, "config": stage.config}
            span = {"ph": "X", "ts": round(now, 3), "dur": round(us, 3), "pid": 1, "tid": 1}
            events.append({"name": layer.name, "cat": layer.problem.op, **span, "args": details})
            now += round(us, 3)
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def run_graph(
    selector: Selector,
    subject: ModelSubject,
    options: Options,
    settings: RunSettings,
    on_step: Callable[[str], None] = lambda status: None,
) -> RunOutcome:
    """A configuration that the driver refuses gives way to the next, unless its kernel was asked for by name."""
    while True:
        streamer = Streamer(selector, subject.graph, options, replace(subject.batching, memory=settings.memory))
        samples = streamer.count_samples(subject.inputs)
        batch = settings.batch if subject.batching.resizes else settings.batch and min(settings.batch, samples)
        batches = streamer.plan(samples, batch)
        stages = batches.planned.schedule.stages
        outcome = RunOutcome(batches, samples, Verdicts([LayerVerdict() for _ in stages]))
        try:
            with contextlib.closing(ModelWorker(selector.device, batches.planned.schedule, settings.timeout)) as worker:
                _run(streamer, worker, subject, settings, outcome, on_step)
        except RunFailed as failure:
            stage = None if failure.stage is None else stages[failure.stage]
            is_named = stage and options.kernel != "*" and fnmatchcase(stage.kernel, options.kernel)
            if stage and failure.cause and not is_named and not isinstance(failure.cause, BreaksTarget):
                with contextlib.suppress(UnusablePlan):
                    reject(selector, StageRefused(stage, failure.cause))
                    selector.choose(stage.problem)
                    continue
            _blame(outcome.verdicts, failure)
        return outcome


def _run(
    streamer: Streamer,
    worker: ModelWorker,
    subject: ModelSubject,
    settings: RunSettings,
    outcome: RunOutcome,
    on_step: Callable[[str], None],
) -> None:
    """A check covers the framework's runs too, where the inputs are other ones."""
    graph, inputs, batches = subject.graph, subject.inputs, outcome.batches
    stages = range(len(batches.planned.schedule.stages))
    all_indices = list(batches.indices(outcome.samples))
    first, remaining = batches.take(inputs, all_indices[0]), iter(enumerate(all_indices, 1))
    runs = subject.runs if settings.check else []
    same = next((run for run in runs if all(np.array_equal(inputs[k], x) for k, x in run.inputs.items())), None)

    def check(arrays: Arrays, run: FrameworkRun | None, indices: Array) -> Arrays:
        captured = partial(_captured, run, graph, batches, indices) if run else None
        registry, precision = streamer.selector.registry, streamer.options.precision
        return BatchCheck(registry, batches.planned, precision, outcome.verdicts, captured).run(
            worker, arrays, graph.outputs
        )

    def run_batch(arrays: Arrays) -> Arrays:
        number, indices = next(remaining)
        on_step(f"batch {number} of {len(all_indices)}")
        if settings.check:
            return check(arrays, same, indices)
        if number == 1:
            worker.write(arrays)
            for index in stages:
                worker.step(index)
        return worker.run(arrays)

    for run in () if same else runs:
        for indices in batches.indices(batch_size(graph)):
            check(batches.take(run.inputs, indices), run, indices)
    outcome.outputs = batches.run(run_batch, inputs, outcome.samples)
    on_step("timing")
    outcome.us = worker.time_run(first) if settings.timed else None
    if settings.profile:
        worker.write(first)
        outcome.stage_us = outcome.layer_us = [worker.time_stage(index) for index in stages]
    elif settings.timed and any(_is_fallback(streamer.selector.registry, x) for x in batches.planned.schedule.stages):
        worker.write(first)
        outcome.stage_us = [worker.time_stage(index, once=True) for index in stages]


def _is_fallback(registry: Registry, stage: Stage) -> bool:
    """Whether it is a product on its op's kernel of the lowest priority, where the op has others."""
    priorities = {kernel.name: kernel.table.priority for kernel in registry.kernels(stage.problem.op)}
    is_last = priorities.get(stage.kernel) == min(priorities.values()) < max(priorities.values())
    return is_last and registry.op_of(stage.problem).table.error.products


def _blame(verdicts: Verdicts, failure: RunFailed) -> None:
    if failure.stage is None:
        verdicts.outputs["(the whole run)"] = LayerVerdict(failure.status, str(failure))
        return
    verdicts.layers[failure.stage].fail(failure.status, str(failure))
    for verdict in verdicts.layers[failure.stage + 1 :]:
        verdict.fail("skip", "not run")


def _captured(run: FrameworkRun, graph: Graph, batches: Batches, indices: Array, name: str) -> Array | None:
    """The framework's tensor, for the samples of one batch."""
    array, own = run.known(name), batch_size(graph)
    if array is None or name not in batches.batched or batches.size == own:
        return array
    return array.reshape(own, array.size // own)[indices].reshape(len(array) // own * batches.size, *array.shape[1:])
