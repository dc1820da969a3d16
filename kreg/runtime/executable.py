"""A plan bound to buffers. Every way of running a kernel goes through here."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kreg.core.device import Device
from kreg.core.errors import DoesNotFit
from kreg.core.plan import Launch, Plan
from kreg.runtime.fit import launch_misfit, misfit
from kreg.runtime.session import Call, Session


class BreaksTarget(DoesNotFit):
    """Under --target: the plan was made for that device, and breaks one of its limits."""


def require_fit(plan: Plan, device: Device) -> None:
    """Raises DoesNotFit for what can be told before a build."""
    if device.stand_in and (broken := misfit(plan, device)):
        raise BreaksTarget(str(broken))
    if device.stand_in and (lacking := misfit(plan, device.stand_in)):
        raise DoesNotFit(f"the stand-in cannot run it: {lacking}")
    if beyond := launch_misfit(plan, device):
        raise beyond
    if plan.host and device.hardware.address:
        raise DoesNotFit("it runs in Python, so it needs a device on this machine")


class Executable:
    """Buffers that are not given are allocated. Call `pack` once the constants are in place, then `enqueue`."""

    def __init__(self, session: Session, plan: Plan, buffers: Mapping[str, Any] | None = None) -> None:
        self.session, self.plan = session, plan
        require_fit(plan, session.device)
        self._programs = session.build(plan)
        given, self._specs = buffers or {}, {spec.name: spec for spec in plan.buffers}
        self.buffers = {b.name: given[b.name] if b.name in given else session.allocate_for(b) for b in plan.buffers}
        self._views: dict[str, Any] = {}  # 1-D images over buffers
        kernels = [
            session.kernel(self._programs[launch.program], launch.entry, list(self._arguments(launch)))
            for launch in plan.launches
        ]
        self._uses: dict[str, list[tuple[Any, int, bool]]] = {name: [] for name in self.buffers}
        self._packing: list[Call] = []
        self.calls: list[Call] = []
        for launch, kernel in zip(plan.launches, kernels, strict=True):
            self._check_demands(launch, kernel)
            (self._packing if launch.once else self.calls).append((kernel, launch.items, launch.local))
            for index, arg in enumerate(launch.args):
                if isinstance(arg, str):
                    self._uses[arg].append((kernel, index, index in launch.as_images))
        self._launches: list[Callable[[], object]] = []
        self.host = None
        if plan.host:
            from kreg.runtime.host import HostFunction

            self.host = HostFunction(session, plan, self.buffers)

    def _arguments(self, launch: Launch) -> Iterator[Any]:
        for index, arg in enumerate(launch.args):
            if isinstance(arg, str):
                yield self._view(arg) if index in launch.as_images else self.buffers[arg]
            else:
                yield arg

    def _view(self, name: str) -> Any:
        if name not in self._views:
            self._views[name] = self.session.image_over(self.buffers[name], self._specs[name])
        return self._views[name]

    def _check_demands(self, launch: Launch, kernel: Any) -> None:
        device, (local_memory, group_limit) = self.session.device, self.session.demands(kernel)
        # A rewritten binary sets its own shared-memory size, past what the driver reports as the limit.
        for held in () if self.plan.programs[launch.program].rewrites else (device, device.hardware):
            if local_memory > held.local_memory:
                needs = f"{launch.entry} needs {local_memory} bytes of local memory; the device has {held.local_memory}"
                raise BreaksTarget(needs) if held.stand_in else DoesNotFit(needs)
        # NVIDIA's driver reports 256 for kernels that it will launch with 1,024, so there only a refusal counts.
        if launch.local and math.prod(launch.local) > group_limit > 0 and not device.hardware.sm:
            allowed = f"the driver allows this kernel {group_limit} items"
            raise DoesNotFit(f"{launch.entry} has a work-group of {launch.local}; {allowed}", group_limit)

    def bind(self, name: str, buffer: Any) -> None:
        self.buffers[name] = buffer
        self._views.pop(name, None)
        for kernel, index, as_image in self._uses[name]:
            kernel.set_arg(index, self._view(name) if as_image else buffer)

    def resize(self, call: int, items: tuple[int, ...]) -> None:
        """Gives one of `calls` another global size."""
        kernel, _, local = self.calls[call]
        self.calls[call], self._launches = (kernel, items, local), []

    def pack(self) -> None:
        for call in self._packing:
            self.session.launcher(*call)()

    def enqueue(self) -> None:
        """Queues one call without waiting."""
        if self.host:
            self.host.run()
        self._launches = self._launches or [self.session.launcher(*call) for call in self.calls]
        for launch in self._launches:
            launch()

    def run_within(self, seconds: float, pack: bool = True) -> None:
        """Runs and waits. In a worker, each launch gets `seconds`, not counting any compilation it triggers."""
        if self.host:
            self.host.run_within(seconds)
        self.session.run((self._packing if pack else []) + self.calls, seconds)

    def save_binaries(self) -> None:
        """Call once the plan has run."""
        for built in self._programs:
            self.session.save(built)
