"""`kreg run`: a net on the device, in a child process, checked and timed on request."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.trial import Status
from kreg.graph.batching import batch_size
from kreg.graph.checking import BatchCheck, Verdict, Verdicts
from kreg.graph.net import Net
from kreg.graph.reading import Source
from kreg.graph.remote import Remote, RunFailed
from kreg.graph.streaming import Batches, Streamer, count_samples


@dataclass(frozen=True)
class Wanted:
    timeout: float
    check: bool = False
    profile: bool = False
    timed: bool = True
    batch: int | None = None


@dataclass(frozen=True)
class Divergence:
    layer: str
    op: str
    kernel: str
    status: Status
    message: str


@dataclass
class Outcome:
    batches: Batches
    samples: int
    verdicts: Verdicts
    outputs: Arrays = field(default_factory=dict)
    us: float | None = None  # for one batch, transfers included
    layer_us: list[float] = field(default_factory=list)

    @property
    def divergence(self) -> Divergence | None:
        """The first layer that failed, or else the first output."""
        planned = self.batches.planned
        for layer, stage, verdict in zip(planned.layers, planned.schedule.stages, self.verdicts.layers, strict=True):
            if verdict.status not in ("pass", "skip"):
                return Divergence(layer.name, layer.title, stage.kernel, verdict.status, verdict.message)
        failed = ((key, verdict) for key, verdict in self.verdicts.outputs.items() if verdict.status != "pass")
        return next((Divergence(key, "", "", verdict.status, verdict.message) for key, verdict in failed), None)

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


def captured_inputs(net: Net, source: Source) -> Arrays:
    return {key: source.array(name) for key, name in net.inputs.items()}


def run_net(
    streamer: Streamer,
    inputs: Arrays,
    wanted: Wanted,
    source: Source | None = None,
    on_step: Callable[[str], None] = lambda status: None,
) -> Outcome:
    """`source` holds the framework's run. A check covers that run too, if `inputs` are other ones."""
    net, samples = streamer.net, count_samples(streamer.net, inputs)
    batches = streamer.plan(samples, wanted.batch)
    schedule, registry = batches.planned.schedule, streamer.selector.registry
    outcome = Outcome(batches, samples, Verdicts([Verdict() for _ in schedule.stages]))
    all_indices = list(batches.indices(samples))
    first, remaining = batches.take(inputs, all_indices[0]), iter(enumerate(all_indices, 1))
    theirs = captured_inputs(net, source) if source and wanted.check else {}
    as_captured = bool(source) and all(np.array_equal(inputs[key], array) for key, array in theirs.items())

    def check(arrays: Arrays, indices: Array | None) -> Arrays:
        captured = partial(_captured, source, net, batches, indices) if source and indices is not None else None
        checker = BatchCheck(registry, batches.planned, streamer.options.precision, outcome.verdicts, captured)
        return checker.run(remote, arrays, net.outputs)

    def run_batch(arrays: Arrays) -> Arrays:
        number, indices = next(remaining)
        on_step(f"batch {number} of {len(all_indices)}")
        if wanted.check:
            return check(arrays, indices if as_captured else None)
        if number == 1:
            remote.write(arrays)
            for index in range(len(schedule.stages)):
                remote.step(index)
        return remote.run(arrays)

    with contextlib.closing(Remote(streamer.selector.device, schedule, wanted.timeout)) as remote:
        try:
            for indices in batches.indices(batch_size(net)) if theirs and not as_captured else ():
                check(batches.take(theirs, indices), indices)
            outcome.outputs = batches.run(run_batch, inputs, samples)
            on_step("timing")
            outcome.us = remote.time_run(first) if wanted.timed else None
            if wanted.profile:
                remote.write(first)
                outcome.layer_us = [remote.time_stage(index) for index in range(len(schedule.stages))]
        except RunFailed as failure:
            _blame(outcome.verdicts, failure)
    return outcome


def _blame(verdicts: Verdicts, failure: RunFailed) -> None:
    if failure.stage is None:
        verdicts.outputs["(the whole run)"] = Verdict(failure.status, str(failure))
        return
    verdicts.layers[failure.stage].fail(failure.status, str(failure))
    for verdict in verdicts.layers[failure.stage + 1 :]:
        verdict.fail("skip", "not run")


def _captured(source: Source, net: Net, batches: Batches, indices: Array, name: str) -> Array | None:
    """The framework's tensor, for the samples of one batch."""
    if name not in source.graph.tensors:
        return None
    array, own = source.array(name), batch_size(net)
    if name not in batches.batched or batches.size == own:
        return array
    return array.reshape(own, array.size // own)[indices].reshape(len(array) // own * batches.size, *array.shape[1:])
