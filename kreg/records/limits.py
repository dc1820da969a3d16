"""A device's measured limits: the two roofs of a roofline."""

import math
import time
from dataclasses import asdict, dataclass

from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.plan import Buffer, Launch, Plan, Program, Scalar
from kreg.core.process import Child
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.store.database import Database, insertion

_SECONDS = 0.15  # for each probe
_COPY_BYTES = 1 << 29  # far more than any cache
_ROUNDS = 4096


@dataclass(frozen=True)
class Roofs:
    gflops: float  # fp32, counting a multiply-add as two
    gbps: float  # of a copy, counting bytes read and bytes written
    measured: float | None = None  # when, in seconds since 1970; the first release did not keep it


def stored_limits(device: Device) -> Roofs | None:
    query = "SELECT gflops, gbps, measured FROM limits WHERE device = ? AND driver = ?"
    rows = Database().read(query, device.key, device.driver)
    return Roofs(*rows[0]) if rows and all(isinstance(value, float) for value in rows[0][:2]) else None


def device_limits(device: Device, refresh: bool = False) -> Roofs:
    """Measured once for each device and driver, in a child process. The device should be idle."""
    if not refresh and (limits := stored_limits(device)):
        return limits
    child = Child()
    try:
        measured: Roofs = child.call(_measure, device, limit=180)
    except RuntimeError as error:
        raise KregError(f"the limits of {device} could not be measured: {str(error).splitlines()[-1]}") from None
    finally:
        child.close()
    Database().write(insertion("limits", device=device.key, driver=device.driver, **asdict(measured)))
    return measured


def _measure(device: Device) -> Roofs:
    session = Session.open(device)
    # Processors differ in how many independent chains fill their pipelines, and in how many fit their registers.
    rates = [flops / _best_us(session, plan) for plan, flops in (_multiply_adds(device, n) for n in (12, 24))]
    plan, moved = _copy(device)
    return Roofs(max(rates) / 1e3, moved / _best_us(session, plan) / 1e3, time.time())


def _best_us(session: Session, plan: Plan) -> float:
    executable = Executable(session, plan)
    for buffer in plan.buffers:
        session.fill(executable.buffers[buffer.name], 0x3F800000, 0, buffer.nbytes)
    watch, end = session.stopwatch(executable.enqueue), time.monotonic() + _SECONDS
    samples: list[float] = []
    while len(samples) < 4 or time.monotonic() < end:
        samples.append(watch.sample())
    return min(samples)


def _multiply_adds(device: Device, chains: int) -> tuple[Plan, int]:
    on_cpu = device.kind == "cpu"
    width = max(4, min(device.vector_width, 16)) if on_cpu else 1
    group = 1 if on_cpu else min(256, device.max_work_group)
    items = device.compute_units * group * (256 if on_cpu else 32)
    vector, names = f"float{width if on_cpu else ''}", [f"sum{index}" for index in range(chains)]
    source = f"""
__kernel void multiply_add(__global {vector} *y, float scale, float shift) {{
    const size_t id = get_global_id(0);
    {" ".join(f"{vector} {name} = y[id] + {index}.0f;" for index, name in enumerate(names))}
    for (int i = 0; i < {_ROUNDS // 8}; i++) {{
        {" ".join(f"{name} = fma({name}, ({vector})(scale), ({vector})(shift));" for name in names * 8)}
    }}
    y[id] = ({" + ".join(names)}) / {chains}.0f;
}}"""
    launch = Launch(0, "multiply_add", ("y", Scalar("float32", 0.5), Scalar("float32", 1.0)), (items,), (group,))
    plan = Plan((Program(source),), (Buffer("y", "output", "float32", items * width),), (launch,))
    return plan, 2 * items * width * chains * _ROUNDS


def _copy(device: Device) -> tuple[Plan, int]:
    nbytes = 2 ** int(math.log2(min(_COPY_BYTES, device.max_buffer, device.global_memory // 8)))
    width = 16 if device.kind == "cpu" else 4
    source = f"""
__kernel void copy(__global const float{width} *x, __global float{width} *y) {{
    y[get_global_id(0)] = x[get_global_id(0)];
}}"""
    buffers = (Buffer("x", "input", "float32", nbytes // 4), Buffer("y", "output", "float32", nbytes // 4))
    launch = Launch(0, "copy", ("x", "y"), (nbytes // 4 // width,), None)
    return Plan((Program(source),), buffers, (launch,)), 2 * nbytes
