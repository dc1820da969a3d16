from typing import Any

import click

from kreg.cli.output import json_option, print_json, print_table, show_us
from kreg.cli.verdicts import tally
from kreg.core.errors import KregError
from kreg.records.compare import DEFAULT_THRESHOLD, Change, compare
from kreg.store.records import Record, Records, Run

_SHOWN = 100


@click.command()
@click.argument("a")
@click.argument("b", default="last")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1e4),
    default=DEFAULT_THRESHOLD * 100,
    metavar="PERCENT",
    show_default=True,
    help="A smaller change in time never counts.",
)
@json_option
def command(a: str, b: str, threshold: float, as_json: bool) -> int:
    """Show what changed from run A to run B (by default the last). Exits 1 on a regression."""
    store = Records()
    before, after = store.run(a), store.run(b)
    found = compare(store.records(before), store.records(after), before.device == after.device, threshold / 100)
    if not found.shared and not found.changes:
        raise KregError(f"run {before.id} ({before.command}) and run {after.id} ({after.command}) share no result")
    regressions = sum(change.regression for change in found.changes)
    if as_json:
        counts = {"shared": found.shared, "only_a": found.only_before, "only_b": found.only_after}
        rows = [_row(change) for change in found.changes]
        print_json({"a": before.id, "b": after.id, "regressions": regressions, **counts, "changes": rows})
        return int(regressions > 0)
    click.echo(f"A: {_title(before)}\nB: {_title(after)}\n")
    if found.changes:
        header = ["change", "op", "kernel", "case", "A", "B", "time", "result"]
        print_table(header, [_line(change) for change in found.changes[:_SHOWN]])
        click.echo(f"and {len(found.changes) - _SHOWN} more; --json lists them\n" if found.changes[_SHOWN:] else "")
    summary = tally(change.kind for change in found.changes) if found.changes else "no change"
    click.echo(
        f"{summary} in {found.shared} shared results; {found.only_before} only in A, {found.only_after} only in B"
    )
    if any(change.kind == "drifted" for change in found.changes):
        click.echo("drifted: the same code on the same driver took another time, so the machine's state differed")
    return int(regressions > 0)


def _title(run: Run) -> str:
    notes = "".join(f" ({note})" for note in (run.name, run.exit is None and "unfinished") if note)
    return f"run {run.id}{notes}, {run.command} on {run.device}, driver {run.device.driver}"


def _row(change: Change) -> dict[str, Any]:
    def side(record: Record | None) -> dict[str, Any] | None:
        keys = ("id", "kernel", "config", "status", "message", "us")
        return {key: getattr(record, key) for key in keys} if record else None

    about = {"op": change.after.op, "kernel": change.after.kernel, "case": change.after.case}
    verdict = {"change": change.kind, "regression": change.regression, "ratio": change.ratio, "noise": change.noise}
    return about | verdict | {"a": side(change.before), "b": side(change.after)}


def _line(change: Change) -> tuple[str, ...]:
    before, after = change.before, change.after
    states = ["-" if not side else show_us(side.us) if side.us else side.status for side in (before, after)]
    kernel = f"{before.kernel} -> {after.kernel}" if before and before.kernel != after.kernel else after.kernel
    time = f"{change.ratio - 1:+.0%} (noise {change.noise:.0%})" if change.ratio and change.noise is not None else ""
    return (
        change.kind.upper() if change.regression else change.kind,
        after.op,
        kernel,
        after.case,
        *states,
        time,
        after.id,
    )
