import shlex
from collections import Counter
from datetime import datetime
from typing import Any

import click

from kreg.cli.output import json_option, print_json, print_table, show_config, show_us
from kreg.store.records import Record, Records, Run

_RESULT_KEYS = ("id", "kind", "op", "kernel", "case", "origin", "status", "message", "config", "used", "us", "spread")


@click.command()
@click.argument("run_name", required=False, metavar="[RUN|RESULT]")
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Only the latest N runs.")
@click.option("--delete", is_flag=True, help="Delete the record of RUN. Its winners stay.")
@json_option
def command(run_name: str | None, limit: int | None, delete: bool, as_json: bool) -> None:
    """List the recorded runs, one run's results, or one result's source."""
    store = Records()
    if delete:
        if not run_name:
            raise click.UsageError("name the run to delete")
        run = store.run(run_name)
        store.delete(run)
        click.echo(f"deleted run {run.id}", err=as_json)
        return
    tallies = store.tallies()
    if run_name:
        run, records = store.find(run_name)
        _show(store, run, records, tallies[run.id], as_json)
        return
    runs = store.runs()[-limit if limit else 0 :]
    if as_json:
        print_json({"runs": [_about(run, tallies[run.id]) for run in runs]})
    elif runs:
        header = ["id", "name", "started", "took", "results", "device", "command"]
        print_table(header, [_line(store, run, tallies[run.id]) for run in runs])
    else:
        click.echo("no run is recorded yet; `kreg test`, `kreg tune` and `kreg bench` record theirs")


def _started(run: Run) -> datetime:
    return datetime.fromtimestamp(run.started).astimezone()


def _counts(store: Records, run: Run, counts: Counter[str]) -> str:
    parts = [f"{count} {what}" for what, count in counts.most_common()]
    if run.exit is None:
        parts.append("still going" if store.is_running(run) else "unfinished")
    return ", ".join(parts)


def _line(store: Records, run: Run, counts: Counter[str]) -> tuple[object, ...]:
    typed = shlex.join([run.command, *run.arguments])
    when = (f"{_started(run):%Y-%m-%d %H:%M}", f"{run.seconds:.0f} s")
    return (run.id, run.name or "-", *when, _counts(store, run, counts), run.device, typed)


def _about(run: Run, counts: Counter[str]) -> dict[str, Any]:
    keys = ("id", "name", "command", "arguments", "seconds", "exit", "versions", "seed", "host")
    about = {key: getattr(run, key) for key in keys} | {"started": _started(run).isoformat(timespec="seconds")}
    return about | {"device": str(run.device), "driver": run.device.driver, "counts": dict(counts)}


def _show(store: Records, run: Run, records: list[Record], counts: Counter[str], as_json: bool) -> None:
    programs = store.plan(records[0].plan).programs if len(records) == 1 and records[0].plan else ()
    if as_json:
        rows = [{key: getattr(record, key) for key in _RESULT_KEYS} for record in records]
        sources = {"sources": [program.source for program in programs]} if programs else {}
        print_json(_about(run, counts) | {"results": rows} | sources)
        return
    click.echo(f"run {run.id}{f' ({run.name})' if run.name else ''}: kreg {shlex.join([run.command, *run.arguments])}")
    when = f"{_started(run):%Y-%m-%d %H:%M:%S}, {run.seconds:.0f} s"
    click.echo(f"{when}, seed {run.seed}: {_counts(store, run, counts)}")
    click.echo(f"{run.device}, driver {run.device.driver}{f', on {run.host}' if run.host else ''}")
    click.echo(", ".join(f"{name} {version}" for name, version in run.versions.items()) + "\n")
    lines = [(r.id, r.kind, r.op, r.kernel, r.case, r.status, show_us(r.us), show_config(r.config)) for r in records]
    print_table(["id", "kind", "op", "kernel", "case", "verdict", "time", "config"], lines)
    if len(records) == 1 and records[0].message:
        click.echo(f"\n{records[0].message}")
    for program in programs:
        click.echo(f"\n{program.source}", nl=False)
