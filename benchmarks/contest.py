"""Runs kreg and its peers on one case: every output is checked, then all are timed in turns by one stopwatch."""

import argparse
import contextlib
import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kreg.check.runner import LocalRunner
from kreg.core.case import Array, Arrays, Case
from kreg.core.device import Device
from kreg.core.plan import Plan
from kreg.registry import Registry
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch, Timing
from kreg.store.results import Results
from kreg.tune.tuner import Limits, Tuner

# |output - reference| / |reference|. Loose enough for any peer's algorithm, and far below any real fault.
ERROR_LIMITS = {"fp32": 5e-5, "tf32": 2e-3, "fp16": 3e-3, "bf16": 2e-2, "mixed": 3e-3, "half": 2e-2}
ERROR_LIMITS["int8"] = 2e-2
_IDLE_SECONDS = 0.012


@dataclass
class Entrant:
    name: str
    setting: str
    output: Array
    watch: Stopwatch
    calls: int = 1  # in each of the stopwatch's calls, for a peer that replays a graph of several


def kreg_entrant(session: Session, plan: Plan, case: Case, inputs: Arrays, setting: str) -> Entrant:
    """Weights are packed before the clock starts; every other launch is timed."""
    executable = Executable(session, plan)
    specs = {spec.name: spec for spec in plan.buffers}
    for name, array in inputs.items():
        session.upload(executable.buffers[name], specs[name].pack(array))
    executable.pack()
    executable.enqueue()
    name, tensor = next(iter(case.problem.outputs.items()))
    stored = session.download(executable.buffers[name], tensor.dtype, (specs[name].size,))
    output = specs[name].unpack(stored).reshape(tensor.shape)
    executable.save_binaries()
    return Entrant("kreg", setting, output, session.stopwatch(executable.enqueue))


def relative_error(output: Array, expected: Array) -> float:
    gap = np.subtract(output.reshape(expected.shape).astype(np.float32, copy=False), expected)
    return float(np.linalg.norm(gap) / np.linalg.norm(expected))


def wait_until_idle() -> None:
    """A library's threads spin for a while after its last call, and would take a core from the next one."""
    end = time.perf_counter() + 2
    while time.perf_counter() < end:
        used = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - used < _IDLE_SECONDS / 10:
            return


def race(
    entrants: Sequence[Entrant], expected: Array, precision: str, warm_up: float = 0.0, rounds: int = 5
) -> dict[str, Any]:
    """Each name's best setting. With `warm_up`, for a CPU, each turn starts idle and runs so many seconds untimed."""
    errors = [relative_error(entrant.output, expected) for entrant in entrants]
    for entrant, error in zip(entrants, errors, strict=True):
        if not error <= ERROR_LIMITS[precision]:
            raise SystemExit(f"{entrant.name} ({entrant.setting}) is wrong: relative error {error:.2g}")
    samples: list[list[float]] = [[] for _ in entrants]
    for _ in range(rounds):
        for entrant, taken in zip(entrants, samples, strict=True):
            if warm_up:
                wait_until_idle()
            warm = time.perf_counter() + warm_up
            while entrant.watch.sample() and time.perf_counter() < warm:
                pass
            taken += [entrant.watch.sample() / entrant.calls for _ in range(3)]
    best: dict[str, Any] = {}
    for entrant, taken, error in zip(entrants, samples, errors, strict=True):
        timing = Timing.of(taken)
        if entrant.name not in best or timing.us < best[entrant.name]["us"]:
            best[entrant.name] = {"us": timing.us, "spread": timing.spread, "setting": entrant.setting, "error": error}
    return best


def tune(registry: Registry, device: Device, cases: Sequence[Case], seconds: float) -> None:
    with contextlib.closing(LocalRunner(device)) as runner:
        studies = Tuner(registry, runner, Results(), Limits(time.monotonic() + seconds)).tune(cases)
    rejected = [candidate for study in studies for candidate in study.rejected]
    print(f"tuned for {seconds:g} s: {sum(len(s.candidates) - s.reused for s in studies)} trials", flush=True)
    for candidate in rejected[:5]:
        print(f"rejected {candidate.kernel} {dict(candidate.config)}: {candidate.trial.message[:300]}")


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    add: Callable[..., object] = arguments.add_argument
    add("--device", help="part of a platform or device name")
    add("--tune", type=float, default=0, metavar="SECONDS", help="tune first; otherwise use the stored winners")
    add("--output", type=Path, metavar="FILE", help="append the results, as a line of JSON")
    return arguments


def save(path: Path | None, record: dict[str, Any]) -> None:
    if path:
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")
