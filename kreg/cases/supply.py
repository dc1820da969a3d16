"""Chooses the real cases for a command: a table's rows, or a model's nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from kreg.cases.batches import rebatched
from kreg.cases.captured import Uncovered, captured_cases
from kreg.cases.derived import derived_case, donors
from kreg.cases.tables import Table, mismatch, table_cases
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.problem import Problem
from kreg.registry import Registry
from kreg.store.pack import Pack


class CaseSupply:
    def __init__(
        self,
        registry: Registry,
        pack: Pack | Sequence[Pack] | None = None,
        table: Table | None = None,
        batches: Sequence[int] = (),
        precision: str = "fp32",
    ) -> None:
        """Several packs are one model at several batch sizes."""
        self.packs = [pack] if isinstance(pack, Pack) else list(pack or ())
        self.registry, self.pack, self.table = registry, next(iter(self.packs), None), table
        self.batches, self.precision = batches, precision

    @cached_property
    def _captured(self) -> tuple[list[Case], list[Uncovered]]:
        found = [captured_cases(self.registry, pack, self.precision) for pack in self.packs]
        cases = [case for cases, _ in found for case in cases]
        if len(self.packs) == 1 and self.batches:  # a pack that was given, not captured for this command
            old = self.packs[0].batch
            cases = [rebatched(self.registry, case, old, new) for new in self.batches for case in cases]
        distinct = {case.problem: case for case in cases}
        return list(distinct.values()), list(dict.fromkeys(entry for _, uncovered in found for entry in uncovered))

    @property
    def notes(self) -> list[str]:
        """What capture had to assume."""
        return list(dict.fromkeys(note for pack in self.packs for note in pack.graph.notes))

    @cached_property
    def _donors(self) -> list[str]:
        return donors(self.pack) if self.pack else []

    def model_ops(self) -> set[str]:
        return {case.problem.op for case in self._captured[0]}

    def uncovered(self, device: Device) -> list[Uncovered]:
        """The model's nodes that have no entry, or no kernel on this device."""
        found = list(self._captured[1])
        for case in self._captured[0]:
            if not self.registry.applicable(case.problem, device):
                kernels = self.registry.kernels(case.problem.op)
                cause = self.registry.refusal(kernels[0], case.problem, device) if kernels else "there is none"
                found.append(Uncovered(case.problem.op, case.count, f"no kernel applies: {cause}"))
        return found

    def cases(self, name: str, usable: Callable[[Problem], bool]) -> list[Case]:
        """The op's usable cases: table rows and captured nodes, or one derived case if there are none."""
        found = [case for case in self._captured[0] if case.problem.op == name]
        op = self.registry.forms(name)[0]
        if self.table and not mismatch(op, self.table):
            found += table_cases(self.registry, op, self.table, self.batches, self.precision)
        found = [case for case in found if usable(case.problem)]
        if found or not self.pack:
            return found
        derive = partial(derived_case, self.registry, pack=self.pack, sources=self._donors, precision=self.precision)
        derived = (derive(op=form, usable=usable) for form in self.registry.forms(name))
        return [case for case in derived if case][:1]
