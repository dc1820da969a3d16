"""Turns results into records, and writes them in batches while the run goes on."""

import contextlib
import math
import platform
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata

from kreg import __version__
from kreg.check.expected import Tolerance
from kreg.check.suite import Result
from kreg.core.case import Case
from kreg.core.errors import KregError
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry
from kreg.store.records import Kind, Record, Records, Run

_FLUSH_SECONDS = 0.5  # what an interruption can lose


def versions() -> dict[str, str]:
    found = {"kreg": __version__, "python": platform.python_version()}
    for package in ("numpy", "pyopencl", "mako", "loopy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found | {"system": f"{platform.system()} {platform.machine()}"}


class Recorder:
    """Without a store it makes the same records and keeps none. Set `exit` to mark the run as finished."""

    def __init__(self, store: Records | None, run: Run, registry: Registry) -> None:
        self.run, self.registry = run, registry
        self.exit: int | None = None
        self.earlier = store.records(run) if store and run.id else []  # from before an interruption
        if store and not run.id:
            store.begin(run)
        self._store = store if run.id else None
        self._count = max((record.number for record in self.earlier), default=0)
        self._began = time.monotonic() - run.seconds
        self._lock = threading.Lock()
        self._records: list[Record] = []
        self._sources: list[Plan | Problem] = []

    @contextlib.contextmanager
    def writing(self) -> Iterator["Recorder"]:
        stop = threading.Event()

        def keep_flushing() -> None:
            while not stop.wait(_FLUSH_SECONDS):
                if self._records:
                    self._flush()

        thread = threading.Thread(target=keep_flushing, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
            self.run.exit = self.exit
            self._flush()
            if self._store:
                self._store.release(self.run)
                if self._store.database.unsaved:  # the disk filled on the way, so there is no such run to name
                    self.run.id = 0

    def _flush(self) -> None:
        with self._lock:
            records, sources, self._records, self._sources = self._records, self._sources, [], []
        self.run.seconds = time.monotonic() - self._began
        if self._store:
            self._store.append(self.run, records, sources)

    def keep_only(self, kept: list[Record]) -> None:
        """Drops the other earlier records, which the resumed run is about to make again."""
        numbers = {record.number for record in kept}
        if self._store and self.earlier:
            self._store.discard(record for record in self.earlier if record.number not in numbers)
            self.earlier = kept

    def add_test(self, result: Result, reproduce: str = "") -> Record:
        test = result.test
        record = _record("test", test.op, test.kernel, result.config, result.trial)
        record.reproduce, record.sanitize = reproduce, test.sanitize
        if test.case:
            self._describe(record, test.case, result.tolerance)
        return self._add(record, test.case.problem if test.case else None, result.plan)

    def add_timed(
        self,
        kind: Kind,
        case: Case,
        kernel: Kernel | None,
        config: Config | None,
        plan: Plan | None,
        trial: Trial,
        default_us: float | None = None,
        counters: dict[str, float] | None = None,
    ) -> Record:
        record = _record(kind, case.problem.op, kernel, config, trial)
        record.default_us, record.counters = default_us, counters
        self._describe(record, case, Tolerance.of(self.registry.op_of(case.problem), kernel) if kernel else None)
        if kind != "trial":
            self._add_work(record, case.problem)
        return self._add(record, case.problem, plan)

    def add_layer(
        self,
        name: str,
        problem: Problem,
        kernel: str,
        config: Config,
        plan: Plan,
        us: float | None,
        trial: Trial | None = None,
    ) -> Record:
        """One step of a whole model. `trial` is its verdict, if it was checked."""
        record = _record("layer", problem.op, None, config, trial or Trial("pass"))
        record.kernel, record.case, record.origin, record.source, record.us = (
            kernel,
            problem.label,
            "captured",
            name,
            us,
        )
        self._add_work(record, problem)
        return self._add(record, problem, plan)

    def _describe(self, record: Record, case: Case, tolerance: Tolerance | None) -> None:
        record.case, record.origin, record.count = case.name, case.origin, case.count
        record.fill, record.seed, record.source = case.fill, case.seed, case.source
        record.tolerance = asdict(tolerance) if tolerance and tolerance != Tolerance() else {}

    def _add_work(self, record: Record, problem: Problem) -> None:
        record.nbytes = sum(tensor.size * tensor.itemsize for tensor in problem.tensors.values())
        with contextlib.suppress(KregError):
            flops = self.registry.op_of(problem).flops
            record.flops = float(flops(self.registry.scope(problem))) if flops else None

    def _add(self, record: Record, problem: Problem | None, plan: Plan | None) -> Record:
        record.problem, record.plan = problem.key if problem else "", plan.key if plan else ""
        with self._lock:
            self._count += 1
            record.run, record.number = self.run.id, self._count
            self._records.append(record)
            self._sources += [source for source in (problem, plan) if source]
        return record


def _record(kind: Kind, op: str, kernel: Kernel | None, config: Config | None, trial: Trial) -> Record:
    return Record(
        kind,
        op,
        kernel.name if kernel else "",
        "",
        trial.status,
        message=trial.message,
        warning=trial.warning,
        config=None if config is None else dict(config),
        used=trial.used if trial.used is not None and math.isfinite(trial.used) else None,
        us=trial.us,
        spread=trial.spread,
        error_map=trial.error_map,
        time=round(time.time(), 3),
    )
