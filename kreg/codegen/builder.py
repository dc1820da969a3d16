"""Collects the buffers, launches and programs of a plan."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from kreg.core.device import Device
from kreg.core.errors import BuildError, DoesNotFit
from kreg.core.expr import round_up
from kreg.core.layout import Layout
from kreg.core.plan import Buffer, HostCall, Launch, Plan, Program, Role, Scalar
from kreg.core.problem import Problem, Tensor
from kreg.core.size import FixedSizeNeeded, is_open, whole
from kreg.registry import Registry
from kreg.registry.storage import misfit

MAX_ITEMS = 2**36  # work-items in one launch


class PlanBuilder:
    def __init__(
        self,
        registry: Registry,
        problem: Problem,
        device: Device,
        where: str,
        layouts: Mapping[str, Layout] | None = None,
    ) -> None:
        self.registry, self.problem, self.device, self.where = registry, problem, device, where
        self.scope = registry.scope(problem, device)
        self.fused = False  # whether the kernel has applied the problem's epilogue
        self.host: HostCall | None = None
        self.buffers: dict[str, Buffer] = {}
        self.layouts: dict[str, Layout] = {}  # of the buffers that are not dense
        self.unpadded: list[str] = []  # the outputs whose padding no launch has written yet
        self._programs: list[Program] = []
        self._launches: list[Launch] = []
        self._updated = registry.op_of(problem).table.updates  # it has no buffer: the output starts with its values
        for name, tensor in problem.tensors.items():
            if name != self._updated:
                role: Role = "input" if name in problem.inputs else "output"
                self.add_buffer(name, role, tensor, (layouts or {}).get(name))

    def add_buffer(self, name: str, role: Role, tensor: Tensor, layout: Layout | None = None) -> None:
        if name in self.buffers:
            raise BuildError(f'{self.where}: two buffers are named "{name}"')
        if not 0 <= tensor.size < 2**31:
            raise BuildError(f"{self.where}: the buffer {name} has {tensor.size:,} elements, outside 32-bit indexing")
        if layout and is_open(tensor):
            raise FixedSizeNeeded(f"{self.where}: {name} has a layout, so its sizes must be fixed")
        if layout:
            self.check_fit(name, tensor, layout)
            self.layouts[name] = layout
        self.buffers[name] = Buffer.holding(name, role, tensor.dtype, tuple(map(whole, tensor.shape)), layout)
        if view := self.problem.views.get(name):
            self.buffers[name] = Buffer(name, role, view.dtype, view.size, view=view, own_dtype=tensor.dtype)

    def check_fit(self, name: str, tensor: Tensor, layout: Layout) -> None:
        if cause := misfit(name, tensor, layout, self.device):
            raise (BuildError if tensor.rank != len(layout.axes) else DoesNotFit)(f"{self.where}: {cause}")

    def check_given(self, args: Iterable[str | Scalar]) -> None:
        if self._updated and self._updated in args:
            output = next(iter(self.problem.outputs))
            raise BuildError(f"{self.where}: the op updates {self._updated} in place, so its values are in {output}")

    def add_launch(
        self,
        entry: str,
        args: Sequence[str | Scalar],
        items: Sequence[int],
        local: Sequence[int] | None,
        once: bool,
        as_images: Sequence[int] = (),
    ) -> None:
        """The launch belongs to the next program that is added."""
        self.check_given(args)
        if not 1 <= len(items) <= 3 or (local is not None and len(local) != len(items)):
            raise BuildError(f"{self.where}: {entry} needs 1 to 3 `items`, and as many `local` sizes")
        group = None if local is None else tuple(map(int, local))
        if any(size != whole(size) or size < 0 for size in (*items, *(local or ()))) or min(group or [1]) < 1:
            raise BuildError(f"{self.where}: {entry} has items {items} and local {local}; use positive whole numbers")
        sizes = tuple(round_up(whole(count), group[axis] if group else 1) for axis, count in enumerate(items))
        if math.prod(sizes) > MAX_ITEMS:
            raise BuildError(f"{self.where}: {entry} has {sizes} work-items; the limit is {MAX_ITEMS:,} in all")
        if math.prod(sizes):
            launch = Launch(len(self._programs), entry, tuple(args), sizes, group, once, as_images=tuple(as_images))
            self._launches.append(launch)

    def add_program(self, program: Program) -> None:
        self._programs.append(program)

    def divert_output(self, scratch: str, problem: Problem) -> None:
        """The launches so far write to `scratch` instead. The next program is for `problem`.

        It declares `scratch` itself, unless the output has a layout, which `scratch` then shares.
        """
        name, tensor = next(iter(problem.outputs.items()))
        if self.host:
            raise BuildError(f"{self.where}: a host kernel cannot store its float32 result as {tensor.dtype}; use fp32")
        self._launches = [
            replace(launch, args=tuple(scratch if arg == name else arg for arg in launch.args))
            for launch in self._launches
        ]
        if name in self.layouts:
            self.add_buffer(scratch, "scratch", self.problem.outputs[name], self.layouts[name])
        self.problem, self.buffers[name] = problem, replace(self.buffers[name], dtype=tensor.dtype)

    def finish(self) -> Plan:
        self.check_given(self.host.shapes if self.host else ())
        self._repack_what_varies()
        for launch in (launch for launch in self._launches if launch.once and self.problem.open_sizes):
            if is_open([launch, *(self.buffers[arg] for arg in launch.args if isinstance(arg, str))]):
                raise FixedSizeNeeded(f"{self.where}: {launch.entry} runs once, so it cannot depend on an open size")
        return Plan(tuple(self._programs), tuple(self.buffers.values()), tuple(self._launches), self.host)

    def reads_what_varies(self, args: Container[str]) -> bool:
        """Whether a launch on these buffers will run on every call, even if it is marked `once`."""
        return any(name in args and not tensor.const for name, tensor in self.problem.inputs.items())

    def _repack_what_varies(self) -> None:
        """Weights that change between calls are packed on every call, with every step that shares their buffers."""
        varying = {name for name, tensor in self.problem.inputs.items() if not tensor.const}
        while stale := [at for at, call in enumerate(self._launches) if call.once and varying.intersection(call.args)]:
            for at in stale:
                self._launches[at] = replace(self._launches[at], once=False)
                for name in self._launches[at].args:
                    if isinstance(name, str) and self.buffers[name].role in ("packed", "scratch"):
                        self.buffers[name] = replace(self.buffers[name], role="scratch")
                        varying.add(name)
