import shlex
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from kreg.check.runner import LocalRunner, Runner
from kreg.check.settings import Checks
from kreg.check.suite import Result, Suite, Test
from kreg.cli.checks import check_options
from kreg.cli.cluster import Cluster, cluster_options
from kreg.cli.options import CommonOptions, case_options, common_options, op_options, target_option
from kreg.cli.output import print_table, show_config
from kreg.cli.per_device import DeviceOutcome, Update, Work, conclude, run_per_device
from kreg.cli.recording import Recording, record_options, resume_option
from kreg.cli.verdicts import print_verdicts, tally
from kreg.records import choosing
from kreg.records.tensors import TensorFolder
from kreg.report.junit import write_junit
from kreg.store.records import Record

_ROW_KEYS = ("op", "kernel", "case", "origin", "status", "message", "warning", "config", "used")


@dataclass(frozen=True)
class _Request:
    ops: Sequence[str]
    kernel: str
    checks: Checks
    recording: Recording
    repeat: int
    fail_fast: bool
    save_outputs: str | None
    save_reference: bool
    replace_reference: bool
    verbose: int
    junit: str | None
    subgraph: str | None


@click.command()
@op_options
@case_options
@click.option("--subgraph", metavar="FROM:TO", help="Run this part of the model as one block, in place of ops.")
@click.option("--repeat", type=click.IntRange(1, 100_000), default=1, metavar="N", help="Run each test N times.")
@click.option("-x", "--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--save-outputs", metavar="DIR", help="Keep each test's inputs, outputs and expected values as .npy.")
@click.option("--save-reference", is_flag=True, help="Save outputs that later runs are held to, where none are.")
@click.option("--replace-reference", is_flag=True, help="Save them in place of those saved before.")
@click.option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")
@click.option("-v", "--verbose", count=True, help="List every kernel; twice, every test.")
@resume_option
@record_options
@check_options
@cluster_options
@target_option
@common_options
def command(
    common: CommonOptions, ops: tuple[str, ...], everything: bool, cluster: Cluster | None, **given: Any
) -> int:
    if cluster and (given["checks"].sanitize or given["subgraph"]):
        raise click.UsageError("--sanitize and --subgraph run on this machine, so they cannot go with --cluster")
    if cluster and common.target:
        raise click.UsageError("--target needs one device to stand in, so it cannot go with --cluster")
    if given["subgraph"] and (ops or common.shapes or common.settings or common.dry_run):
        raise click.UsageError("--subgraph names a part of a model: it takes no op, --shapes, --set or --dry-run")
    request = _Request(common.ops(ops, everything or bool(given["subgraph"]), given["kernel"]), **given)
    passes = run_per_device(common, cluster, partial(_prepare, request=request))
    if request.junit:
        write_junit(Path(request.junit), [row | {"device": found.device} for found in passes for row in found.rows])
    return conclude(passes, common.as_json, "nothing was tested")


def _prepare(common: CommonOptions, runner: Runner, request: _Request) -> Work:
    if isinstance(runner, LocalRunner) and not (common.dry_run or request.subgraph):
        runner.start_early()
    tensors = TensorFolder(Path(request.save_outputs)) if request.save_outputs and not common.dry_run else None
    suite = Suite(common.supply, runner, common.selector, request.checks, tensors.of if tensors else lambda test: None)
    block = _block(common, request) if request.subgraph else []
    tests = [] if request.subgraph else _choose(common, suite, request)
    uncovered = [] if request.subgraph else [asdict(entry) for entry in common.supply.uncovered(common.device)]
    extra: dict[str, Any] = {"uncovered": uncovered, "assumed": common.supply.notes, "compiled": 0}

    def test(update: Update) -> DeviceOutcome:
        fuzz, began = request.checks.fuzz, time.monotonic()
        with request.recording.start(common) as recorder:
            records, left = choosing.left_to_run(recorder.earlier, tests, common.selector)
            recorder.keep_only(records)
            for result in block or suite.run(left):
                records.append(recorder.add_test(result, _reproduce(result, common, request)))
                extra["compiled"] += result.trial.compiled
                share = (time.monotonic() - began) / fuzz if fuzz else len(records) / len(block or tests)
                update(share, f"{len(records)} tests; {result.test.kernel or ''}")
                if tensors and result.plan and result.test.case:
                    tensors.add_case(common.registry, result.test)
                if request.fail_fast and result.trial.failed:
                    break
            statuses = [record.status for record in records]
            # A gradient rule that holds does not make up for kernels that were all skipped.
            telling = [record.status for record in records if record.kernel] or statuses
            recorder.exit = 1 if any(record.failed for record in records) else 0 if "pass" in telling else 2
        show = partial(print_verdicts, records, request.verbose, uncovered)
        summary = f"{tally(statuses)} on {common.device}; {extra['compiled']} programs compiled"
        rows = [json_row(record) for record in records]
        return DeviceOutcome(str(common.device), recorder.exit, rows, show, summary, recorder.run.id, extra)

    return (lambda update: replace(_list(tests, common), extra=extra)) if common.dry_run else test


def _block(common: CommonOptions, request: _Request) -> list[Result]:
    from kreg.compile.planner import Options
    from kreg.model_check.blocks import block_results

    options, span = Options(common.precision, not common.no_fuse, request.kernel), str(request.subgraph)
    blocks = (block_results(common.selector, pack, span, options, common.timeout) for pack in common.supply.packs)
    return [result for block in blocks for result in block]


def _choose(common: CommonOptions, suite: Suite, request: _Request) -> list[Test]:
    own = common.own_tests(suite, request.ops, request.kernel)
    saving = (request.save_reference or request.replace_reference) and not common.dry_run
    failed = common.save_references(suite, own, request.replace_reference) if saving else []
    return failed or common.tests_to_run(
        common.selector, request.checks, own, request.ops, request.kernel, request.repeat
    )


def _list(tests: Sequence[Test], common: CommonOptions) -> DeviceOutcome:
    rows: list[dict[str, Any]] = [
        {
            "op": test.op,
            "kernel": test.kernel.name if test.kernel else "",
            "case": test.case.name if test.case else "",
            "origin": test.case.origin if test.case else "edge",
            "status": "skip",
            "message": test.verdict.message if test.verdict else "dry run",
            "config": test.config,
        }
        for test in tests
    ]
    lines = [(r["op"], r["kernel"], r["case"] or r["message"], r["origin"], show_config(r["config"])) for r in rows]
    show = partial(print_table, ["op", "kernel", "case", "origin", "config"], lines)
    summary = f"{sum(not test.verdict for test in tests)} tests would run on {common.device}"
    return DeviceOutcome(str(common.device), 0, rows, show, summary)


def _reproduce(result: Result, common: CommonOptions, request: _Request) -> str:
    test, config = result.test, None
    if not result.trial.failed:
        return ""
    if request.subgraph:
        words = ["--subgraph", request.subgraph, "--kernel", request.kernel]
    elif not test.kernel:
        words = ["--all", "-k", test.op]
    else:
        words = [
            test.op,
            "--kernel",
            test.kernel.name,
            *(["-k", test.case.name] if test.case and not test.draw else []),
        ]
        # A test without a configuration of its own runs the best known one, which may be another by then.
        config = result.config if test.config is None else None
    words += ["--repeat", str(request.repeat)] if request.repeat > 1 else []
    parts = [shlex.join(["kreg", "test", *words]), request.checks.as_arguments(test.draw), common.as_arguments(config)]
    return " ".join(filter(None, parts))


def json_row(record: Record) -> dict[str, Any]:
    row = {key: getattr(record, key) for key in _ROW_KEYS} | {"id": record.id if record.run else None}
    return row | ({"reproduce": record.reproduce} if record.reproduce else {})
