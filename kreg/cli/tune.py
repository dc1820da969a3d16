import time
from typing import Any

import click

from kreg.cli import STARTED
from kreg.cli.options import SECONDS, Common, common_options, op_options
from kreg.cli.output import print_json, print_table, progress, show_config, show_us
from kreg.core.errors import KregError
from kreg.tune.search import STRATEGIES
from kreg.tune.study import Candidate, Study
from kreg.tune.tuner import Limits, Tuner


@click.command()
@op_options
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="For the whole command.")
@click.option("--trials", type=click.IntRange(1), metavar="N", help="For each problem, counting earlier runs'.")
@click.option("--strategy", type=click.Choice(list(STRATEGIES)), default="model", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0)
@common_options
def command(
    common: Common,
    ops: tuple[str, ...],
    everything: bool,
    kernel: str,
    budget: float | None,
    trials: int | None,
    strategy: str,
    seed: int,
) -> int:
    cases = common.timed_cases(ops, everything, kernel)
    limits = Limits(STARTED + budget if budget else None, trials, strategy, seed)
    with common.runner() as runner, progress(budget) as update:

        def on_trial(study: Study, candidate: Candidate) -> None:
            done = sum(len(study.candidates) for study in tuner.studies)
            update(time.monotonic() - STARTED, f"{done} trials; {study.case.name}: {show_us(study.best_us)}")

        tuner = Tuner(common.registry, runner, common.results, limits, on_trial)
        studies = tuner.tune(cases, kernel)
    if common.as_json:
        print_json({"device": str(common.device), "results": [_row(study) for study in studies]})
    else:
        _print(studies, str(common.device))
    if any(not study.winner and any(c.trial.failed for c in study.candidates) for study in studies):
        return 1
    if not any(study.winner for study in studies):
        raise KregError("no trial finished; give a larger --budget")
    return 0


def _row(study: Study) -> dict[str, Any]:
    winner = study.winner
    return {
        "op": study.case.problem.op,
        "case": study.case.name,
        "kernel": winner and winner.kernel.name,
        "config": winner and winner.config,
        "default_us": study.default_us,
        "best_us": winner and winner.us,
        "trials": len(study.candidates),
        "reused": study.reused,
        "count": study.case.count,
        "rejected": [
            {"kernel": c.kernel.name, "config": c.config, "status": c.trial.status, "message": c.trial.message}
            for c in study.rejected
        ],
    }


def _print(studies: list[Study], device: str) -> None:
    rows = [_row(study) for study in studies]
    print_table(
        ["op", "case", "trials", "untuned", "best", "kernel", "config"],
        [
            (r["op"], r["case"], r["trials"], *times, r["kernel"] or "-", show_config(r["config"]))
            for r in rows
            for times in [(show_us(r["default_us"]), show_us(r["best_us"]))]
        ],
    )
    for row in rows:
        for entry in row["rejected"]:
            cause = entry["message"].partition("\n")[0]
            click.echo(
                f"rejected {row['op']}.{entry['kernel']} {show_config(entry['config'])} on {row['case']}: {cause}"
            )
    total = sum(row["best_us"] * row["count"] for row in rows if row["best_us"])
    click.echo(f"\n{sum(row['trials'] for row in rows)} trials on {device}; winners total {show_us(total)} by count")
