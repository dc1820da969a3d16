"""Hands out pyopencl's own objects, for callers that launch kernels themselves."""

from typing import Any

from kreg.core.device import Device
from kreg.core.errors import BuildError, suggestion
from kreg.core.plan import Plan, Program
from kreg.runtime.drivers import cl, handles
from kreg.runtime.session import Session


def profiling_session(device: Device) -> Session:
    context = cl.Context([handles()[device]])
    return Session(cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE))


def build_kernel(session: Session, source: str, name: str) -> Any:
    [built] = session.build(Plan((Program(source),), (), ()))
    names = built.handle.get_info(cl.program_info.KERNEL_NAMES).split(";")
    if name not in names:
        raise BuildError(f'has no kernel "{name}"{suggestion(name, names)}')
    return cl.Kernel(built.handle, name)
