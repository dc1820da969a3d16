"""Which ops, kernels, cases and tests a request covers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kreg.capture.models import open_models
from kreg.cases import tables
from kreg.cases.keywords import keyword_matcher
from kreg.cases.sheets import cell_value, column_name
from kreg.cases.supply import CaseSupply
from kreg.check.settings import Checks
from kreg.check.suite import Suite, Test
from kreg.core.case import Case
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Problem
from kreg.records import choosing
from kreg.records.references import References
from kreg.registry import Kernel, Op, Registry, load_registry
from kreg.registry.pins import pin
from kreg.tune.selection import Selector

_MAX_TESTS = 1_000_000
log = logging.getLogger("kreg")


@dataclass
class Scope:
    """A registry, a model or table, and what narrows them. Each is loaded when it is first used."""

    registries: tuple[str, ...] = ()
    model: str | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    model_fn: str | None = None
    gradients: bool = False
    allow_code: bool = False
    shapes: str | None = None
    batches: tuple[int, ...] = ()
    precision: str = "fp32"
    keyword: str = ""
    settings: Mapping[str, Sequence[str]] | None = None
    references_folder: str | None = None
    no_fuse: bool = False

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.registries)

    @cached_property
    def references(self) -> References:
        return References(self.registry, Path(self.references_folder) if self.references_folder else None)

    @cached_property
    def _file_table(self) -> tables.Table | None:
        return tables.read_table(self.shapes) if self.shapes else None

    @cached_property
    def pins(self) -> dict[str, Sequence[str]]:
        """What --set says of tunables. The rest of it is about table columns."""
        declared = self.registry.declared_kernels.values()
        tunables = {name for kernels in declared for kernel in kernels.values() for name in kernel.table.tune}
        tunables -= set(self._file_table.columns if self._file_table else ())
        return {name: values for name, values in (self.settings or {}).items() if name in tunables}

    @cached_property
    def table(self) -> tables.Table | None:
        settings = {name: values for name, values in (self.settings or {}).items() if name not in self.pins}
        columns = {column_name(name): [cell_value(text) for text in texts] for name, texts in settings.items()}
        return (self._file_table or tables.BLANK_TABLE).overridden(columns) if columns else self._file_table

    @cached_property
    def supply(self) -> CaseSupply:
        packs = []
        if self.model or not self.table:
            packs = open_models(
                Path(self.model) if self.model else None,
                self.inputs,
                self.registry,
                batches=self.batches,
                outputs=self.outputs,
                model_fn=self.model_fn,
                gradients=self.gradients,
                allow_code=self.allow_code,
            )
        return CaseSupply(self.registry, packs, self.table, self.batches, self.precision)

    def ops(self, patterns: Sequence[str], everything: bool, kernel: str) -> list[str]:
        if bool(patterns) == everything:
            raise KregError("name one or more ops, or give --all")
        names = self.registry.names if everything else self.registry.select(patterns)
        if kernel != "*" and not self.kernels(names, kernel):
            known = sorted({found.name for found in self.kernels(names)})
            raise KregError(f'no kernel matches "{kernel}"; there are: {", ".join(known)}')
        self._check_settings(names, kernel)
        if not self.table:
            return names
        described = tables.described_ops(self.registry, self.table, names)
        if self.model:
            return names
        for name in sorted(set(names) - set(described)) if len(names) <= len(patterns) else ():
            log.warning("%s: %s; it is left out", self.table.path, tables.mismatch(self._op(name), self.table))
        return described

    def _op(self, name: str) -> Op:
        return self.registry.forms(name)[0]

    def kernels(self, names: Sequence[str], pattern: str = "*") -> list[Kernel]:
        return [kernel for name in names for kernel in self.registry.kernels(name, pattern)]

    def _check_settings(self, names: Sequence[str], kernel: str) -> None:
        for name in self.settings or {}:
            tunables = sorted({tunable for found in self.kernels(names, kernel) for tunable in found.table.tune})
            columns = sorted({column for op in names for column in tables.table_columns(self._op(op))})
            if name not in tunables if name in self.pins else column_name(name) not in columns:
                hint = suggestion(name, tunables + columns) or f"; there are: {', '.join(tunables + columns) or 'none'}"
                raise KregError(f'--set: "{name}" is neither a tunable nor a table column of what is selected{hint}')

    def cases_to_time(self, selector: Selector, patterns: Sequence[str], everything: bool, kernel: str) -> list[Case]:
        """The cases to tune or time. With --all and --model, just what that model runs."""
        names = self.ops(patterns, everything, kernel)
        fused = self._fused_cases(selector)
        if everything and self.model:
            launched = {case.problem.op for case in fused} or self.supply.model_ops()
            names = [name for name in names if name in launched]
        pin(self.kernels(names, kernel), self.pins)

        def usable(problem: Problem) -> bool:
            return bool(self.registry.applicable(problem, selector.device, kernel))

        cases = []
        for name in (name for name in names if self.registry.kernels(name, kernel)):
            found = [case for case in fused if case.problem.op == name and usable(case.problem)]
            cases += self.references.for_timing(name, found or self.supply.cases(name, usable))
        if not cases:
            raise KregError(f"no kernel of {', '.join(names)} applies to any of these cases on {selector.device}")
        matches = keyword_matcher(self.keyword)
        if wanted := [case for case in cases if matches(f"{case.problem.op} {case.name} {case.origin} {case.source}")]:
            return wanted
        raise KregError(f'-k "{self.keyword}" matches none of the {len(cases)} cases; --dry-run without it lists them')

    def _fused_cases(self, selector: Selector) -> list[Case]:
        if not self.model or self.no_fuse or self.table:
            return []
        from kreg.model_check.cases import fused_cases

        return fused_cases(selector, self.supply.packs, self.precision)

    def own_tests(self, suite: Suite, names: Sequence[str], kernel: str) -> list[Test]:
        """The kernels' tests, before saved references, fusion, -k and --set have their say."""
        if suite.checks.drawn:
            pin(self.kernels(names, kernel), self.pins)
        return suite.collect(names, kernel, edges=not self.table)

    def save_references(self, suite: Suite, own: list[Test], overwrite: bool) -> list[Test]:
        """Returns the tests that failed instead of giving a reference."""
        with_saved = own + self.references.for_testing(own, suite.device, self.precision)
        outcomes = self.references.save(suite, choosing.matching(with_saved, self.keyword), overwrite)
        return [test for test in outcomes if test.verdict and test.verdict.failed]

    def tests_to_run(
        self, selector: Selector, checks: Checks, own: list[Test], names: Sequence[str], kernel: str, repeat: int = 1
    ) -> list[Test]:
        from kreg.model_check.cases import fusion_tests
        from kreg.model_check.derivatives import gradient_tests

        tests = own if checks.drawn else self.references.for_testing(own, selector.device, self.precision)
        if not (checks.drawn or self.table or self.no_fuse):
            tests = tests + fusion_tests(selector, self.supply.packs, self.precision, names, kernel)
        if not (checks.drawn or self.table) and kernel == "*":
            tests = tests + gradient_tests(self.registry, names, self.keyword, checks.seed)
        wanted = choosing.matching(tests, self.keyword)
        if tests and not wanted:
            raise KregError(f'-k "{self.keyword}" matches none of {len(tests)} tests; --dry-run without it lists them')
        pinned = choosing.pinned(wanted, self.pins, self.registry, selector.device)
        again = [test for test in pinned if test.case and not test.verdict]
        if len(again) * repeat > _MAX_TESTS:
            raise KregError(f"--repeat {repeat} makes more than {_MAX_TESTS:,} tests; narrow them with -k")
        return pinned + again * (repeat - 1)
