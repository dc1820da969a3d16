import shlex
from collections import Counter
from dataclasses import asdict
from typing import Any

import click

from kreg.check.suite import Result, Tester, collect
from kreg.cli.options import Common, common_options, op_options
from kreg.cli.output import print_json, print_table, progress, show_config
from kreg.core.errors import KregError


@click.command()
@op_options
@click.option("-k", "keyword", default="", metavar="TEXT", help="Only cases with this in their names.")
@click.option("--rtol", type=click.FloatRange(0), help="Replace the error model with a relative tolerance.")
@click.option("--atol", type=click.FloatRange(0), help="Replace the error model with an absolute tolerance.")
@common_options
def command(
    common: Common, ops: tuple[str, ...], everything: bool, kernel: str, keyword: str, rtol: float, atol: float
) -> int:
    tests = collect(common.supply, common.device, common.ops(ops, everything, kernel), kernel, not common.shapes)
    tests = [test for test in tests if keyword in (test.case.name if test.case else "")]
    results = []
    with common.runner() as runner, progress(len(tests)) as update:
        for result in Tester(common.registry, runner, common.selector, rtol, atol).run_all(tests):
            results.append(result)
            update(len(results), f"{len(results)}/{len(tests)} {result.test.kernel or ''}")
    rows = [_row(result, common) for result in results]
    uncovered = [asdict(entry) for entry in common.supply.uncovered(common.device)]
    compiled = sum(result.trial.compiled for result in results)
    if common.as_json:
        print_json({"device": str(common.device), "results": rows, "uncovered": uncovered, "compiled": compiled})
    else:
        _print(rows, uncovered, f"on {common.device}; {compiled} programs compiled")
    if any(result.trial.failed for result in results):
        return 1
    if not any(result.trial.passed for result in results):
        raise KregError("nothing was tested")
    return 0


def _row(result: Result, common: Common) -> dict[str, Any]:
    test, trial = result.test, result.trial
    row = {
        "op": test.op,
        "kernel": test.kernel.name if test.kernel else "",
        "case": test.case.name if test.case else "",
        "origin": test.case.origin if test.case else "edge",
        "status": trial.status,
        "message": trial.message,
        "config": result.config,
        "used": trial.used,
    }
    if trial.failed and test.kernel and test.case:
        words = ["kreg", "test", test.op, "--kernel", test.kernel.name, "-k", test.case.name]
        row["reproduce"] = f"{shlex.join(words)} {common.as_arguments()}".strip()
    return row


def _print(rows: list[dict[str, Any]], uncovered: list[dict[str, Any]], footer: str) -> None:
    by_kernel: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        by_kernel.setdefault(f"{row['op']}.{row['kernel']}", []).append(row)
    table = []
    for name, group in by_kernel.items():
        used = max(row["used"] or 0 for row in group)
        note = group[0]["message"] if all(row["status"] == "skip" for row in group) else f"{used:.0%}"
        table.append((name, _tally(group, "status"), _tally([row for row in group if row["case"]], "origin"), note))
    print_table(["kernel", "verdicts", "cases", "allowance used"], table)
    for name, group in by_kernel.items():
        if failures := [row for row in group if row["status"] not in ("pass", "skip")]:
            row = failures[0]
            click.secho(f"\n{row['status'].upper()} {name} {row['case']} {show_config(row['config'])}", fg="red")
            click.echo(f"  {row['message']}" + (f"\n  reproduce: {row['reproduce']}" if "reproduce" in row else ""))
    for entry in uncovered:
        click.echo(f"uncovered: {entry['op']} x{entry['count']}: {entry['reason']}")
    click.echo(f"\n{_tally(rows, 'status')} {footer}")


def _tally(rows: list[dict[str, Any]], key: str) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(row[key] for row in rows).items())
