"""What one call of a plan does: the processor's hardware counters, and Oclgrind's exact counts."""

import contextlib
import re
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field

from kreg.check.sanitize import SIMULATOR_DEFINES, for_opencl_2, open_simulator
from kreg.core.case import Arrays
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.plan import Plan
from kreg.core.process import Child
from kreg.runtime.executable import Executable
from kreg.runtime.perf import EventCounters
from kreg.runtime.session import Session

_COUNTED_SECONDS = 0.1
_LIMIT = 120.0  # seconds for a child
_MOST_SIMULATED = 2**27  # operations, or bytes of buffers: more would not be simulated in that time
_LINE = re.compile(r"^ *(\d+) - (\S+) ?(.*)$", re.MULTILINE)
_ACCESS = re.compile(r"(\w+) \((\d+) bytes\)")
# A mangled vload or vstore ends with the pointer's address space and element type.
_VECTOR_ACCESS = re.compile(r"_Z\d+v(load|store)a?(?:_half)?(\d*)\w*PU3AS(\d)K?(Dh|[a-z])\(")
_MULTIPLY_ADD = re.compile(r"llvm\.fmuladd\.(?:v(\d+))?|_Z3(?:fma|mad)(?:Dv(\d+))?")
_SPACES = {"1": "global", "2": "constant", "3": "local"}
_BYTES = {"c": 1, "h": 1, "s": 2, "t": 2, "Dh": 2, "l": 8, "m": 8, "d": 8}  # by mangled type; the rest have 4
_VERBS = {"load": "loaded", "store": "stored"}
_INSTRUCTIONS = dict.fromkeys(("fadd", "fsub", "fmul", "fdiv", "fneg"), "other float instructions")
_INSTRUCTIONS |= dict.fromkeys(("add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor"), "integer instructions")
_INSTRUCTIONS |= dict.fromkeys(("sdiv", "udiv", "srem", "urem"), "integer divisions")
_CALLS = {"read_image": "pixels read", "write_image": "pixels written", "7barrier": "barriers"}


@dataclass
class Counts:
    values: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what is missing, and why


def count(plan: Plan, device: Device, inputs: Arrays, flops: float = 0) -> Counts:
    """Packing is left out, as it is from the time."""
    if plan.host:
        return Counts(notes=["no counters: the kernel runs in Python"])
    counts = Counts()
    for kind, source in (("hardware counters", _from_processor), ("exact counts", _from_simulator)):
        try:
            counts.values |= source(plan, device, inputs, flops)
        except (KregError, RuntimeError) as error:
            counts.notes.append(f"no {kind}: {str(error).strip().splitlines()[0]}")
    return counts


def _from_processor(plan: Plan, device: Device, inputs: Arrays, flops: float) -> dict[str, float]:
    if device.hardware.kind != "cpu" or device.hardware.address:
        raise KregError("they are read only for a CPU device on this machine")
    with contextlib.closing(Child()) as child:
        return child.call(events_of_a_call, plan, device, inputs, limit=_LIMIT)


def events_of_a_call(plan: Plan, device: Device, inputs: Arrays, *events: dict) -> dict[str, float]:
    """In a process that has not opened the driver yet."""
    counters = EventCounters(*events)
    if not counters.read():
        raise KregError(counters.refusal)
    executable = _bound(Session.open(device), plan, inputs)
    executable.run_within(_LIMIT, pack=False)
    before, calls, end = counters.read(), 0, time.monotonic() + _COUNTED_SECONDS
    while not calls or time.monotonic() < end:
        executable.enqueue()
        executable.session.finish()
        calls += 1
    return {name: (value - before.get(name, 0)) / calls for name, value in counters.read().items()}


def _bound(session: Session, plan: Plan, inputs: Arrays) -> Executable:
    executable = Executable(session, plan)
    for spec in plan.buffers:
        if spec.name in inputs:
            session.upload(executable.buffers[spec.name], spec.pack(inputs[spec.name]))
    executable.pack()
    session.finish()
    return executable


def _from_simulator(plan: Plan, device: Device, inputs: Arrays, flops: float) -> dict[str, float]:
    if not (program := shutil.which("oclgrind")):
        raise KregError("they need Oclgrind; install it, as with `apt-get install oclgrind`")
    if max(flops, sum(spec.nbytes for spec in plan.buffers)) > _MOST_SIMULATED:
        raise KregError("the problem is too large for Oclgrind to simulate; choose a smaller one with --set")
    limits = ["--local-mem-size", str(device.local_memory), "--max-wgsize", str(device.max_work_group)]
    wrapper = [program, "--inst-counts", "--build-options", SIMULATOR_DEFINES, *limits]
    with contextlib.closing(Child({"LC_ALL": "C"}, wrapper)) as child:
        child.call(_simulate, for_opencl_2(plan), inputs, limit=_LIMIT)
        log = child.output()
    if "OCLGRIND FATAL ERROR" in log:
        raise KregError("Oclgrind cannot run this kernel")
    return summed(log.partition(_CALL_BEGINS)[2])


_CALL_BEGINS = "the call begins"


def _simulate(plan: Plan, inputs: Arrays) -> None:
    executable = _bound(open_simulator(), plan, inputs)
    print(_CALL_BEGINS, flush=True)
    executable.enqueue()
    executable.session.finish()


def summed(log: str) -> dict[str, float]:
    """Oclgrind's counts of each instruction, by kind. It gives the lanes of a call, and not of an operator."""
    totals: Counter[str] = Counter()
    for number, instruction, rest in _LINE.findall(log):
        times = int(number)
        if access := _ACCESS.fullmatch(rest):
            totals[f"{access[1]} bytes {_VERBS[instruction]}"] += int(access[2])
        elif access := _VECTOR_ACCESS.match(rest):
            verb, lanes, space, element = access.groups()
            totals[f"{_SPACES.get(space, 'private')} bytes {_VERBS[verb]}"] += (
                times * int(lanes or 1) * _BYTES.get(element, 4)
            )
        elif product := _MULTIPLY_ADD.match(rest):
            totals["multiply-adds"] += times * int(product[1] or product[2] or 1)
        elif kind := _INSTRUCTIONS.get(instruction) or next(
            (kind for name, kind in _CALLS.items() if name in rest), ""
        ):
            totals[kind] += times
    return {name: float(total) for name, total in sorted(totals.items())}
