import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from kreg.check.runner import Runner
from kreg.cli import STARTED
from kreg.cli.cluster import Cluster, cluster_options
from kreg.cli.options import SECONDS, CommonOptions, case_options, common_options, op_options
from kreg.cli.output import print_table, show_config, show_us
from kreg.cli.per_device import DeviceOutcome, Update, Work, conclude, run_per_device
from kreg.cli.recording import Recording, record_options, resume_option
from kreg.core.case import Case
from kreg.records.studies import StudyLog
from kreg.registry import Kernel
from kreg.tune.search import STRATEGIES
from kreg.tune.study import Candidate, Study
from kreg.tune.tuner import Limits, Tuner

_LEAST_BUDGET = 10.0  # seconds that a resumed run gets, so that it can conclude
_REJECTIONS_SHOWN = 30
log = logging.getLogger("kreg")


@click.command()
@op_options
@case_options
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="For the whole command.")
@click.option("--trials", type=click.IntRange(1), metavar="N", help="For each problem, counting earlier runs'.")
@click.option("--strategy", type=click.Choice(list(STRATEGIES)), default="model", show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="For the search.")
@click.option("--forget", is_flag=True, help="First drop the stored trials and failures of these kernels.")
@resume_option
@record_options
@cluster_options
@common_options
def command(
    common: CommonOptions,
    recording: Recording,
    ops: tuple[str, ...],
    everything: bool,
    kernel: str,
    budget: float | None,
    cluster: Cluster | None,
    forget: bool,
    **limits: Any,
) -> int:
    names = common.ops(ops, everything, kernel)

    def prepare(on_device: CommonOptions, runner: Runner) -> Work:
        if forget and not (common.dry_run or recording.resume):
            _forget(on_device, common.kernels(names, kernel))
        cases = on_device.timed_cases(ops, everything, kernel)
        if common.dry_run:
            return lambda update: _list(on_device, cases, kernel)
        return partial(_tune, on_device, runner, recording, cases, kernel, budget, Limits(None, **limits))

    passes = run_per_device(common, cluster, prepare, open_ended=budget is None)
    return conclude(passes, common.as_json, "no trial finished; give a larger --budget")


def _forget(common: CommonOptions, kernels: Sequence[Kernel]) -> None:
    count = sum(common.results.forget(common.device, kernel.op, kernel.name) for kernel in kernels)
    common.results.database.must_have_saved("nothing was forgotten")
    log.info("forgot %d trials and failures on %s", count, common.device)


def _tune(
    common: CommonOptions,
    runner: Runner,
    recording: Recording,
    cases: Sequence[Case],
    kernel: str,
    budget: float | None,
    limits: Limits,
    update: Update,
) -> DeviceOutcome:
    with recording.start(common) as recorder:
        if budget:
            budget = max(budget - recorder.run.seconds, min(budget, _LEAST_BUDGET))
            limits = replace(limits, deadline=STARTED + budget)
        study_log = StudyLog(recorder)

        def on_trial(study: Study, candidate: Candidate) -> None:
            study_log.add_trial(study, candidate)
            best = show_us(study.best_us if study.best_us < math.inf else None)
            update(
                (time.monotonic() - STARTED) / (budget or 1), f"{study_log.trials} trials; {study.case.name}: {best}"
            )

        studies = Tuner(common.registry, runner, common.results, limits, on_trial).tune(cases, kernel)
        rows = [_row(study, study_log.conclude(study)) for study in studies]
        failed = any(not study.winner and any(c.trial.failed for c in study.candidates) for study in studies)
        recorder.exit = 1 if failed else 0 if any(study.winner for study in studies) else 2
    total = sum(row["best_us"] * row["count"] for row in rows if row["best_us"])
    trials, reused = (sum(row[key] for row in rows) for key in ("trials", "reused"))
    earlier = f" ({reused} from earlier runs)" if reused else ""
    summary = f"{trials} trials{earlier} on {common.device}; winners total {show_us(total)} by count"
    return DeviceOutcome(str(common.device), recorder.exit, rows, partial(_print, rows), summary, recorder.run.id)


def _row(study: Study, result_id: str | None = None) -> dict[str, Any]:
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
        "lent": bool(winner) and study.lent,
        "id": result_id,
        "rejected": [
            {"kernel": c.kernel.name, "config": c.config, "status": c.trial.status, "message": c.trial.message}
            for c in study.rejected
        ],
    }


def _list(common: CommonOptions, cases: Sequence[Case], pattern: str) -> DeviceOutcome:
    rows, lines = [], []
    for case in cases:
        scope = common.registry.scope(case.problem, common.device)
        kernels = common.registry.preferred(case.problem, common.device, pattern)
        spaces = {kernel.name: kernel.search_space(scope).size for kernel in kernels}
        rows.append(_row(Study(case, [])) | {"spaces": spaces})
        lines.append((case.problem.op, case.name, case.count, ", ".join(f"{k} ({n:,})" for k, n in spaces.items())))
    show = partial(print_table, ["op", "case", "count", "kernels (configurations, before their rules)"], lines)
    return DeviceOutcome(str(common.device), 0, rows, show, f"{len(cases)} problems would be tuned on {common.device}")


def _print(rows: list[dict[str, Any]]) -> None:
    print_table(
        ["op", "case", "trials", "untuned", "best", "kernel", "config"],
        [
            (r["op"], r["case"], r["trials"], *times, r["kernel"] or "-", show_config(r["config"]))
            for r in rows
            for times in [(show_us(r["default_us"]), show_us(r["best_us"]))]
        ],
    )
    rejected = [(row, entry) for row in rows for entry in row["rejected"]]
    # Wrong results first: they matter more than configurations that the device has no room for.
    rejected.sort(key=lambda pair: pair[1]["status"] == "skip")
    for row, entry in rejected[:_REJECTIONS_SHOWN]:
        cause = entry["message"].partition("\n")[0]
        click.echo(f"rejected {row['op']}.{entry['kernel']} {show_config(entry['config'])} on {row['case']}: {cause}")
    if rest := Counter(entry["status"] for _, entry in rejected[_REJECTIONS_SHOWN:]):
        click.echo(f"also rejected: {', '.join(f'{n} {status}' for status, n in rest.items())}; --json lists them")
    if kept := sum(bool(row["kernel"]) and not row["lent"] for row in rows):
        remedy = "the same command with --trials 1 in place of --budget runs them"
        click.echo(f"{kept} winners serve only their own shapes until they have passed their edge cases; {remedy}")
    if unreached := sum(not row["trials"] for row in rows):
        click.echo(f"{unreached} of {len(rows)} problems got no trial; a larger --budget reaches them")
