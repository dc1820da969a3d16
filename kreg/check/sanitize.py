"""Runs jobs under Oclgrind, a simulator that sees races and bad reads whatever values they give."""

import os
import re
import shutil
from dataclasses import replace
from typing import ClassVar

from kreg.check.compare import error_map, judge, padding_fault, unpacked
from kreg.check.runner import LocalRunner
from kreg.check.verify import Job
from kreg.core.device import Device
from kreg.core.errors import BuildError, KregError
from kreg.core.plan import Plan
from kreg.core.process import Child, Died, TimedOut
from kreg.core.trial import Trial
from kreg.runtime.drivers import handles
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session

# Oclgrind cannot simulate clang's prefetch, which changes no value, or sub-groups, which templates/lib then avoids.
SIMULATOR_DEFINES = "-D__builtin_prefetch(...)= -DKREG_SIMULATED"
_SLOWER = 12  # times the usual limit on a launch
_START_LIMIT = 300.0
_KINDS = {
    "data race": "data race",
    "invalid read": "out-of-bounds read",
    "invalid write": "out-of-bounds write",
    "divergence": "barrier divergence",
    "unaligned": "unaligned access",
    "uninitialized": "uninitialised read",
}
_REPORT = re.compile(r"^(\S.*)\n\tKernel: +(\S+)((?:\n(?:\t.*)?(?=\n))*)", re.MULTILINE)
_CANNOT_SIMULATE = "OCLGRIND FATAL ERROR"


class _Worker:
    session: Session
    image_session: Session
    # Oclgrind gives a new buffer the record of unset bytes that a freed one left, so none is ever freed.
    kept: ClassVar[list[Executable]] = []


def open_simulator() -> Session:
    """In a process that runs under Oclgrind."""
    simulators = [device for device in handles() if "oclgrind" in device.platform.lower()]
    if not simulators:
        raise KregError("its device is not among the OpenCL devices")
    return Session.open(simulators[0])


def _start() -> None:
    _Worker.session = open_simulator()
    # Oclgrind takes what any image gives for unset, now and then. It reads this setting for each new context.
    os.environ.pop("OCLGRIND_UNINITIALIZED", None)
    _Worker.image_session = open_simulator()


def _simulate(job: Job, timeout: float) -> Trial:
    """Buffers have their exact sizes and no poison, so that the simulator knows what is outside and what is unset."""
    images = any(spec.image for spec in job.plan.buffers) or any(launch.as_images for launch in job.plan.launches)
    session, workload = _Worker.image_session if images else _Worker.session, job.workload.value
    executable = Executable(session, for_opencl_2(job.plan))
    _Worker.kept.append(executable)
    specs, used = {spec.name: spec for spec in job.plan.buffers}, 0.0
    for name, array in workload.by_buffer(workload.inputs).items():
        session.upload(executable.buffers[name], specs[name].pack(array))
    executable.run_within(timeout)
    for name, expected in workload.expected.items():
        stored = session.download(executable.buffers[name], specs[name].dtype, (specs[name].size,))
        verdict = judge(name, unpacked(specs[name], stored, expected), expected, job.tolerance)
        if verdict.wrong is not None:
            return Trial("fail", f"under Oclgrind: {verdict.message}", error_map=error_map(name, verdict.wrong))
        if cause := padding_fault(specs[name], stored):
            return Trial("fail", f"under Oclgrind: {cause}")
        used = max(used, verdict.used)
    return Trial("pass", used=used)


def for_opencl_2(plan: Plan) -> Plan:
    """Oclgrind 21 cannot build OpenCL C 3.0."""
    kept = ([option for option in program.options if option != "-cl-std=CL3.0"] for program in plan.programs)
    return replace(plan, programs=tuple(replace(program, options=tuple(next(kept))) for program in plan.programs))


def finding(log: str) -> str | None:
    """The first error of each kind in Oclgrind's log, with the source lines that it gives."""
    first: dict[str, str] = {}
    for title, kernel, body in _REPORT.findall(log):
        kind = next((name for word, name in _KINDS.items() if word in title.lower()), "undefined behaviour")
        if kind not in first:
            places = dict.fromkeys(re.findall(r"At line [^:\n]*", body))
            first[kind] = "\n".join([f"{kind} in {kernel}, found by Oclgrind: {title}", *places])
    # Causes come before their effects: a race or a stray read also gives unset values.
    return "\n".join(first[kind] for kind in (*_KINDS.values(), "undefined behaviour") if kind in first) or None


class Sanitizer(LocalRunner):
    """Plans are still made for `device`, so the code that is checked is the code that runs there."""

    def __init__(self, device: Device, timeout: float) -> None:
        program = shutil.which("oclgrind")
        if not program:
            raise KregError("--sanitize needs Oclgrind: install it, as with `apt-get install oclgrind`")
        super().__init__(device, timeout * _SLOWER)
        # An optimiser may remove a bad access, and its output trips the tracking of unset values.
        options = f"-cl-opt-disable {SIMULATOR_DEFINES}"
        checks = ["--data-races", "--uninitialized", "--build-options", options, "--max-errors", "4000"]
        limits = ["--local-mem-size", str(device.local_memory), "--max-wgsize", str(device.max_work_group)]
        self._wrapper = [program, *checks, *limits]

    def _open(self, worker: Child) -> None:
        worker.call(_start, limit=_START_LIMIT)

    def check(self, job: Job) -> Trial:
        return self._attempt(lambda worker: [self._simulate(worker, job)])[0]

    def _simulate(self, worker: Child, job: Job) -> Trial:
        worker.output()
        try:
            trial = worker.call(_simulate, job, self.timeout, limit=_START_LIMIT)
        except (BuildError, TimedOut, Died) as error:
            # The run on the real device reports true build errors, hangs and crashes.
            trial = Trial("skip", f"Oclgrind cannot run it: {_first_error(str(error))}")
        log = worker.output()
        if _CANNOT_SIMULATE in log:
            worker.kill()
            return Trial("skip", f"Oclgrind cannot run it: {log.partition(_CANNOT_SIMULATE)[2].splitlines()[1]}")
        found = finding(log)
        return replace(trial, status="fail", message=found) if found else trial


def _first_error(text: str) -> str:
    lines = text.strip().splitlines() or [""]
    return next((line for line in lines if "error:" in line), lines[0])
