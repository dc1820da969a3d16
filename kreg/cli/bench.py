from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from kreg.check.counters import count
from kreg.check.runner import Runner
from kreg.cli.cluster import Cluster, cluster_options
from kreg.cli.options import CommonOptions, case_options, common_options, op_options
from kreg.cli.output import print_table, show_config, show_us
from kreg.cli.per_device import DeviceOutcome, Update, Work, conclude, run_per_device
from kreg.cli.recording import Recording, record_options, resume_option
from kreg.core.case import Case
from kreg.core.plan import Plan
from kreg.records.timing import bench_cases
from kreg.store.records import Record
from kreg.tune.bench import selector_for

_ROW_KEYS = ("op", "case", "kernel", "config", "us", "spread", "count", "status", "message")


@click.command()
@op_options
@case_options
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, metavar="N", help="Take the median of N timings.")
@click.option("--counters", is_flag=True, help="Also count hardware events, and loads, stores and arithmetic.")
@click.option("-x", "--fail-fast", is_flag=True, help="Stop at the first failure.")
@resume_option
@record_options
@cluster_options
@common_options
def command(
    common: CommonOptions, ops: tuple[str, ...], everything: bool, cluster: Cluster | None, **given: Any
) -> int:
    common.ops(ops, everything, given["kernel"])
    prepare = partial(_prepare, ops=ops, everything=everything, **given)
    return conclude(run_per_device(common, cluster, prepare), common.as_json, "nothing was timed")


def _prepare(
    common: CommonOptions,
    runner: Runner,
    ops: Sequence[str],
    everything: bool,
    recording: Recording,
    kernel: str,
    repeat: int,
    counters: bool,
    fail_fast: bool,
) -> Work:
    cases = common.timed_cases(ops, everything, kernel)
    notes: dict[str, list[str]] = {}

    def counted(case: Case, plan: Plan) -> dict[str, float]:
        flops = common.registry.op_of(case.problem).flops
        counts = count(plan, common.device, case.inputs(), flops(common.registry.scope(case.problem)) if flops else 0)
        notes[case.name] = counts.notes
        return counts.values

    def bench(update: Update) -> DeviceOutcome:
        rows: list[dict[str, Any]] = []
        failed = False
        with recording.start(common) as recorder:
            timed = bench_cases(recorder, common.selector, runner, cases, kernel, repeat, counted if counters else None)
            for record, basis in timed:
                extra = {"counters": record.counters or {}, "counter_notes": notes.get(record.case, [])}
                rows.append(_row(record, basis) | (extra if counters else {}))
                update(len(rows) / len(cases), record.case)
                failed |= record.failed
                if failed and fail_fast:
                    break
            recorder.exit = 1 if failed else 0 if any(row["us"] is not None for row in rows) else 2
        summary = f"total by count: {show_us(sum((row['us'] or 0) * row['count'] for row in rows))} on {common.device}"
        return DeviceOutcome(str(common.device), recorder.exit, rows, partial(_print, rows), summary, recorder.run.id)

    return (lambda update: _list(common, cases, kernel)) if common.dry_run else bench


def _row(record: Record, basis: str) -> dict[str, Any]:
    gflops = record.flops / record.us / 1e3 if record.flops and record.us else None
    extra = {"basis": basis, "gflops": gflops, "id": record.id if record.run else None}
    return {key: getattr(record, key) for key in _ROW_KEYS} | extra


def _list(common: CommonOptions, cases: Sequence[Case], pattern: str) -> DeviceOutcome:
    rows = []
    for case in cases:
        kernel, config, basis = next(
            selector_for(common.selector, case.problem, pattern).options(case.problem, pattern)
        )
        record = Record("bench", case.problem.op, kernel.name, case.name, "skip", count=case.count)
        rows.append(_row(record, basis) | {"config": config, "message": "dry run"})
    show = partial(_print, [row | {"message": ""} for row in rows])
    return DeviceOutcome(str(common.device), 0, rows, show, f"{len(cases)} problems would be timed on {common.device}")


def _print(rows: Sequence[dict[str, Any]]) -> None:
    lines = []
    for row in rows:
        rate = f"{row['gflops']:.1f}" if row["gflops"] else "-"
        about = (row["kernel"], row["basis"], row["message"].partition("\n")[0] or show_config(row["config"]))
        lines.append((row["op"], row["case"], row["count"], show_us(row["us"]), rate, *about))
    print_table(["op", "case", "count", "time", "GFLOP/s", "kernel", "from", "config"], lines)
    for row in rows:
        if row.get("counters"):
            click.echo(f"\none call of {row['op']} {row['case']}")
            print_table(["counter", "count"], [(name, f"{value:,.0f}") for name, value in row["counters"].items()])
    for note in dict.fromkeys(note for row in rows for note in row.get("counter_notes", ())):
        click.echo(note)
