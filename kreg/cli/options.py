"""The options that several commands share, and what they stand for."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import click

from kreg.cases.models import open_model
from kreg.cases.supply import Supply
from kreg.cases.tables import read_table
from kreg.check.runner import DEFAULT_TIMEOUT, LocalRunner, Runner
from kreg.cli.output import json_option
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import pick_device
from kreg.store import blobs
from kreg.store.results import Results
from kreg.tune.selection import Selector

_MAX_BATCHES = 1024
SECONDS = click.FloatRange(0, 1e6, min_open=True)


def _parse_batches(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...]:
    batches: list[int] = []
    for part in text.split(",") if text is not None else ():
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 0 < first <= last < first + _MAX_BATCHES:
            raise click.BadParameter(f'"{part}": give up to {_MAX_BATCHES} positive sizes, as in 1,8 or 1-16')
        batches += range(first, last + 1)
    return tuple(dict.fromkeys(batches))


_OPTIONS = (
    click.option("--registry", "registries", multiple=True, metavar="FILE", help="Layer this over the built-in one."),
    click.option("--model", metavar="MODEL|PACK", help="Take cases from this model, not the default one."),
    click.option("--input", "inputs", multiple=True, metavar="NAME=FILE|SHAPE|VALUE", help="Feed a model input."),
    click.option("--shapes", metavar="CSV", help="Take cases from a shape table."),
    click.option("--batch", "batches", metavar="1,8|1-16", callback=_parse_batches, help="Batch sizes."),
    click.option("--device", "device_text", metavar="TEXT", help="Part of a platform or device name."),
    click.option("--precision", type=click.Choice(list(PRECISIONS), case_sensitive=False), default="fp32"),
    click.option("--timeout", type=SECONDS, default=DEFAULT_TIMEOUT, metavar="SECONDS", help="For a kernel's run."),
    json_option,
)


@dataclass
class Common:
    registries: tuple[str, ...]
    model: str | None
    inputs: tuple[str, ...]
    shapes: str | None
    batches: tuple[int, ...]
    device_text: str | None
    precision: str
    timeout: float
    as_json: bool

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
    def supply(self) -> Supply:
        table = read_table(self.shapes) if self.shapes else None
        pack = open_model(Path(self.model) if self.model else None, self.inputs) if self.model or not table else None
        return Supply(self.registry, pack, table, self.batches, self.precision)

    @contextlib.contextmanager
    def runner(self) -> Iterator[Runner]:
        limit = blobs.limit_bytes()
        with contextlib.closing(LocalRunner(self.device, self.timeout)) as runner:
            yield runner
        blobs.trim(limit)

    def ops(self, patterns: Sequence[str], everything: bool, kernel: str) -> list[str]:
        if bool(patterns) == everything:
            raise click.UsageError("name one or more ops, or give --all")
        names = self.registry.names if everything else self.registry.select(patterns)
        names = names if self.model else self.supply.described_ops(names)
        if kernel != "*" and not any(self.registry.kernels(name, kernel) for name in names):
            known = sorted({found.name for name in names for found in self.registry.kernels(name)})
            raise KregError(f'no kernel matches "{kernel}"; there are: {", ".join(known)}')
        return names

    def timed_cases(self, patterns: Sequence[str], everything: bool, kernel: str) -> list[Case]:
        """The cases to tune or time. With --all and --model, just what that model runs."""
        names = self.ops(patterns, everything, kernel)
        if everything and self.model:
            names = [name for name in names if name in self.supply.model_ops()]
        cases = [
            case
            for name in names
            if self.registry.kernels(name, kernel)
            for case in self.supply.cases(name, lambda p: bool(self.registry.applicable(p, self.device, kernel)))
        ]
        if not cases:
            raise KregError(f"no kernel of {', '.join(names)} applies to any of these cases on {self.device}")
        return cases

    def as_arguments(self) -> str:
        """The flags that give these same cases again."""
        pairs = [("--registry", file) for file in self.registries] + [("--input", item) for item in self.inputs]
        pairs += [("--model", self.model or ""), ("--shapes", self.shapes or ""), ("--device", self.device_text or "")]
        pairs += [("--batch", ",".join(map(str, self.batches))), ("--precision", self.precision.replace("fp32", ""))]
        return shlex.join(word for pair in pairs if pair[1] for word in pair)


def common_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the shared options, and passes them as one `common` argument."""

    @wraps(command)
    def wrapper(**options: Any) -> Any:
        common = Common(**{field.name: options.pop(field.name) for field in fields(Common)})
        return command(common=common, **options)

    for option in reversed(_OPTIONS):
        wrapper = option(wrapper)
    return wrapper


def op_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `ops`, `everything` and `kernel`."""
    command = click.option("--kernel", default="*", metavar="GLOB", help="Only kernels with such names.")(command)
    command = click.option("--all", "everything", is_flag=True, help="Every op in the registry.")(command)
    return click.argument("ops", nargs=-1, metavar="OP...")(command)
