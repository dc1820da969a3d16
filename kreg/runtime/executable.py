"""A plan bound to buffers. Every way of running a kernel goes through here."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from kreg.core.errors import BuildError, KregError, suggestion
from kreg.core.plan import Launch, Plan, Scalar
from kreg.core.process import deadline
from kreg.runtime.drivers import cl
from kreg.runtime.launches import prepare_launch
from kreg.runtime.session import Session


class DoesNotFit(KregError):
    """A configuration asks for more than the device has. It is not wrong, only unusable here."""


class Executable:
    """Buffers that are not given are allocated. Call `pack` once the constants are in place, then `enqueue`."""

    def __init__(self, session: Session, plan: Plan, buffers: Mapping[str, Any] | None = None) -> None:
        self.session, self.plan = session, plan
        self._programs = session.build(plan)
        given = buffers or {}
        self.buffers = {b.name: given[b.name] if b.name in given else session.allocate(b.nbytes) for b in plan.buffers}
        self._uses: dict[str, list[tuple[Any, int]]] = {name: [] for name in self.buffers}
        launches = [(launch.once, (self._kernel(launch), launch.items, launch.local)) for launch in plan.launches]
        self._packing = [call for once, call in launches if once]
        self.calls = [call for once, call in launches if not once]
        self._launches = [prepare_launch(session.queue, *call) for call in self.calls]
        self.host = None
        if plan.host:
            from kreg.runtime.host import HostFunction

            self.host = HostFunction(session, plan, self.buffers)

    def _kernel(self, launch: Launch) -> Any:
        program, device = self._programs[launch.program].handle, self.session.queue.device
        try:
            kernel = cl.Kernel(program, launch.entry)
        except cl.Error:
            hint = suggestion(launch.entry, program.get_info(cl.program_info.KERNEL_NAMES).split(";"))
            raise BuildError(f'the source has no kernel named "{launch.entry}"{hint}') from None
        if kernel.num_args != len(launch.args):
            raise BuildError(f"{launch.entry} takes {kernel.num_args} arguments; its launch gives {len(launch.args)}")
        for index, arg in enumerate(launch.args):
            try:
                kernel.set_arg(index, _by_value(arg) if isinstance(arg, Scalar) else self.buffers[arg])
            except cl.Error as error:
                raise BuildError(f"{launch.entry} cannot take {arg} as argument {index + 1}: {error}") from None
            if isinstance(arg, str):
                self._uses[arg].append((kernel, index))
        local_memory = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
        # A rewritten binary sets its own shared-memory size, past what the driver reports as the limit.
        if local_memory > self.session.device.local_memory and not self.plan.programs[launch.program].rewrites:
            limit = self.session.device.local_memory
            raise DoesNotFit(f"{launch.entry} needs {local_memory} bytes of local memory; the device has {limit}")
        if launch.local and math.prod(launch.local) > self.session.device.max_work_group:
            limit = self.session.device.max_work_group
            raise DoesNotFit(f"{launch.entry} has a work-group of {launch.local}; the device allows {limit} items")
        return kernel

    def bind(self, name: str, buffer: Any) -> None:
        self.buffers[name] = buffer
        for kernel, index in self._uses[name]:
            kernel.set_arg(index, buffer)

    def pack(self) -> None:
        for call in self._packing:
            cl.enqueue_nd_range_kernel(self.session.queue, *call)

    def enqueue(self) -> None:
        """Queues one call without waiting."""
        if self.host:
            self.host.run()
        for launch in self._launches:
            launch()

    def run_within(self, seconds: float, pack: bool = True) -> None:
        """Runs and waits. In a worker, each launch gets `seconds`, not counting any compilation it triggers."""
        if self.host:
            self.host.run_within(seconds)
        for kernel, items, local in (self._packing if pack else []) + self.calls:
            try:
                event = cl.enqueue_nd_range_kernel(self.session.queue, kernel, items, local)
            except cl.Error as error:
                if error.code in (cl.status_code.OUT_OF_RESOURCES, cl.status_code.INVALID_WORK_GROUP_SIZE):
                    cause = f"the device refuses to launch {kernel.function_name} in groups of {local}: {error}"
                    raise DoesNotFit(cause) from None
                raise
            if self.session.compiles_lazily:
                self.session.queue.flush()
                while event.command_execution_status > cl.command_execution_status.RUNNING:
                    time.sleep(0.0005)
            with deadline(seconds, f"the kernel {kernel.function_name}"):
                event.wait()

    def save_binaries(self) -> None:
        """Call once the plan has run."""
        for built in self._programs:
            self.session.save(built)


def _by_value(scalar: Scalar) -> Any:
    return cl.LocalMemory(int(scalar.value)) if scalar.dtype == "local" else np.dtype(scalar.dtype).type(scalar.value)
