import shlex
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from kreg.check.runner import Runner
from kreg.check.settings import Checks
from kreg.check.suite import Result, Suite, Test
from kreg.cli.checks import check_options
from kreg.cli.cluster import Cluster, cluster_options
from kreg.cli.options import Common, case_options, common_options, op_options
from kreg.cli.output import print_table, progress, show_config
from kreg.cli.passes import Pass, conclude, device_runners, print_footer
from kreg.cli.recording import Recording, record_options, resume_option
from kreg.cli.verdicts import print_verdicts, tally
from kreg.core.errors import KregError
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


@click.command()
@op_options
@case_options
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
@common_options
def command(common: Common, ops: tuple[str, ...], everything: bool, cluster: Cluster | None, **given: Any) -> int:
    request = _Request(common.ops(ops, everything, given["kernel"]), **given)
    if cluster and request.checks.sanitize:
        raise click.UsageError("--sanitize runs on this machine, so it cannot go with --cluster")
    with device_runners(common, cluster) as runners:
        passes = [_test(on_device, runner, request) for on_device, runner in runners]
    if request.junit:
        write_junit(Path(request.junit), [row | {"device": found.device} for found in passes for row in found.rows])
    return conclude(passes, common.as_json, "nothing was tested")


def _test(common: Common, runner: Runner, request: _Request) -> Pass:
    tensors = TensorFolder(Path(request.save_outputs)) if request.save_outputs and not common.dry_run else None
    suite = Suite(common.supply, runner, common.selector, request.checks, tensors.of if tensors else lambda test: None)
    tests = _choose(common, suite, request)
    uncovered = [asdict(entry) for entry in common.supply.uncovered(common.device)]
    extra: dict[str, Any] = {"uncovered": uncovered, "assumed": common.supply.notes, "compiled": 0}
    if common.dry_run:
        return Pass(str(common.device), 0, _list(tests, common), extra=extra)
    fuzz, began = request.checks.fuzz, time.monotonic()
    with request.recording.start(common) as recorder, progress(fuzz or len(tests)) as update:
        records, tests = choosing.left_to_run(recorder.earlier, tests, common.selector)
        recorder.keep_only(records)
        for result in suite.run(tests):
            records.append(recorder.add_test(result, _reproduce(result, common, request.checks)))
            extra["compiled"] += result.trial.compiled
            update(time.monotonic() - began if fuzz else len(records), f"{len(records)} {result.test.kernel or ''}")
            if tensors and result.plan and result.test.case:
                tensors.add_case(common.registry, result.test)
            if request.fail_fast and result.trial.failed:
                break
        statuses = [record.status for record in records]
        recorder.exit = 1 if any(record.failed for record in records) else 0 if "pass" in statuses else 2
    if not common.as_json:
        print_verdicts(records, request.verbose)
        for entry in uncovered:
            click.echo(f"uncovered: {entry['op']} x{entry['count']}: {entry['reason']}")
        print_footer(f"{tally(statuses)} on {common.device}; {extra['compiled']} programs compiled", recorder.run.id)
    return Pass(str(common.device), recorder.exit, [json_row(record) for record in records], recorder.run.id, extra)


def _choose(common: Common, suite: Suite, request: _Request) -> list[Test]:
    tests = suite.collect(request.ops, request.kernel, edges=not common.table)
    if (request.save_reference or request.replace_reference) and not common.dry_run:
        with_saved = tests + common.references.for_testing(tests, common.device, common.precision)
        unsaved = common.references.save(
            suite, choosing.matching(with_saved, common.keyword), request.replace_reference
        )
        if any(test.verdict and test.verdict.failed for test in unsaved):
            return unsaved
    tests = common.references.for_testing(tests, common.device, common.precision)
    wanted = choosing.matching(tests, common.keyword)
    if tests and not wanted:
        raise KregError(
            f'-k "{common.keyword}" matches none of the {len(tests)} tests; --dry-run without it lists them'
        )
    pinned = choosing.pinned(wanted, common.pins, common.registry, common.device)
    return [test for test in pinned for _ in range(request.repeat if test.case else 1)]


def _list(tests: Sequence[Test], common: Common) -> list[dict[str, Any]]:
    rows = [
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
    if not common.as_json:
        lines = [(r["op"], r["kernel"], r["case"] or r["message"], r["origin"], show_config(r["config"])) for r in rows]  # type: ignore[arg-type]
        print_table(["op", "kernel", "case", "origin", "config"], lines)
        click.echo(f"\n{sum(not test.verdict for test in tests)} tests would run on {common.device}")
    return rows


def _reproduce(result: Result, common: Common, checks: Checks) -> str:
    test = result.test
    if not (result.trial.failed and test.kernel):
        return ""
    words = ["kreg", "test", test.op, "--kernel", test.kernel.name]
    if test.case and not test.draw:
        words += ["-k", test.case.name]
    # A test that has no configuration of its own runs the best known one, which may be another by then.
    config = result.config if test.config is None else None
    return " ".join(filter(None, [shlex.join(words), checks.as_arguments(test.draw), common.as_arguments(config)]))


def json_row(record: Record) -> dict[str, Any]:
    row = {key: getattr(record, key) for key in _ROW_KEYS} | {"id": record.id if record.run else None}
    return row | ({"reproduce": record.reproduce} if record.reproduce else {})
