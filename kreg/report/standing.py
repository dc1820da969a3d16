"""Which recorded verdicts still hold, given the later runs and the registries as they are today."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from kreg.codegen import lower
from kreg.core.errors import KregError
from kreg.core.files import BUILTIN
from kreg.registry import Registry, load_registry
from kreg.registry.document import read_document
from kreg.registry.loader import DEFAULT_FILE, is_unrelated
from kreg.store.records import Record, Records, Run

# What has become of the code that failed. "gone": the registry no longer offers that kernel for that problem.
Fate = Literal["unchanged", "edited", "gone", "unknown"]
_NARROWING = ("keyword", "draw", "fuzz", "shapes", "settings", "subgraph")
log = logging.getLogger("kreg")


@dataclass
class Standing:
    passes: set[str] = field(default_factory=set)  # ids of the tests that passed or were skipped
    failures: dict[str, Fate] = field(default_factory=dict)  # by id, from any command
    failed_runs: list[int] = field(default_factory=list)  # those that exited 1 and recorded no failure


def standing(store: Records, runs: Sequence[tuple[Run, list[Record]]]) -> Standing:
    """`runs` are oldest first."""
    today = _Today(store)
    return Standing(_passes(runs, today), _failures(runs, today), _failed_without_record(runs))


def _passes(runs: Sequence[tuple[Run, list[Record]]], today: "_Today") -> set[str]:
    """Each kernel's latest whole test run on a device, and the cases that narrower runs have had since."""
    latest: dict[tuple[Any, ...], dict[str, list[Record]]] = {}
    for run, records in runs:
        found: dict[tuple[Any, ...], dict[str, list[Record]]] = {}
        for test in records:
            if test.kind == "test" and not today.lacks(run, test):
                found.setdefault(_kernel(run, test), {}).setdefault(test.case, []).append(test)
        for kernel, cases in found.items():
            latest[kernel] = cases if _is_whole_test(run) else latest.get(kernel, {}) | cases
    return {test.id for cases in latest.values() for tests in cases.values() for test in tests if not test.failed}


def _failures(runs: Sequence[tuple[Run, list[Record]]], today: "_Today") -> dict[str, Fate]:
    """A failure holds until the same check passes. Once its kernel is edited, a whole test of that also ends it."""
    found: dict[str, Fate] = {}
    later = _Later()
    for run, records in reversed(runs):
        # A tuning run that has no winner repeats one of its failed trials as its result.
        for check, failure in {_check(run, record): record for record in records if record.failed}.items():
            if check in later.failed or failure.plan in later.passed.get(check, ()):
                continue
            fate = today.fate(run, failure)
            if fate == "unchanged" or not later.covered(run, failure):
                found[failure.id] = fate
        later.add(run, records)
    return found


def _failed_without_record(runs: Sequence[tuple[Run, list[Record]]]) -> list[int]:
    latest = {_command(run): (run, records) for run, records in runs if run.exit is not None}
    return [run.id for run, records in latest.values() if run.exit == 1 and not any(r.failed for r in records)]


@dataclass
class _Later:
    """What the runs after a given one have shown."""

    failed: set[tuple[Any, ...]] = field(default_factory=set)
    passed: dict[tuple[Any, ...], set[str]] = field(default_factory=dict)  # for each check, the plans that passed
    wholly_tested: set[tuple[Any, ...]] = field(default_factory=set)
    commands: set[str] = field(default_factory=set)

    def add(self, run: Run, records: Sequence[Record]) -> None:
        whole = _is_whole_test(run)
        for record in records:
            if record.failed:
                self.failed.add(_check(run, record))
            elif record.status == "pass" and (record.kind != "layer" or run.options.get("check")):
                self.passed.setdefault(_check(run, record), set()).add(record.plan)
            if whole and record.status != "skip":
                self.wholly_tested |= {_kernel(run, record), (run.device.key, record.op, "", _precision(run))}
        if run.exit in (0, 1):
            self.commands.add(_command(run))

    def covered(self, run: Run, failure: Record) -> bool:
        """Whether a later run would have met the fault, had the code still had it."""
        tested = failure.kind != "layer" and _kernel(run, failure) in self.wholly_tested
        return tested or _check(run, failure) in self.passed or _command(run) in self.commands


def _is_whole_test(run: Run) -> bool:
    narrowed = any(run.options.get(name) for name in _NARROWING) or any(t is not None for t in _tolerance(run))
    return run.command == "test" and run.exit is not None and not narrowed


def _precision(run: Run) -> str | None:
    return run.options.get("precision")


def _tolerance(run: Run) -> tuple[float | None, float | None]:
    return run.options.get("rtol"), run.options.get("atol")


def _kernel(run: Run, record: Record) -> tuple[Any, ...]:
    return run.device.key, record.op, record.kernel, _precision(run)


def _check(run: Run, record: Record) -> tuple[Any, ...]:
    """Equal for two results that put one configuration through the same checks, on the same data."""
    kind, layer = "trial" if record.kind == "winner" else record.kind, record.source * (record.kind == "layer")
    data = (record.case, layer, record.seed, run.model if record.origin in ("captured", "derived") else None)
    return *_kernel(run, record), kind, *data, *_tolerance(run), *sorted((record.config or {}).items())


def _command(run: Run) -> str:
    return repr((run.device.key, run.command, run.folder, sorted(run.options.items())))


class _Today:
    """The registries that runs were made with, as they are now."""

    def __init__(self, store: Records) -> None:
        self._store, self._load = store, cache(_registry_in)

    def _registry(self, run: Run) -> Registry | None:
        return self._load(run.folder, tuple(run.options.get("registries") or ()))

    def lacks(self, run: Run, record: Record) -> bool:
        registry = self._registry(run)
        if registry is None or not record.kernel:
            return False
        return not registry.kernel(record.op, record.kernel)

    def fate(self, run: Run, failure: Record) -> Fate:
        if self.lacks(run, failure):
            return "gone"
        registry = self._registry(run)
        kernel = registry and registry.kernel(failure.op, failure.kernel)
        if not (registry and kernel and failure.problem and failure.config is not None):
            return "unknown"
        if failure.config.keys() != kernel.tunables.keys():
            return "edited"
        try:
            problem = self._store.problem(failure.problem)
            scope = registry.scope(problem, run.device) | failure.config
            # --set can give a tunable a value that its list lacks.
            listed = run.options.get("settings") or all(v in kernel.tunables[k] for k, v in failure.config.items())
            if not listed or registry.refusal(kernel, problem, run.device) or not all(r(scope) for r in kernel.require):
                return "gone"
            plan = lower(registry, kernel, problem, failure.config, run.device)
        except KregError:
            return "unknown" if failure.plan else "unchanged"
        return "unchanged" if plan.key == failure.plan else "edited"


def _registry_in(folder: str, named: tuple[str, ...]) -> Registry | None:
    """None if the folder is not on this machine, or its registry does not load."""
    try:
        if not Path(folder).is_dir():
            return None
        files = [path for name in named or [DEFAULT_FILE] if (path := folder / Path(name).expanduser()).exists()]
        if not named:
            files = [path for path in files if not is_unrelated(read_document(path))]
        return load_registry(files or [BUILTIN / "registry.toml"])
    except (KregError, OSError) as error:
        log.warning("%s; the report cannot tell whether its kernels have changed", error)
        return None
