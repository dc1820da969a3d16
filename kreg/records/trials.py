"""Recorded tuning trials, and the formats that other tools read them in."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from kreg.core.errors import KregError
from kreg.store.records import Record, Records, Run

DeviceTrial = tuple[str, Record]  # the device's name, and the trial
_T4_CAUSES = {
    "pass": "correct",
    "fail": "correctness",
    "crash": "runtime",
    "timeout": "timeout",
    "build-error": "compile",
    "skip": "constraints",
}
_KERNEL_TUNER_CAUSES = {"build-error": "CompilationFailedConfig", "skip": "InvalidConfig"}
_SUBJECT = ("device", "op", "case", "kernel")


def latest_trials(store: Records, runs: Iterable[Run]) -> list[DeviceTrial]:
    """Each configuration's latest trial, in the order in which they were first tried."""
    found: dict[tuple[Any, ...], DeviceTrial] = {}
    for run in runs:
        for trial in store.records(run, "trial") if run.command == "tune" else ():
            key = (run.device.key, trial.problem, trial.kernel, *sorted((trial.config or {}).items()))
            found[key] = (str(run.device), trial)
    return list(found.values())


def _subject(device: str, trial: Record) -> dict[str, str]:
    return dict(zip(_SUBJECT, (device, trial.op, trial.case, trial.kernel), strict=True))


def _tunables(trials: Sequence[DeviceTrial]) -> list[str]:
    return list(dict.fromkeys(name for _, trial in trials for name in trial.config or ()))


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell


def as_csv(trials: Sequence[DeviceTrial]) -> str:
    fixed, tunables = ["id", *_SUBJECT, "status", "us", "spread", "message"], _tunables(trials)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow([*fixed, *(f"config.{name}" if name in fixed else _as_text(name) for name in tunables)])
    for device, trial in trials:
        row = [trial.id, *_subject(device, trial).values(), trial.status, trial.us, trial.spread, trial.message]
        writer.writerow(map(_as_text, [*row, *map((trial.config or {}).get, tunables)]))
    return text.getvalue().replace("\r\n", "\n")


def as_t4(trials: Sequence[DeviceTrial]) -> str:
    """What all trials have in common is metadata; what tells them apart is part of each configuration."""
    subjects = [_subject(*trial) for trial in trials]
    shared = {key: value for key, value in subjects[0].items() if all(other[key] == value for other in subjects)}
    results = []
    for subject, (_, trial) in zip(subjects, trials, strict=True):
        times = [] if trial.us is None else [trial.us / 1000]
        varying = {key: value for key, value in subject.items() if key not in shared}
        results.append(
            {
                "timestamp": datetime.fromtimestamp(trial.time, UTC).isoformat(" "),
                "configuration": varying | (trial.config or {}),
                "objectives": ["time"],
                "times": {"runtimes": times},
                "invalidity": _T4_CAUSES[trial.status],
                "correctness": int(trial.status == "pass"),
                "measurements": [{"name": "time", "value": value, "unit": "ms"} for value in times],
            }
        )
    metadata = {"timeunit": "milliseconds"} | shared
    return json.dumps({"schema_version": "1.0.0", "metadata": metadata, "results": results}, indent=1) + "\n"


def as_kernel_tuner_cache(trials: Sequence[DeviceTrial]) -> str:
    """The file that Kernel Tuner's `cache` argument and simulation mode take."""
    subjects = [_subject(*trial) for trial in trials]
    for key, flag in zip(_SUBJECT, ("--device", "an op's name", "-k", "--kernel"), strict=True):
        if len(values := sorted({subject[key] for subject in subjects})) > 1:
            raise KregError(f"Kernel Tuner's cache holds one {key}; choose with {flag}: {'; '.join(values[:10])}")
    names = list(trials[-1][1].config or {})
    cache = {}
    for _, trial in trials:
        if trial.config is not None and trial.config.keys() == set(names):
            failure = _KERNEL_TUNER_CAUSES.get(trial.status, "RuntimeFailedConfig")
            overheads = dict.fromkeys(("compile_time", "verification_time", "benchmark_time"), 0)
            time = failure if trial.us is None else trial.us / 1000
            cache[",".join(str(trial.config[name]) for name in names)] = trial.config | {"time": time} | overheads
    values_tried = {name: list(dict.fromkeys(entry[name] for entry in cache.values())) for name in names}
    about = {"device_name": subjects[0]["device"], "kernel_name": subjects[0]["kernel"], "objective": "time"}
    return json.dumps(about | {"tune_params_keys": names, "tune_params": values_tried, "cache": cache}, indent="")


FORMATS: dict[str, Callable[[Sequence[DeviceTrial]], str]] = {
    "csv": as_csv,
    "t4": as_t4,
    "kernel-tuner": as_kernel_tuner_cache,
}
