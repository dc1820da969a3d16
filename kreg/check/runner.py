"""Runs jobs in worker processes, so that a crash or a hang is one result and not the end of the run."""

import contextlib
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol
from weakref import WeakKeyDictionary

from kreg.cases.binaries import binaries_of
from kreg.check import verify
from kreg.check.verify import CannotSave, Job
from kreg.core.device import Device
from kreg.core.errors import BuildError, KregError, UnusablePlan
from kreg.core.files import state_dir
from kreg.core.process import Child, Died, TimedOut
from kreg.core.trial import Trial
from kreg.runtime.executable import BreaksTarget, require_fit
from kreg.runtime.remote.link import LinkLost
from kreg.runtime.session import Session
from kreg.runtime.turns import Turns

DEFAULT_TIMEOUT = 10.0
_BUILD_LIMIT = 300.0  # seconds; only a stuck compiler takes this long
# Checks need no BLAS threads, and idle ones spin.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}
_HINT = "\nA read or write far out of bounds does this, and so does a very large private array."
_WATCHDOG = "\nA GPU's watchdog may have stopped it: Panfrost's ends any launch after 500 ms, and others after seconds."
_WATCHDOG_SECONDS = 0.45
_RECONNECT_SECONDS = 60.0  # long enough for a board to reboot
_MOST_LOSSES = 5  # under one job
_MOST_AGENTS = 9  # sshd turns away the tenth login that is under way


class Cancelled(Exception):
    """The runner was stopped under this job, which therefore has no result."""


class Runner(Protocol):
    """Where jobs run. Up to `slots` threads may call it at once."""

    device: Device
    slots: int

    def check(self, job: Job) -> Trial: ...

    def measure(self, job: Job, best_us: float | None = None) -> Trial:
        """Checks, then times with the device to itself. Gives up early on a plan far slower than `best_us`."""

    def compare(self, jobs: Sequence[Job], seconds: float) -> list[Trial]:
        """Times plans that have passed on one workload, interleaved."""

    def cancel(self) -> None:
        """Makes the jobs under way raise Cancelled. The runner stays usable."""

    def close(self) -> None: ...


def default_slots(device: Device) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    hardware = device.hardware
    if hardware.address:
        # Three for every two cores, since each waits for the link at times. A board's memory is its system's too.
        return max(1, min((3 * min(hardware.cores, cores) + 1) // 2, _MOST_AGENTS, hardware.global_memory >> 31))
    return max(1, min(cores, 16, hardware.global_memory >> 30))


class LocalRunner:
    def __init__(
        self, device: Device, timeout: float = DEFAULT_TIMEOUT, slots: int | None = None, turns: Turns | None = None
    ) -> None:
        self.device, self.timeout, self.slots = device, timeout, slots or default_slots(device)
        self._turns = turns or Turns(device, among=str(state_dir()))
        self._wrapper: Sequence[str] = ()  # a command that workers run under
        self._built: WeakKeyDictionary[Child, object] = WeakKeyDictionary()  # what each worker built last
        self._lock = threading.Lock()
        self._idle: list[Child] = []
        self._busy: set[Child] = set()
        self._early: list[Child] = []  # started, and not yet opened
        self._closed = False
        self._cancellations = 0

    def start_early(self) -> None:
        """Lets the first workers load their libraries while the caller is still choosing tests."""
        self._early += [Child(_ENVIRONMENT, self._wrapper) for _ in range(min(self.slots, 2))]
        for worker in self._early:
            worker.begin(verify.load_libraries)

    def check(self, job: Job) -> Trial:
        return self._attempt(lambda worker: [self._verify(worker, job, keep_binary=True)])[0]

    def measure(self, job: Job, best_us: float | None = None) -> Trial:
        def steps(worker: Child) -> list[Trial]:
            trial = self._verify(worker, job, keep_binary=False)
            if not trial.passed:
                return [trial]
            with self._turns.alone():
                timing = worker.call(verify.time_verified, best_us, self.timeout)
            return [replace(trial, us=timing.us, spread=timing.spread)]

        return self._attempt(steps)[0]

    def compare(self, jobs: Sequence[Job], seconds: float) -> list[Trial]:
        def steps(worker: Child) -> list[Trial]:
            with self._host_work():
                for job in jobs:
                    worker.call(verify.build, job.plan, limit=_BUILD_LIMIT)
            with self._turns.alone():
                timings = worker.call(verify.time_together, jobs, seconds, self.timeout, limit=_BUILD_LIMIT)
            return [Trial("pass", us=timing.us, spread=timing.spread) for timing in timings]

        trials = self._attempt(steps)
        return trials if len(trials) == len(jobs) else trials * len(jobs)

    def _host_work(self) -> contextlib.AbstractContextManager[None]:
        # Compiling disturbs timings only where the device is the host's own processor.
        return self._turns.shared() if self.device.hardware.kind == "cpu" else contextlib.nullcontext()

    def _verify(self, worker: Child, job: Job, keep_binary: bool) -> Trial:
        require_fit(job.plan, self.device)
        compiled, binaries = 0, binaries_of(job.plan)
        if self._built.pop(worker, None) != binaries:
            with self._host_work():
                try:
                    compiled = worker.call(verify.build, job.plan, limit=_BUILD_LIMIT)
                except (Died, TimedOut) as error:
                    worker.kill()  # if it was its agent that ended
                    if isinstance(error, Died) and error.from_outside:
                        raise
                    raise BuildError(f"the compiler failed: {error}") from None
        self._built[worker] = binaries
        with self._turns.shared():
            trial = worker.call(verify.verify, job, self.timeout, keep_binary, limit=_BUILD_LIMIT)
        if trial.failed and self._watchdog and worker.call(Session.latest_slowest_launch) > _WATCHDOG_SECONDS:
            trial = replace(trial, message=trial.message + self._watchdog)
        return replace(trial, compiled=compiled)

    @property
    def _watchdog(self) -> str:
        return _WATCHDOG if self.device.hardware.kind == "gpu" else ""

    def _attempt(self, steps: Callable[[Child], list[Trial]]) -> list[Trial]:
        """A lost link is no verdict: the job runs again on a new one, or the whole run stops."""
        cancellations, losses, give_up = self._cancellations, itertools.count(1), 0.0
        while True:
            worker = None
            try:
                worker = self._take()
                return self._attempt_on(worker, steps)
            except LinkLost as error:
                if worker or not give_up:
                    logging.getLogger("kreg").warning("%s; reconnecting", error)
                    give_up = time.monotonic() + _RECONNECT_SECONDS
                if (worker and next(losses) == _MOST_LOSSES) or time.monotonic() > give_up:
                    raise LinkLost(f"{error}. Finished results are kept: go on with --resume") from None
            self._close_idle()
            time.sleep(0 if worker else 1)
            if self._cancellations != cancellations:
                raise Cancelled

    def _attempt_on(self, worker: Child, steps: Callable[[Child], list[Trial]]) -> list[Trial]:
        try:
            trials = steps(worker)
        except BreaksTarget as error:
            trials = [Trial("fail", f"beyond the limits of {self.device.name}: {error}")]
        except UnusablePlan as error:
            trials = [Trial.of(error)]
        except TimedOut as error:
            trials = [Trial("timeout", f"timeout: {error}; does it hang?")]
        except Died as error:
            hint = _HINT if error.signal == "SIGSEGV" else ""
            trials = [Trial("crash", f"crash: {error}{hint}", cause="killed" if error.from_outside else "")]
        except RuntimeError as error:
            trials = [Trial("crash", f"crash: {str(error).strip().splitlines()[-1]}{self._watchdog}")]
        except (CannotSave, LinkLost):
            self._give_back(worker, keep=False)
            raise
        except KregError as error:
            trials = [Trial("skip", str(error))]
        # A kernel that went wrong may have damaged its process in ways that no check saw.
        self._give_back(worker, keep=trials[0].status in ("pass", "skip", "build-error") and worker.alive)
        return trials

    def _take(self) -> Child:
        with self._lock:
            if self._closed:
                raise Cancelled
            fresh = not self._idle
            waiting = self._idle or self._early
            worker = waiting.pop() if waiting else Child(_ENVIRONMENT, self._wrapper)
            self._busy.add(worker)
        if fresh:
            try:
                with self._turns.shared():  # opening a context stalls a GPU
                    self._open(worker)
            except (KregError, RuntimeError) as error:
                self._give_back(worker, keep=False)
                if isinstance(error, LinkLost):
                    raise
                raise KregError(f"a worker could not open {self.device}: {error}") from None
        return worker

    def _open(self, worker: Child) -> None:
        worker.call(verify.start, self.device, limit=_BUILD_LIMIT)

    def _give_back(self, worker: Child, keep: bool) -> None:
        with self._lock:
            cancelled = worker not in self._busy
            self._busy.discard(worker)
            if keep and not cancelled:
                self._idle.append(worker)
                return
        worker.close()
        if cancelled:
            raise Cancelled

    def cancel(self) -> None:
        with self._lock:
            busy, self._busy = self._busy, set()
            self._cancellations += 1
        for worker in busy:
            worker.kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.cancel()
        self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle, self._early = self._idle + self._early, [], []
        for worker in idle:
            worker.close()
