import click

from kreg.cli.options import Common, common_options, op_options
from kreg.cli.output import print_json, print_table, progress, show_config, show_us
from kreg.tune.bench import bench


@click.command()
@op_options
@common_options
def command(common: Common, ops: tuple[str, ...], everything: bool, kernel: str) -> int:
    cases = common.timed_cases(ops, everything, kernel)
    measured = []
    with common.runner() as runner, progress(len(cases)) as update:
        for done, case in enumerate(cases):
            update(done, case.name)
            measured.append((case, *bench(common.selector, runner, case, kernel)))
    if common.as_json:
        rows = [
            {"op": case.problem.op, "case": case.name, "kernel": choice.kernel.name, "config": choice.config}
            | {"us": trial.us, "count": case.count, "basis": choice.basis}
            | {"status": trial.status, "message": trial.message}
            for case, choice, trial in measured
        ]
        print_json({"device": str(common.device), "results": rows})
    else:
        print_table(
            ["op", "case", "count", "time", "kernel", "from", "config"],
            [
                (case.problem.op, case.name, case.count, show_us(trial.us), choice.kernel.name, choice.basis, note)
                for case, choice, trial in measured
                for note in [trial.message or show_config(choice.config)]
            ],
        )
        total = sum((trial.us or 0) * case.count for case, _, trial in measured)
        click.echo(f"\ntotal by count: {show_us(total)} on {common.device}")
    return int(any(trial.failed for _, _, trial in measured))
