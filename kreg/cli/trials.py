import fnmatch
from pathlib import Path

import click

from kreg.cases.keywords import keyword_matcher
from kreg.cli.options import device_option
from kreg.core.errors import KregError
from kreg.core.files import write_atomically
from kreg.records.choosing import named
from kreg.records.trials import FORMATS, latest_trials
from kreg.store.records import Records


@click.command()
@click.argument("ops", nargs=-1, metavar="[OP]...")
@click.option("--run", "run_names", multiple=True, metavar="RUN", help="Only this run's trials.")
@click.option("--kernel", default="*", metavar="GLOB", help="Only kernels with such names.")
@click.option("-k", "keyword", default="", metavar="EXPR", help="Only matching cases.")
@device_option
@click.option("--format", "form", type=click.Choice(list(FORMATS), case_sensitive=False), help="csv; t4 for .json.")
@click.option("-o", "--output", type=click.Path(path_type=Path, dir_okay=False), help="Not to standard output.")
def command(
    ops: tuple[str, ...],
    run_names: tuple[str, ...],
    kernel: str,
    keyword: str,
    device_text: str | None,
    form: str | None,
    output: Path | None,
) -> None:
    store, matches = Records(), keyword_matcher(keyword)
    recorded = latest_trials(store, [store.run(name) for name in run_names] or store.runs())
    trials = [
        (device, trial)
        for device, trial in recorded
        if named(trial.op, ops, device, device_text)
        and fnmatch.fnmatchcase(trial.kernel, kernel)
        and matches(f"{trial.op}.{trial.kernel} {trial.case} {trial.origin} {trial.source}")
    ]
    if not trials:
        known = ", ".join(sorted({f"{trial.op}.{trial.kernel}" for _, trial in recorded}))
        raise KregError(f"no trial matches; there are trials of {known}" if known else "no tuning trial is recorded")
    text = FORMATS[form or ("t4" if output and output.suffix.lower() == ".json" else "csv")](trials)
    if output and str(output) != "-":
        write_atomically(output.resolve(), text.encode())
        click.echo(f"wrote {len(trials)} trials to {output}")
    else:
        click.echo(text, nl=False)
