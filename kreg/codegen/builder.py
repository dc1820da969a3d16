"""Collects the buffers, launches and programs of a plan."""

import math
from collections.abc import Sequence
from dataclasses import replace

from kreg.core.device import Device
from kreg.core.errors import BuildError
from kreg.core.expr import round_up
from kreg.core.plan import Buffer, Launch, Plan, Program, Role, Scalar
from kreg.core.problem import Problem
from kreg.registry import Registry


class PlanBuilder:
    def __init__(self, registry: Registry, problem: Problem, device: Device, where: str) -> None:
        self.registry, self.problem, self.device, self.where = registry, problem, device, where
        self.scope = registry.scope(problem, device)
        self.fused = False  # whether the kernel has applied the problem's epilogue
        self.buffers: dict[str, Buffer] = {}
        self._programs: list[Program] = []
        self._launches: list[Launch] = []
        self._varying = {name for name, tensor in problem.inputs.items() if not tensor.const}
        for name, tensor in problem.tensors.items():
            self.add_buffer(name, "input" if name in problem.inputs else "output", tensor.dtype, tensor.size)

    def add_buffer(self, name: str, role: Role, dtype: str, size: int) -> None:
        if name in self.buffers:
            raise BuildError(f'{self.where}: two buffers are named "{name}"')
        if not 0 <= size < 2**31:
            raise BuildError(f"{self.where}: the buffer {name} has {size:,} elements, outside 32-bit indexing")
        self.buffers[name] = Buffer(name, role, dtype, int(size))

    def add_launch(
        self, entry: str, args: Sequence[str | Scalar], items: Sequence[int], local: Sequence[int] | None, once: bool
    ) -> None:
        """The launch belongs to the next program that is added."""
        if not 1 <= len(items) <= 3 or (local is not None and len(local) != len(items)):
            raise BuildError(f"{self.where}: {entry} needs 1 to 3 `items`, and as many `local` sizes")
        if any(size != int(size) for size in (*items, *(local or ()))) or min(items) < 0 or min(local or [1]) < 1:
            raise BuildError(f"{self.where}: {entry} has items {items} and local {local}; use positive whole numbers")
        sizes = tuple(round_up(int(count), int(local[axis]) if local else 1) for axis, count in enumerate(items))
        if once and self._varying.intersection(args):
            # Weights that change between calls are packed on every call, and so is whatever derives from them.
            once = False
            for buffer in [self.buffers[arg] for arg in args if isinstance(arg, str)]:
                if buffer.role == "packed":
                    self.buffers[buffer.name] = replace(buffer, role="scratch")
                    self._varying.add(buffer.name)
        if math.prod(sizes):
            group = None if local is None else tuple(map(int, local))
            self._launches.append(Launch(len(self._programs), entry, tuple(args), sizes, group, once))

    def add_program(self, program: Program) -> None:
        self._programs.append(program)

    def finish(self) -> Plan:
        return Plan(tuple(self._programs), tuple(self.buffers.values()), tuple(self._launches))
