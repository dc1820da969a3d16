"""Runs a command once for each device: the local one, or each model that a cluster has, side by side."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import click

from kreg.check.runner import Runner
from kreg.cli.cluster import Cluster
from kreg.cli.options import CommonOptions
from kreg.cli.output import print_json, progress
from kreg.core.errors import KregError


@dataclass
class DeviceOutcome:
    """What a command found on one device."""

    device: str
    exit: int
    rows: list[dict[str, Any]]
    show: Callable[[], None]  # prints it for people
    summary: str
    run: int = 0
    extra: dict[str, Any] = field(default_factory=dict)  # further JSON keys: lists and counts

    def json_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """A result has no id unless its run was recorded to the end."""
        return row | {"device": self.device} | ({"id": None} if "id" in row and not self.run else {})


Update = Callable[[float, str], None]  # takes the share that is done, and a status line
Work = Callable[[Update], DeviceOutcome]


def run_per_device(
    common: CommonOptions,
    cluster: Cluster | None,
    prepare: Callable[[CommonOptions, Runner], Work],
    open_ended: bool = False,
) -> list[DeviceOutcome]:
    """Every device's work is prepared before any of it starts, so that bad input stops the whole command."""
    with contextlib.ExitStack() as stack:
        if cluster:
            _ = common.supply
            runners = stack.enter_context(cluster.runners(common.device_text, common.timeout))
            works = [prepare(common.on(runner.device), runner) for runner in runners]
        else:
            works = [prepare(common, stack.enter_context(common.runner()))]
        display, shares = stack.enter_context(progress(None if open_ended else len(works))), [0.0] * len(works)

        def update(index: int, share: float, status: str) -> None:
            shares[index] = share
            display(sum(shares), status)

        pool = ThreadPoolExecutor(len(works))
        stack.callback(pool.shutdown, wait=False)
        others = [pool.submit(work, partial(update, index)) for index, work in enumerate(works) if index]
        return [works[0](partial(update, 0)), *(future.result() for future in others)]


def conclude(passes: Sequence[DeviceOutcome], as_json: bool, nothing: str) -> int:
    """Prints the passes, and gives the exit status. `nothing` is the error when no pass did anything."""
    if as_json:
        document: dict[str, Any] = {
            "device": "; ".join(found.device for found in passes),
            "runs": [found.run for found in passes if found.run],
            "results": [found.json_row(row) for found in passes for row in found.rows],
        }
        for found in passes:
            document |= {key: document.get(key, type(value)()) + value for key, value in found.extra.items()}
        print_json(document)
    for found in () if as_json else passes:
        found.show()
        recorded = f"; recorded as run {found.run}" if found.run else ""
        click.echo(f"\n{found.summary}{recorded}" + "\n" * (found is not passes[-1]))
    if all(found.exit == 2 for found in passes):
        raise KregError(nothing)
    return int(any(found.exit == 1 for found in passes))
