"""The checked run. These functions are called in a worker process."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kreg.check.compare import clusters, describe, shares_used
from kreg.check.expected import Tolerance, Workload
from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.plan import Plan
from kreg.core.process import deadline
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.runtime import timing
from kreg.runtime.executable import Executable
from kreg.runtime.guards import GuardedBuffer
from kreg.runtime.session import Session

# NaN in every float type, then a huge finite number, which fmax and comparisons cannot swallow.
# Each buffer adds its own index, so that copying one buffer's guard into another's shows.
_POISONS = (0x7FC0, 0x7B00)


@dataclass(frozen=True)
class Job:
    plan: Plan
    workload: Shared[Workload]
    tolerance: Tolerance
    save_to: Path | None = None  # a folder for each output as NAME.npy, whatever the verdict


class _Fault(Exception):
    pass


class _Worker:
    session: Session
    verified: Executable | None = None  # the last plan that passed, still bound to its data


def start(device: Device) -> None:
    _Worker.session = Session.open(device)


def build(plan: Plan) -> int:
    """Returns how many programs had to be compiled."""
    _Worker.verified = None
    before = _Worker.session.compiled
    _Worker.session.build(plan)
    return _Worker.session.compiled - before


def verify(job: Job, timeout: float, keep_binary: bool) -> Trial:
    session, workload = _Worker.session, job.workload.value
    buffers = {spec.name: GuardedBuffer(session, spec) for spec in job.plan.buffers}
    executable = Executable(session, job.plan, {name: buffer.inner for name, buffer in buffers.items()})
    try:
        first = _run_once(executable, buffers, workload, _POISONS[0], timeout)
        if keep_binary or not session.compiles_lazily:
            executable.save_binaries()
        used = max(_judge(name, first[name], buffers[name], job) for name in first)
        second = _run_once(executable, buffers, workload, _POISONS[1], timeout)
        for name, output in first.items():
            if not _same_bits(output, second[name]):
                _judge(name, second[name], buffers[name], job)
                raise _Fault(f"not repeatable: a second run gave other values in {name}; is there a race?")
    except _Fault as fault:
        return Trial("fail", str(fault))
    _Worker.verified = executable
    return Trial("pass", used=used)


def _run_once(
    executable: Executable, buffers: dict[str, GuardedBuffer], workload: Workload, poison: int, timeout: float
) -> Arrays:
    for index, (name, buffer) in enumerate(buffers.items()):
        buffer.poison(poison + index % 64)
        if buffer.spec.role == "input":
            buffer.write(workload.inputs[name])
    executable.run_within(timeout)
    for name, buffer in buffers.items():
        if (stray := buffer.stray_writes()).size:
            side = "before the start" if stray[0] < 0 else "past the end"
            raise _Fault(
                f"out-of-bounds write {side} of {name}, which has {buffer.spec.size} elements: "
                f"{stray.size} changed, the first at index {stray[0]}"
            )
        if buffer.spec.role == "input" and not _same_bits(buffer.read(), workload.inputs[name]):
            raise _Fault(f"input modified: the kernel changed its input {name}")
    return {name: buffers[name].read() for name in workload.expected}


def _bits(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")


def _same_bits(a: Array, b: Array) -> bool:
    return np.array_equal(_bits(a), _bits(b))


def _judge(name: str, actual: Array, buffer: GuardedBuffer, job: Job) -> float:
    expected = job.workload.value.expected[name]
    shares = shares_used(actual, expected, job.tolerance)
    used = float(shares.max(initial=0))
    if used <= 1:
        return used
    poison = np.full(actual.nbytes // 4 + 2, buffer.word, np.uint32).view(f"u{actual.itemsize}")[: actual.size]
    unwritten = (_bits(actual) == poison) & (shares > 1)
    if unwritten.any():
        where = clusters(unwritten.reshape(expected.value.shape))
        raise _Fault(
            f"output not written, or read first: {unwritten.sum()} of {actual.size} elements of {name}; {where}"
        )
    raise _Fault(describe(name, actual, expected, shares))


def _stopwatch(executable: Executable) -> timing.Stopwatch:
    return timing.Stopwatch(executable.enqueue, executable.session.finish)


def time_verified(best_us: float | None, timeout: float) -> timing.Timing:
    assert _Worker.verified
    with deadline(timeout * 6 + 1, "timing the kernel"):
        return timing.measure(_stopwatch(_Worker.verified), best_us)


def time_together(jobs: Sequence[Job], seconds: float, timeout: float) -> list[timing.Timing]:
    """Times plans for one workload that have already passed, taking turns on the same inputs and outputs."""
    session, workload = _Worker.session, jobs[0].workload.value
    _Worker.verified = None
    tensors = {b.name: session.allocate(b.nbytes) for b in jobs[0].plan.buffers if b.role in ("input", "output")}
    for name, array in workload.inputs.items():
        session.upload(tensors[name], array)
    executables = [Executable(session, job.plan, tensors) for job in jobs]
    for executable in executables:
        executable.run_within(timeout)
        executable.save_binaries()
    with deadline(seconds + timeout * 6 * len(jobs), "timing the kernel"):
        return timing.interleave([_stopwatch(executable) for executable in executables], seconds)
