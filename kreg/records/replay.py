"""Runs recorded results again: the stored plan, on the same data, held to the same tolerance."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import lru_cache, partial

from kreg.cases.explore import Explorer
from kreg.cases.fills import random_inputs
from kreg.check.expected import Tolerance, Workload, prepare
from kreg.check.open_sizes import current_plan
from kreg.check.runner import Runner
from kreg.check.tester import Test, Tester
from kreg.check.verify import Job
from kreg.check.winners import edge_failure
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.errors import KregError
from kreg.core.plan import Plan
from kreg.core.problem import Problem
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.records.references import SOURCE, References
from kreg.records.tensors import TensorFolder
from kreg.store.records import Record, Records
from kreg.tune.selection import Selector

_SECONDS = 0.1  # of timing, as in `kreg bench`


@dataclass(frozen=True)
class Replayed:
    record: Record
    trial: Trial


@dataclass
class Replayer:
    store: Records
    references: References
    selector: Selector
    runner: Runner
    sanitizer: Runner | None
    model_case: Callable[[Record, Problem], Case | None]
    current: bool = False  # whether to take today's source in place of the recorded one
    tensors: TensorFolder | None = None

    def __post_init__(self) -> None:
        self.registry = self.selector.registry
        self._lock = threading.Lock()

    def run(self, records: Sequence[Record]) -> Iterator[Replayed]:
        """In the records' order."""
        by_number = {record.number: record for record in records}
        first_of_case = {(r.problem, r.case, r.seed, r.origin): r.number for r in reversed(records)}

        @lru_cache(maxsize=2 * self.runner.slots)  # a tuning run has many trials of each case
        def workload(number: int) -> Shared[Workload]:
            return Shared(prepare(self.registry, self._case(by_number[number])))

        def replay(record: Record) -> Replayed:
            number = first_of_case[record.problem, record.case, record.seed, record.origin]
            return Replayed(record, self._trial(record, partial(workload, number)))

        pool = ThreadPoolExecutor(self.runner.slots)
        try:
            yield from pool.map(replay, records)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _trial(self, record: Record, workload: Callable[[], Shared[Workload]]) -> Trial:
        if not record.problem or not (record.plan or (self.current and record.config is not None)):
            return Trial(record.status, record.message)  # its verdict was reached without running anything
        try:
            plan = self._current_plan(record) if self.current else None
        except KregError as error:
            return Trial("build-error", f"build error: {error}")
        plan, known = plan or self.store.plan(record.plan), {field.name for field in fields(Tolerance)}
        tolerance = Tolerance(**{key: value for key, value in record.tolerance.items() if key in known})
        folder = self.tensors.place(f"{record.op}.{record.kernel}", record.case) if self.tensors else None
        if self.tensors and folder:
            self.tensors.add_workload(folder, workload().value)
        if record.kind != "test":
            return self._timed(record, Job(plan, workload(), tolerance, folder))
        test = Test(record.op, None, self._case(record), sanitize=record.sanitize, plan=plan, tolerance=tolerance)
        tester = Tester(self.registry, self.runner, self.selector, sanitizer=self.sanitizer, save_to=lambda _: folder)
        return tester.attempt(test).trial

    def _timed(self, record: Record, job: Job) -> Trial:
        trial = self.runner.measure(job) if record.kind == "trial" else self.runner.check(job)
        kernel = self.registry.kernel(record.op, record.kernel)
        if trial.passed and record.failed and kernel:  # the tuner may have rejected it for its edge cases
            problem = self.store.problem(record.problem)
            trial = edge_failure(self.registry, self.runner, kernel, problem, record.config or {}, job.plan) or trial
        return self.runner.compare([job], _SECONDS)[0] if trial.passed and trial.us is None else trial

    def _current_plan(self, record: Record) -> Plan:
        kernel, problem = self.registry.kernel(record.op, record.kernel), self.store.problem(record.problem)
        if not kernel:
            raise KregError(f"the registry no longer has {record.op}.{record.kernel}")
        explorer = Explorer(self.registry, kernel, self.runner.device, problem.precision, random.Random(0))
        if plan := current_plan(explorer, record.source):
            return plan
        first = kernel.space(self.registry.scope(problem, self.runner.device)).first() or {}
        return lower(self.registry, kernel, problem, {**first, **(record.config or {})}, self.runner.device)

    def _case(self, record: Record) -> Case:
        problem = self.store.problem(record.problem)
        if record.source == SOURCE:
            saved = self.references.cases(record.op).values()
            case = next((case for case in saved if (case.problem, case.fill) == (problem, record.fill)), None)
        elif record.origin in ("edge", "table") or record.kind == "layer":
            inputs = partial(random_inputs, self.registry, problem, record.fill or "normal", record.seed)
            case = Case(problem, "edge", inputs, fill=record.fill)
        else:
            with self._lock:
                case = self.model_case(record, problem)
        if case is None:
            owner = "the saved references" if record.source == SOURCE else "the model's cases"
            raise KregError(f"result {record.id} cannot be replayed: {owner} no longer have {record.op} {record.case}")
        return case
