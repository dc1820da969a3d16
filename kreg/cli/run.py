import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

from kreg.cli.options import CommonOptions, common_options, target_option
from kreg.cli.output import print_json, print_table, progress, show_us
from kreg.cli.recording import Recording, record_options
from kreg.compile.layouts import CONVERSION
from kreg.compile.planner import Options
from kreg.compile.streaming import parse_size, show_size
from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.files import write_atomically
from kreg.core.trial import Trial
from kreg.frameworks import media
from kreg.frameworks.formats import readable
from kreg.frameworks.request import Request
from kreg.model_check.running import RunOutcome, RunSettings, run_graph
from kreg.model_check.subjects import open_subject

_FILE = click.Path(dir_okay=False, path_type=Path)
_TOP = 5


@click.command()
@click.argument("path", metavar="MODEL", required=False)
@click.option("--check", is_flag=True, help="Hold every layer to its reference and to the framework.")
@click.option("--profile", is_flag=True, help="Time each layer, and write a trace that Perfetto opens.")
@click.option("--trace", type=_FILE, metavar="FILE", help="Profile, and write the trace here, not to MODEL.trace.json.")
@click.option("--memory", metavar="SIZE", help="The most device memory to use, as in 64M.")
@click.option("--no-fuse", is_flag=True, help="Launch every op by itself.")
@click.option("--kernel", default="*", metavar="GLOB", help="Use kernels with such names wherever one applies.")
@click.option("--save-outputs", type=_FILE, metavar="FILE.npz", help="Write the outputs here.")
@target_option
@record_options
@common_options
def command(
    common: CommonOptions,
    recording: Recording,
    path: str | None,
    check: bool,
    profile: bool,
    trace: Path | None,
    memory: str | None,
    no_fuse: bool,
    kernel: str,
    save_outputs: Path | None,
) -> int:
    if bool(path) == bool(common.model):
        raise click.UsageError("name one model or pack")
    if common.shapes or len(common.batches) > 1:
        raise click.UsageError("run takes one model at one batch size: no --shapes, and one number for --batch")
    model, budget = Path(path or common.model or ""), None if memory is None else parse_size(memory)
    trace = trace or (Path(f"{model.resolve().stem}.trace.json") if profile else None)
    if not common.kernels(common.registry.names, kernel):
        raise KregError(f'no kernel matches "{kernel}"; `kreg list` shows them all')
    settings = RunSettings(common.timeout, check, bool(trace), batch=next(iter(common.batches), None), memory=budget)
    asked = (common.outputs, common.model_fn, common.gradients, common.allow_code)
    subject = open_subject(common.registry, Request(model, common.inputs, settings.batch, *asked), check)
    selector = common.selector.for_testing if check else common.selector
    with progress(None) as update:
        options = Options(common.precision, not no_fuse, kernel)
        outcome = run_graph(selector, subject, options, settings, lambda status: update(0, status))
    with recording.start(common) as recorder:
        times = dict(enumerate(outcome.layer_us))
        for index, stage in enumerate(outcome.batches.planned.schedule.stages):
            verdict = outcome.verdicts.layers[index]
            if index in times or verdict.status not in ("pass", "skip"):
                trial = Trial(verdict.status, verdict.message, used=verdict.used)
                recorder.add_layer(
                    stage.name, stage.problem, stage.kernel, stage.config, stage.plan, times.get(index), trial
                )
        recorder.exit = int(outcome.divergence is not None)
    trace = trace if outcome.layer_us else None
    if trace:
        with _writing(trace):
            write_atomically(trace, json.dumps(outcome.trace(str(common.device))).encode())
    if save_outputs and outcome.outputs:
        with _writing(save_outputs):
            media.write_arrays(save_outputs, outcome.outputs)
    document = _document(outcome, str(common.device), check) | {"trace": trace and readable(str(trace))}
    document |= {"unchecked": subject.unchecked * check, "slow_fallbacks": outcome.slow_fallbacks(common.registry)}
    if common.as_json:
        print_json(document)
    else:
        _print(document, check)
    return int(not document["ok"])


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KregError(f"{path}: cannot be written: {error.strerror}") from None


def _document(outcome: RunOutcome, device: str, checked: bool) -> dict[str, Any]:
    planned, divergence = outcome.batches.planned, outcome.divergence
    schedule, times = planned.schedule, dict(enumerate(outcome.layer_us))
    layers = [
        {"name": layer.name, "op": layer.title, "case": stage.problem.label, "kernel": stage.kernel}
        | {"config": stage.config, "launches": stage.launches, "nodes": layer.nodes, "rules": layer.rules}
        | {"layouts": {spec.name: spec.layout for spec in stage.plan.buffers if spec.layout}}
        | {"us": times.get(index), **asdict(outcome.verdicts.layers[index])}
        for index, (layer, stage) in enumerate(zip(planned.layers, schedule.stages, strict=True))
    ]
    outputs: dict[str, dict[str, Any]] = {}
    for key, array in outcome.outputs.items():
        verdict = outcome.verdicts.outputs.get(key)
        outputs[key] = {"shape": array.shape, "dtype": array.dtype.name, "drift": verdict and verdict.drift}
        outputs[key]["top"] = _top(array)
    memory = {"activations": schedule.activation_bytes, "largest_live_set": schedule.largest_live_set}
    return {
        "device": device,
        "launches": schedule.launches,
        "conversions": sum(stage.problem.op == CONVERSION for stage in schedule.stages),
        "ms": outcome.us and outcome.us / 1000,
        "ok": divergence is None,
        "checked": checked,
        "diverges": divergence and asdict(divergence),
        "samples": outcome.samples,
        "batch": outcome.batches.size,
        "memory": memory | {"weights": schedule.weight_bytes, "peak": schedule.peak_bytes},
        "outputs": outputs,
        "layers": layers,
    }


def _top(array: Array) -> list[int] | None:
    """The first sample's highest scores, for an output that looks like a row of scores for each sample."""
    if array.ndim != 2 or not array.size or array.shape[1] < 2:
        return None
    return np.argsort(-array[0].astype(np.float64), kind="stable")[:_TOP].tolist()


def _print(document: dict[str, Any], checked: bool) -> None:
    layers, memory, total = document["layers"], document["memory"], sum(row["us"] or 0 for row in document["layers"])
    if checked or total:
        header = [
            "layer",
            "op",
            "kernel",
            *["verdict", "allowance used", "drift"] * checked,
            *["time", "share"] * bool(total),
        ]
        print_table(header, [_cells(row, checked, total) for row in layers])
        click.echo()
    for key, output in document["outputs"].items():
        drift = output["drift"]
        notes = [f"{output['dtype']} {output['shape']}", output["top"] and f"highest at {output['top']}"]
        notes.append(drift is not None and (f"drift {drift:.2g}" if drift else "bit-exact"))
        click.echo(f"{key}: {', '.join(filter(None, notes))}")
    timed = f", {document['ms']:.2f} ms" if document["ms"] else ""
    click.echo(
        f"{document['samples']} sample(s) at batch {document['batch']}: {document['launches']} launches{timed} a batch"
    )
    if document["conversions"]:
        click.echo(f"conversions between layouts: {document['conversions']}")
    click.echo(f"device memory: {show_size(memory['peak'])}, of which activations {show_size(memory['activations'])}")
    if document["trace"]:
        click.echo(f"trace: {document['trace']} (open it in Perfetto)")
    if found := document["diverges"]:
        kernel = f" ({found['op']}, kernel {found['kernel']})" if found["op"] else ""
        click.secho(f"\n{found['status'].upper()}: the first layer to diverge is {found['layer']}{kernel}", fg="red")
        click.echo(f"  {found['message']}")
    else:
        holds = "every layer holds, as far as it was checked," if document["unchecked"] else "every layer holds"
        click.echo(f"{holds if checked else 'ran'} on {document['device']}")
    for gap in document["unchecked"]:
        click.secho(f"not checked: {gap}", fg="yellow")
    if slow := document["slow_fallbacks"]:
        click.secho(
            f"most of the time goes to fallback kernels, which are not written for speed: {', '.join(slow)}",
            fg="yellow",
        )


def _cells(row: dict[str, Any], checked: bool, total: float) -> list[str]:
    cells = [row["name"], row["op"], row["kernel"]]
    if checked:
        used, drift = row["used"], row["drift"]
        cells += [row["status"], "-" if used is None else f"{used:.0%}", "-" if drift is None else f"{drift:.2g}"]
    return cells + ([show_us(row["us"]), f"{row['us'] / total:.1%}"] if total else [])
