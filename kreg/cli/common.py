"""What the shared options stand for: a registry, a device, cases and a runner, each made when first used."""

import contextlib
import logging
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from kreg.cases import tables
from kreg.cases.keywords import keyword_matcher
from kreg.cases.models import open_models
from kreg.cases.sheets import cell_value, column_name
from kreg.cases.supply import Supply
from kreg.check.runner import DEFAULT_TIMEOUT, LocalRunner, Runner
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Config, Problem, freeze
from kreg.records.references import References
from kreg.registry import Kernel, Op, Registry, load_registry
from kreg.registry.pins import pin
from kreg.runtime.devices import pick_device
from kreg.store import blobs
from kreg.store.results import Results
from kreg.tune.selection import Selector

log = logging.getLogger("kreg")


@dataclass
class Common:
    registries: tuple[str, ...] = ()
    model: str | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    model_fn: str | None = None
    gradients: bool = False
    allow_code: bool = False
    shapes: str | None = None
    batches: tuple[int, ...] = ()
    device_text: str | None = None
    precision: str = "fp32"
    timeout: float = DEFAULT_TIMEOUT
    as_json: bool = False
    # From `case_options`.
    keyword: str = ""
    settings: Mapping[str, Sequence[str]] | None = None
    references_folder: str | None = None
    no_fuse: bool = False
    dry_run: bool = False

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Common":
        return Common(**{field.name: freeze(options[field.name]) for field in fields(Common) if field.name in options})

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.registries)

    @cached_property
    def device(self) -> Device:
        return pick_device(self.device_text)

    @cached_property
    def results(self) -> Results:
        return Results()

    @cached_property
    def selector(self) -> Selector:
        return Selector(self.registry, self.device, self.results)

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
    def supply(self) -> Supply:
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
        return Supply(self.registry, packs, self.table, self.batches, self.precision)

    @contextlib.contextmanager
    def runner(self) -> Iterator[Runner]:
        limit = blobs.limit_bytes()
        with contextlib.closing(LocalRunner(self.device, self.timeout)) as runner:
            yield runner
        blobs.trim(limit)

    def on(self, device: Device) -> "Common":
        """The same options for a given device. What has been loaded so far is shared."""
        other = Common()
        vars(other).update(vars(self), device=device, selector=Selector(self.registry, device, self.results))
        return other

    def ops(self, patterns: Sequence[str], everything: bool, kernel: str) -> list[str]:
        if bool(patterns) == everything:
            raise click.UsageError("name one or more ops, or give --all")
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

    def timed_cases(self, patterns: Sequence[str], everything: bool, kernel: str) -> list[Case]:
        """The cases to tune or time. With --all and --model, just what that model runs."""
        names = self.ops(patterns, everything, kernel)
        fused = self._fused_cases()
        if everything and self.model:
            launched = {case.problem.op for case in fused} or self.supply.model_ops()
            names = [name for name in names if name in launched]
        pin(self.kernels(names, kernel), self.pins)

        def usable(problem: Problem) -> bool:
            return bool(self.registry.applicable(problem, self.device, kernel))

        cases = []
        for name in (name for name in names if self.registry.kernels(name, kernel)):
            found = [case for case in fused if case.problem.op == name and usable(case.problem)]
            cases += self.references.for_timing(name, found or self.supply.cases(name, usable))
        if not cases:
            raise KregError(f"no kernel of {', '.join(names)} applies to any of these cases on {self.device}")
        matches = keyword_matcher(self.keyword)
        if wanted := [case for case in cases if matches(f"{case.problem.op} {case.name} {case.origin} {case.source}")]:
            return wanted
        raise KregError(f'-k "{self.keyword}" matches none of the {len(cases)} cases; --dry-run without it lists them')

    def _fused_cases(self) -> list[Case]:
        if not self.model or self.no_fuse or self.table:
            return []
        from kreg.graph.cases import fused_cases

        return fused_cases(self.selector, self.supply.packs, self.precision)

    def as_arguments(self, config: Config | None = None) -> str:
        """The flags that give these same cases again, and `config` for them."""
        settings = {name: ",".join(values) for name, values in (self.settings or {}).items()} | dict(config or {})
        values = {
            "--registry": self.registries,
            "--model": [self.model],
            "--input": self.inputs,
            "--output": self.outputs,
            "--model-fn": [self.model_fn],
            "--shapes": [self.shapes],
            "--batch": [",".join(map(str, self.batches))],
            "--precision": [self.precision.replace("fp32", "")],
            "--device": [self.device_text or os.environ.get("KREG_DEVICE")],
            "--timeout": [self.timeout != DEFAULT_TIMEOUT and f"{self.timeout:g}"],
            "--references": [self.references_folder],
            "--set": [f"{name}={value}" for name, value in settings.items()],
        }
        words = [word for flag, items in values.items() for item in items if item for word in (flag, str(item))]
        switches = {"--gradients": self.gradients, "--allow-code": self.allow_code, "--no-fuse": self.no_fuse}
        return shlex.join(words + [flag for flag, given in switches.items() if given])
