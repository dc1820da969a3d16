import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import msgspec

from kreg.cases.derived import derived_inputs
from kreg.check.sanitize import Sanitizer
from kreg.cli.options import CommonOptions, device_option
from kreg.cli.output import json_option, print_json, print_table, progress, show_config, show_us
from kreg.cli.recording import enter_folder, model_key
from kreg.cli.verdicts import print_verdicts, tally
from kreg.compile.planner import Options
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.files import BUILTIN
from kreg.core.problem import Problem
from kreg.model_check.blocks import block_results
from kreg.model_check.cases import find_case
from kreg.records.recorder import versions
from kreg.records.replay import Replayed, Replayer
from kreg.records.tensors import TensorFolder
from kreg.runtime.devices import find_again, pick_device
from kreg.store.pack import Pack
from kreg.store.records import Record, Records, Run

log = logging.getLogger("kreg")


@click.command()
@click.argument("name", metavar="RUN|RESULT")
@click.option("--current", is_flag=True, help="Use today's source, not the recorded one.")
@click.option("--failed", is_flag=True, help="Only the results that failed.")
@click.option("--model", metavar="MODEL|PACK", help="Where the run's model is now.")
@click.option("--save-outputs", metavar="DIR", help="Keep the inputs, outputs and expected values as .npy.")
@device_option
@json_option
def command(
    name: str,
    current: bool,
    failed: bool,
    model: str | None,
    save_outputs: str | None,
    device_text: str | None,
    as_json: bool,
) -> int:
    """Repeat a recorded run (12, its name, or "last") or one result (12.345), with the source that it had."""
    store = Records()
    run, records = store.find(name)
    records = [record for record in records if record.failed or not failed]
    tensors = TensorFolder(Path(save_outputs)) if save_outputs else None
    moved = {"model": str(Path(model).absolute())} if model else {}
    enter_folder(run)
    common = _as_it_was(run, moved, current).on(_device(run, device_text))

    replayed: list[Replayed] = []
    with contextlib.ExitStack() as stack:
        runner, update = stack.enter_context(common.runner()), stack.enter_context(progress(len(records)))
        sanitizer = None
        if any(record.sanitize for record in records):
            sanitizer = stack.enter_context(contextlib.closing(Sanitizer(common.device, common.timeout)))
        runners, find = (common.selector, runner, sanitizer), _ModelCases(common, run).find
        for result in Replayer(store, common.references, *runners, find, current, tensors).run(records):
            replayed.append(result)
            update(len(replayed), f"{len(replayed)} {result.record.op}")
    if as_json:
        print_json({"device": str(common.device), "run": run.id, "results": [_row(result) for result in replayed]})
    else:
        _print(replayed, common.device)
    if all(result.trial.status == "skip" for result in replayed):
        raise KregError(f"run {run.id} has no {'failed ' * failed}result to replay")
    # A tuning run is expected to reject the same configurations again.
    counted = [
        r for r in replayed if len(replayed) == 1 or failed or not (r.record.kind == "trial" and r.record.failed)
    ]
    return int(any(result.trial.failed for result in counted))


@dataclass
class _ModelCases:
    """Finds again the cases that came from a run's model, which is opened only if one is asked for."""

    common: CommonOptions
    run: Run

    @cached_property
    def _packs(self) -> list[Pack]:
        if self.run.model and model_key(self.common) != self.run.model:
            model = self.common.model or "the default model"
            raise KregError(f"{model} has changed since run {self.run.id}; give the earlier one with --model")
        return self.common.supply.packs

    @cached_property
    def _block(self) -> list[Case]:
        common, options = self.common, self.run.options
        planning = Options(common.precision, not common.no_fuse, options["kernel"])
        blocks = (block_results(common.selector, p, options["subgraph"], planning, common.timeout) for p in self._packs)
        return [result.test.case for block in blocks for result in block if result.test.case]

    def find(self, record: Record, problem: Problem) -> Case | None:
        common, packs = self.common, self._packs
        if self.run.options.get("subgraph"):
            return next((case for case in self._block if case.name == record.case), None)
        if record.origin == "derived" and not record.fill:
            return Case(problem, "derived", partial(derived_inputs, common.registry, problem, packs[0]))
        # Fusion may rewrite a layer's weights and leave its problem as it was, so what was timed is looked for there.
        fused = record.fill or (record.kind != "test" and common.model and not common.no_fuse)
        found = find_case(common.selector, packs, problem, record.fill) if fused else None
        return found or next(iter(common.supply.cases(record.op, lambda other: other == problem)), None)


def _as_it_was(run: Run, overrides: dict[str, Any], current: bool) -> CommonOptions:
    """Without what a replay does not need, since it may be gone: the table, and a registry that fails to load."""
    common = CommonOptions.of(run.options | overrides | {"shapes": None, "settings": None})
    try:
        _ = common.registry
    except KregError as error:
        if current:
            raise
        log.warning("%s; going on with the built-in ops", error)
        return replace(common, registries=(str(BUILTIN / "registry.toml"),))
    return common


def _device(run: Run, text: str | None) -> Device:
    if text:
        device = pick_device(text)
    elif not (same := find_again(run.device)):
        raise KregError(f"run {run.id} was made on {run.device}, which is not here; choose another with --device")
    else:
        device = same
    then = run.versions | {"the driver": run.device.driver}
    for part, now in (versions() | ({} if text else {"the driver": device.driver})).items():
        if then.get(part, now) != now:
            log.warning("%s was %s in run %d, and is now %s", part, then[part], run.id, now)
    return device


def _row(result: Replayed) -> dict[str, Any]:
    record, trial = result.record, result.trial
    about = {key: getattr(record, key) for key in ("id", "kind", "op", "kernel", "case", "origin", "config")}
    now = {"status": trial.status, "message": trial.message, "used": trial.used, "us": trial.us}
    return about | now | {"recorded_status": record.status, "recorded_us": record.us}


def _print(replayed: Sequence[Replayed], device: Device) -> None:
    now = [
        msgspec.structs.replace(r.record, status=r.trial.status, message=r.trial.message, used=r.trial.used)
        for r in replayed
    ]
    print_verdicts([record for record in now if record.kind == "test"], 0)
    changed = [result for result in replayed if result.trial.status != result.record.status]
    lines = [
        (r.record.id, f"{r.record.op}.{r.record.kernel}", r.record.case, *_outcomes(r), show_config(r.record.config))
        for r in replayed
        if r.record.kind != "test" or r.trial.status != r.record.status
    ]
    if lines:
        click.echo()
        print_table(["id", "kernel", "case", "recorded", "now", "config"], lines)
    if len(now) == 1 and now[0].kind != "test" and now[0].message:
        click.echo(now[0].message)
    differ = f"{len(changed)} verdicts differ from the record" if changed else "every verdict is as recorded"
    click.echo(f"\n{tally(record.status for record in now)} on {device}; {differ}")


def _outcomes(result: Replayed) -> list[str]:
    return [show_us(side.us) if side.us else side.status for side in (result.record, result.trial)]
