"""Runs a command once for each device: the local one, or each model that a cluster has."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

from kreg.check.runner import Runner
from kreg.cli.cluster import Cluster
from kreg.cli.options import Common
from kreg.cli.output import print_json
from kreg.core.errors import KregError


@dataclass
class Pass:
    """What a command found on one device."""

    device: str
    exit: int
    rows: list[dict[str, Any]]
    run: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # further JSON keys: lists and counts


@contextlib.contextmanager
def device_runners(common: Common, cluster: Cluster | None) -> Iterator[list[tuple[Common, Runner]]]:
    if cluster is None:
        with common.runner() as runner:
            yield [(common, runner)]
        return
    _ = common.supply
    with cluster.runners(common.device_text, common.timeout) as runners:
        yield [(common.on(runner.device), runner) for runner in runners]


def conclude(passes: Sequence[Pass], as_json: bool, nothing: str) -> int:
    """Prints the JSON, and gives the exit status. `nothing` is the error when no pass did anything."""
    if as_json:
        document: dict[str, Any] = {
            "device": "; ".join(found.device for found in passes),
            "runs": [found.run for found in passes if found.run],
            "results": [row | {"device": found.device} for found in passes for row in found.rows],
        }
        for found in passes:
            document |= {key: document.get(key, type(value)()) + value for key, value in found.extra.items()}
        print_json(document)
    if all(found.exit == 2 for found in passes):
        raise KregError(nothing)
    return int(any(found.exit == 1 for found in passes))


def print_footer(text: str, run: int) -> None:
    click.echo(f"\n{text}" + (f"; recorded as run {run}" if run else ""))
