from pathlib import Path

import click

from kreg.cli.options import CommonOptions, device_option, registry_option, timeout_option
from kreg.cli.output import json_option, print_json, print_table, progress, show_config, show_us
from kreg.core.errors import KregError
from kreg.records.adoption import Adoption, Outcome
from kreg.records.choosing import named
from kreg.records.winners_file import read_winners, render_winners, write_winners
from kreg.store.results import Results, Winner

_op_option = click.option("--op", "ops", multiple=True, metavar="GLOB", help="Only these ops.")


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List, export or import tuned configurations."""
    if not context.invoked_subcommand:
        context.invoke(list_winners)


def _stored(ops: tuple[str, ...], device_text: str | None) -> list[Winner]:
    winners = [winner for winner in Results().winners(None) if winner.best]
    return [winner for winner in winners if named(winner.problem.op, ops, winner.device, device_text)]


@command.command("list")
@_op_option
@device_option
@json_option
def list_winners(ops: tuple[str, ...], device_text: str | None, as_json: bool) -> None:
    """List the stored winners of every device."""
    winners = _stored(ops, device_text)
    if as_json:
        keys = ("device", "op", "case", "kernel", "config", "us")
        rows = [(w.device, w.problem.op, w.problem.label, w.kernel, w.config, w.us) for w in winners]
        print_json({"winners": [dict(zip(keys, row, strict=True)) for row in rows]})
        return
    for device in dict.fromkeys(winner.device for winner in winners):
        click.echo(device)
        own = [winner for winner in winners if winner.device == device]
        lines = [(w.problem.op, w.problem.label, show_us(w.us), w.kernel, show_config(w.config)) for w in own]
        print_table(["op", "case", "time", "kernel", "config"], lines)
    if not winners:
        click.echo("no winners are stored; `kreg tune` finds them")


@command.command("export")
@click.argument("file", required=False)
@click.option("-o", "--output", metavar="FILE", help="The same as FILE.")
@_op_option
@device_option
def export_winners(file: str | None, output: str | None, ops: tuple[str, ...], device_text: str | None) -> None:
    """Write the winners as TOML, to FILE or to standard output. Other entries already in FILE stay."""
    if not (winners := _stored(ops, device_text)):
        raise KregError(f"no {'such ' if ops or device_text else ''}winners are stored; `kreg tune` finds them")
    if (target := file or output or "-") == "-":
        click.echo(render_winners(winners), nl=False)
        return
    write_winners(Path(target), winners)
    click.echo(f"wrote {len(winners)} winners to {target}")


@command.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@_op_option
@registry_option
@device_option
@timeout_option
@json_option
def import_winners(file: Path, ops: tuple[str, ...], **options: object) -> int:
    """Check and time the winners in FILE on the local device, and store those that hold."""
    common = CommonOptions.of(options)
    entries = [entry for entry in read_winners(file) if named(entry.op, ops)]
    outcomes: list[Outcome] = []
    with common.runner() as runner, progress(len(entries)) as update:
        for outcome in Adoption(common.selector, runner, common.results, common.references).adopt(entries):
            common.results.database.must_have_saved("the winners were not imported")
            outcomes.append(outcome)
            update(len(outcomes), outcome.case)
    rows = [
        {"op": o.entry.op, "case": o.case, "kernel": o.entry.kernel, "config": o.entry.config}
        | {"status": o.trial.status, "message": o.trial.message, "us": o.trial.us, "imported": o.imported}
        for o in outcomes
    ]
    if common.as_json:
        print_json({"device": str(common.device), "results": rows})
    else:
        lines = [(o.entry.op, o.case, o.entry.kernel, o.trial.status, show_us(o.trial.us), _note(o)) for o in outcomes]
        print_table(["op", "case", "kernel", "verdict", "time", "outcome"], lines)
        click.echo(f"\nimported {sum(o.imported for o in outcomes)} of {len(outcomes)} on {common.device}")
    if any(outcome.trial.failed for outcome in outcomes):
        return 1
    if not any(outcome.trial.passed for outcome in outcomes):
        raise KregError(f"{file}: none of its winners could be tried here")
    return 0


def _note(outcome: Outcome) -> str:
    return "imported" if outcome.imported else outcome.trial.message.partition("\n")[0]
