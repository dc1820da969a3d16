"""Runs a schedule in a child process, so that a kernel that crashes or hangs is a verdict on its layer."""

from collections.abc import Callable
from typing import Any, TypeVar

from kreg.core.case import Arrays
from kreg.core.device import Device
from kreg.core.errors import BuildError, KregError, UnusablePlan
from kreg.core.process import Child, Died, TimedOut, deadline
from kreg.core.schedule import Schedule
from kreg.core.shared import Shared
from kreg.core.trial import Status
from kreg.runtime import timing
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session

T = TypeVar("T")
_BUILD_LIMIT = 300.0  # seconds; only a stuck compiler takes this long


class RunFailed(Exception):
    """`stage` is None if it happened in a run of the whole schedule."""

    def __init__(self, stage: int | None, status: Status, message: str, cause: UnusablePlan | None = None) -> None:
        super().__init__(message)
        self.stage, self.status, self.cause = stage, status, cause


class ModelWorker:
    """The first run must go stage by stage, which also builds the stages."""

    def __init__(self, device: Device, schedule: Schedule, timeout: float) -> None:
        self._timeout, self._whole_timeout = timeout, timeout * max(schedule.launches, 1)
        self._child = Child({"OPENBLAS_NUM_THREADS": "1"})
        shared = Shared(schedule)
        try:
            self._child.call(_open, device, shared, limit=_BUILD_LIMIT)
        except (KregError, RuntimeError) as error:
            self.close()
            raise KregError(f"the model cannot be set up on {device}: {str(error).splitlines()[-1]}") from None

    def write(self, inputs: Arrays) -> None:
        self._call(None, _write, inputs)

    def step(self, stage: int, fetch: bool = False) -> Arrays:
        """With `fetch`, returns the stage's outputs by kernel name, as they are stored."""
        return self._call(stage, _step, stage, self._timeout, fetch)

    def run(self, inputs: Arrays) -> Arrays:
        return self._call(None, _run, inputs, self._whole_timeout)

    def time_run(self, inputs: Arrays) -> float:
        """Microseconds for one batch, transfers included."""
        return self._call(None, _time_run, inputs, self._whole_timeout)

    def time_stage(self, stage: int, once: bool = False) -> float:
        """Call it for each stage in order after `write`, so that each is timed on its real inputs."""
        return self._call(stage, _time_stage, stage, self._timeout, once)

    def _call(self, stage: int | None, function: Callable[..., T], *args: Any) -> T:
        try:
            return self._child.call(function, *args, limit=_BUILD_LIMIT)
        except BuildError as error:
            raise RunFailed(stage, "build-error", f"build error: {error}", error) from None
        except UnusablePlan as error:
            raise RunFailed(stage, "fail", str(error), error) from None
        except TimedOut as error:
            raise RunFailed(stage, "timeout", f"timeout: {error}; does it hang?") from None
        except Died as error:
            raise RunFailed(stage, "crash", f"crash: {error}") from None
        except RuntimeError as error:
            raise RunFailed(stage, "crash", f"crash: {str(error).strip().splitlines()[-1]}") from None

    def close(self) -> None:
        self._child.close()


class _Worker:
    pipeline: Pipeline


def _open(device: Device, schedule: Shared[Schedule]) -> None:
    _Worker.pipeline = Pipeline(Session.open(device), schedule.value, stepwise=True)


def _write(inputs: Arrays) -> None:
    _Worker.pipeline.write(inputs)


def _step(index: int, timeout: float, fetch: bool) -> Arrays:
    pipeline = _Worker.pipeline
    stage, fresh = pipeline.schedule.stages[index], index == len(pipeline.executables)
    executable = pipeline.prepare(stage) if fresh else pipeline.executables[index]
    executable.run_within(timeout, pack=fresh)
    if fresh:
        executable.save_binaries()
        pipeline.release_raw_weights(stage)
    return {name: pipeline.fetch(stage, name) for name in stage.problem.outputs if fetch}


def _run(inputs: Arrays, timeout: float) -> Arrays:
    with deadline(timeout, "the model"):
        return _Worker.pipeline(inputs)


def _time_run(inputs: Arrays, timeout: float) -> float:
    with deadline(timeout * 8, "timing the model"):
        return timing.measure(timing.Stopwatch(lambda: _Worker.pipeline(inputs), _Worker.pipeline.session.finish)).us


def _time_stage(index: int, timeout: float, once: bool) -> float:
    pipeline = _Worker.pipeline
    with deadline(timeout * 8, "timing the kernel"):
        watch = pipeline.session.stopwatch(pipeline.executables[index].enqueue)
        return watch.sample() if once else timing.measure(watch).us
