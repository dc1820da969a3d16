"""The checked run. These functions are called in a worker process."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from kreg.check.compare import SCATTERED, clusters, error_map, judge, padding_fault, unpacked
from kreg.check.workload import Tolerance, Update, Workload
from kreg.codegen.ctext import without_comments
from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.plan import Plan
from kreg.core.process import deadline
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.runtime import timing
from kreg.runtime.drivers import handles
from kreg.runtime.executable import Executable
from kreg.runtime.guards import GuardedBuffer, Guards
from kreg.runtime.session import Session

# 16-bit patterns that mean the same in every float type. NaN shows any use in arithmetic, and the huge values any use
# in a maximum or a minimum. A sum into a guard leaves those three as they were, and changes the small one.
_NAN, _HUGE, _HUGE_NEGATIVE, _SMALL = 0x7FC0, 0x7B00, 0xFB00, 0x3C00
_POISONS = (
    {"input": _NAN, "output": _NAN, "scratch": _NAN, "packed": _NAN},
    {"input": _HUGE, "output": _SMALL, "scratch": _HUGE},  # packed constants stay, as they do between real calls
    {"input": _HUGE_NEGATIVE, "output": _HUGE_NEGATIVE, "scratch": _SMALL, "packed": _SMALL},
)
_THIRD_RUN_BYTES = 1 << 22  # a plan with more memory than this is run only twice
_OWN_ARRAYS = re.compile(r"\b(?:__)?local\b|\b(?:float|half|u?int|u?short|u?char|u?long)\d* \w+\[")
_LOCAL_MEMORY = re.compile(r"\b(?:__)?local\b")
_ATOMICS = re.compile(r"\batom(?:ic)?_\w+\s*\(|\b(?:red|atom)\.\w+")


@dataclass(frozen=True)
class Job:
    plan: Plan
    workload: Shared[Workload]
    tolerance: Tolerance
    save_to: Path | None = None  # a folder for each output as NAME.npy, whatever the verdict


class CannotSave(KregError):
    """No verdict on the kernel: the run cannot do what was asked of it."""


class Fault(Exception):
    def __init__(self, message: str, output: str = "", wrong: Array | None = None) -> None:
        self.trial = Trial("fail", message, error_map=None if wrong is None else error_map(output, wrong))


class _Worker:
    session: Session
    guards: Guards
    verified: "_CheckedRun | None" = None  # the last plan that passed, still bound to its data


def load_libraries() -> None:
    handles()


def start(device: Device) -> None:
    _Worker.session = Session.open(device)
    _Worker.guards = Guards.of(_Worker.session)


def build(plan: Plan) -> int:
    """Returns how many programs had to be compiled."""
    _Worker.verified = None
    before = _Worker.session.compiled
    _Worker.session.build(plan)
    return _Worker.session.compiled - before


def verify(job: Job, timeout: float, keep_binary: bool) -> Trial:
    run, _Worker.verified = _CheckedRun(job, timeout, _Worker.verified), None
    try:
        trial = run.check(keep_binary)
    except Fault as fault:
        return fault.trial
    _Worker.verified = run
    return trial


@lru_cache(maxsize=64)
def _uses(pattern: re.Pattern[str], source: str) -> bool:
    return bool(pattern.search(without_comments(source)))


class _CheckedRun:
    def __init__(self, job: Job, timeout: float, last: "_CheckedRun | None") -> None:
        self.job, self.workload, self.timeout = job, job.workload.value, timeout
        # The same plan on other data is bound already, and has met every poison.
        self._is_new = last is None or last.job.plan != job.plan
        if last and not self._is_new:
            self.buffers: dict[str, GuardedBuffer] = last.buffers
            self.executable: Executable = last.executable
        else:
            self.buffers = _Worker.guards.surround(job.plan)
            inner = {name: buffer.inner for name, buffer in self.buffers.items()}
            self.executable = Executable(_Worker.session, job.plan, inner)
        self.outputs = {name: buffer for name, buffer in self.buffers.items() if buffer.spec.role == "output"}
        self.warning = ""
        self.inputs = self._stored(self.workload.inputs)

    def _stored(self, inputs: Arrays) -> Arrays:
        return {name: self.buffers[name].spec.pack(array) for name, array in self.workload.by_buffer(inputs).items()}

    def _source_has(self, pattern: re.Pattern[str]) -> bool:
        return any(_uses(pattern, program.source) for program in self.job.plan.programs)

    def check(self, keep_binary: bool) -> Trial:
        self._run(_POISONS[0], self.inputs)
        if keep_binary or not _Worker.session.compiles_lazily:
            self.executable.save_binaries()
        first = {name: buffer.read() for name, buffer in self.outputs.items()}
        if self.job.save_to:
            dense = {name: self.outputs[name].spec.unpack(stored) for name, stored in first.items()}
            save_outputs(self.job.save_to, dense, self.workload)
        self._check_memory()
        used = max((self._judge(name, actual) for name, actual in first.items()), default=0.0)
        self._repeat(_POISONS[1], first, "on a second call")
        if self._is_new and sum(buffer.nbytes for buffer in self.job.plan.buffers) <= _THIRD_RUN_BYTES:
            self._repeat_after_other_inputs(first)
        return Trial("pass", used=used, warning=self.warning)

    def _repeat_after_other_inputs(self, first: Arrays) -> None:
        """Shows a kernel that keeps, among its packed constants, something that it took from a call's inputs."""
        poisons, dense = _POISONS[2], self.workload.inputs
        if any(buffer.role == "packed" for buffer in self.job.plan.buffers):
            self._run(
                poisons, self.inputs | self._stored({name: np.flip(dense[name]) for name in self.workload.varying})
            )
            poisons = {role: poison for role, poison in poisons.items() if role != "packed"}
        self._repeat(poisons, first, "on a later call")

    def _run(self, poisons: dict[str, int], inputs: Arrays) -> None:
        for index, (name, buffer) in enumerate(self.buffers.items()):
            if (role := buffer.spec.role) in poisons:
                # Each buffer adds its own index, so that copying one buffer's guard into another's shows.
                buffer.load(poisons[role] + index % 64, inputs.get(name))
        if self._source_has(_OWN_ARRAYS):
            _Worker.guards.stain_local_memory(poisons["input"])
        self.executable.run_within(self.timeout, pack="packed" in poisons)
        for buffer in self.buffers.values():
            buffer.fetch()

    def _check_memory(self) -> None:
        for name, buffer in self.buffers.items():
            if (stray := buffer.stray_writes()).size and buffer.spec.image:
                (width, height), (column, row) = buffer.spec.image, stray[0]
                raise Fault(
                    f"out-of-bounds write outside the image {name}, which has {width} x {height} pixels: "
                    f"{len(stray)} changed around it, the first at ({column}, {row}); OpenCL leaves that undefined"
                )
            if stray.size:
                side = "before the start" if stray[0] < 0 else "past the end"
                raise Fault(
                    f"out-of-bounds write {side} of {name}, which has {buffer.spec.size} elements: "
                    f"{stray.size} changed in its guard zone, the first at index {stray[0]}"
                )
        for name, array in self.inputs.items():
            if name not in self.outputs and not self.buffers[name].holds(array):
                raise Fault(f"input modified: the kernel changed its input {name}")
        if self.workload.update:
            self._check_kept(self.workload.update)

    def _check_kept(self, update: Update) -> None:
        name, buffer = update.output, self.outputs[update.output]
        after, before = buffer.spec.unpack(buffer.read()), self.workload.inputs[update.source].reshape(-1)
        bits = f"u{after.itemsize}"
        wrong = (after.view(bits) != before.view(bits)).reshape(update.kept.shape) & update.kept
        if wrong.any():
            count = f"{wrong.sum()} elements of {name} outside that part no longer hold the bits of {update.source}"
            first = f"the first is {name}{np.argwhere(wrong)[0].tolist()}"
            raise Fault(f"changed more than the part that the op updates: {count}; {first}", name, wrong)

    def _repeat(self, poisons: dict[str, int], first: Arrays, when: str) -> None:
        self._run(poisons, self.inputs)
        self._check_memory()
        for name, buffer in self.outputs.items():
            if buffer.holds(first[name]):
                continue
            again = buffer.read()
            changed = _differ(
                *(map(buffer.spec.unpack, (first[name], again)) if buffer.spec.view else (first[name], again))
            )
            if not changed.any():
                continue
            causes = "is there a race, a read of uninitialised or out-of-bounds memory, or state kept between calls?"
            try:
                self._judge(name, again)
            except Fault as fault:
                message = f"not repeatable: right at first, but {when}: {fault.trial.message}; {causes}"
                fault.trial = replace(fault.trial, message=message)
                raise
            if name in self.workload.expected and self._source_has(_ATOMICS):
                self.warning = "its atomic updates give other roundings on each run, all within the allowance"
            else:
                raise Fault(f"not repeatable: {changed.sum()} of {changed.size} elements of {name} changed; {causes}")

    def _judge(self, name: str, stored: Array) -> float:
        buffer = self.outputs[name]
        used = self._judge_values(name, stored)
        if cause := padding_fault(buffer.spec, stored, buffer.poisoned):
            raise Fault(cause)
        return used

    def _judge_values(self, name: str, stored: Array) -> float:
        buffer, expected = self.outputs[name], self.workload.expected.get(name)
        if expected is None:
            return 0.0
        actual = unpacked(buffer.spec, stored, expected)
        verdict = judge(name, actual, expected, self.job.tolerance)
        if verdict.wrong is None:
            return verdict.used
        if (unwritten := _unwritten(buffer, stored, verdict.wrong)).any():
            count = f"{unwritten.sum()} of {actual.size} elements of {name} still hold the poison"
            index = [int(coordinate) for coordinate in np.unravel_index(unwritten.argmax(), unwritten.shape)]
            example = f"the first is {name}{index}: expected {float(expected.value[*index]):.9g}"
            message = f"output not written, or read before it was written: {count}; {example}; {clusters(unwritten)}"
            raise Fault(message, name, verdict.wrong)
        raise Fault(verdict.message + self._advice(clusters(verdict.wrong) == SCATTERED), name, verdict.wrong)

    def _advice(self, scattered: bool) -> str:
        """Where the wrong elements show no pattern, says what else might show the cause."""
        advice = ""
        if scattered and self._source_has(_LOCAL_MEMORY):
            advice += "; the kernel uses local memory, so try --sanitize, which finds races and missing barriers"
        if layouts := [f'{spec.name} as "{spec.layout}"' for spec in self.job.plan.buffers if spec.layout]:
            advice += f"; these are the tensor's own coordinates, and the kernel must index {' and '.join(layouts)}"
        return advice


def _unwritten(buffer: GuardedBuffer, stored: Array, wrong: Array) -> Array:
    poisoned = buffer.spec.unpack(buffer.poisoned(stored)).reshape(wrong.shape) & wrong
    # A wrong byte is the poison's by chance now and then.
    return poisoned if stored.itemsize > 1 or 2 * poisoned.sum() > wrong.sum() else np.zeros_like(wrong)


def _differ(a: Array, b: Array) -> Array:
    """Any two NaNs count as the same."""
    with np.errstate(invalid="ignore"):
        return (a != b) & ((a == a) | (b == b))


def save_outputs(folder: Path, outputs: Arrays, workload: Workload) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in outputs.items():
            portable = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
            np.save(folder / f"{name}.npy", portable.reshape(workload.shapes[name]))
    except OSError as error:
        raise CannotSave(f"{folder}: the outputs cannot be saved: {error.strerror or error}") from None


def _stopwatch(executable: Executable) -> timing.Stopwatch:
    return executable.session.stopwatch(executable.enqueue)


def time_verified(best_us: float | None, timeout: float) -> timing.Timing:
    assert _Worker.verified
    with deadline(timeout * 6 + 1, "timing the kernel"):
        return timing.measure(_stopwatch(_Worker.verified.executable), best_us)


def time_together(jobs: Sequence[Job], seconds: float, timeout: float) -> list[timing.Timing]:
    """Times plans for one workload that have already passed, taking turns on the same inputs and outputs."""
    session, workload = _Worker.session, jobs[0].workload.value
    _Worker.verified = None
    _Worker.guards.release()
    specs = dict.fromkeys(spec for job in jobs for spec in job.plan.buffers if spec.role in ("input", "output"))
    shared = {spec: session.allocate_for(spec) for spec in specs}  # plans with other layouts get their own
    contents = workload.by_buffer(workload.inputs)
    for spec, memory in shared.items():
        if spec.name in contents:
            session.upload(memory, spec.pack(contents[spec.name]))
    executables = [
        Executable(session, job.plan, {spec.name: shared[spec] for spec in job.plan.buffers if spec in shared})
        for job in jobs
    ]
    for executable in executables:
        executable.run_within(timeout)
        executable.save_binaries()
    with deadline(seconds + timeout * 6 * len(jobs), "timing the kernel"):
        return timing.interleave([_stopwatch(executable) for executable in executables], seconds)
