import contextlib
import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

from kreg.cases.models import open_model
from kreg.cli.options import Common, common_options
from kreg.cli.output import print_json, print_table, progress, show_us
from kreg.cli.recording import Recording, record_options
from kreg.core.case import Array, Arrays
from kreg.core.errors import KregError
from kreg.core.files import write_atomically
from kreg.frameworks import media
from kreg.frameworks.inputs import Slot, feed, files_named
from kreg.frameworks.request import Request
from kreg.graph.net import Net
from kreg.graph.planner import Options
from kreg.graph.reading import read_net
from kreg.graph.running import Outcome, Wanted, captured_inputs, run_net
from kreg.graph.streaming import OtherShape, Streamer, parse_size, show_size
from kreg.store import blobs
from kreg.store.pack import Pack, is_pack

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
@record_options
@common_options
def command(
    common: Common,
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
    wanted = Wanted(common.timeout, check, bool(trace), batch=next(iter(common.batches), None))
    options, limit = Options(common.precision, not no_fuse, kernel), blobs.limit_bytes()
    try:
        outcome = _run(common, model, None, options, budget, wanted)
    except OtherShape:
        if not wanted.batch or is_pack(model):
            raise
        outcome = _run(common, model, wanted.batch, options, budget, wanted)
    blobs.trim(limit)
    with recording.start(common) as recorder:
        for stage, us in zip(outcome.batches.planned.schedule.stages, outcome.layer_us, strict=False):
            recorder.add_layer(stage.name, stage.problem, stage.kernel, stage.config, stage.plan, us)
        recorder.exit = int(outcome.divergence is not None)
    trace = trace if outcome.layer_us else None
    if trace:
        _write(trace, json.dumps(outcome.trace(str(common.device))).encode())
    if save_outputs and outcome.outputs:
        _write(save_outputs, _npz(outcome.outputs))
    document = _document(outcome, str(common.device), check) | {"trace": trace and str(trace)}
    if common.as_json:
        print_json(document)
    else:
        _print(document, check)
    return int(not document["ok"])


def _run(
    common: Common, model: Path, batch: int | None, options: Options, memory: int | None, wanted: Wanted
) -> Outcome:
    texts = () if is_pack(model) else common.inputs
    asked = {"outputs": common.outputs, "model_fn": common.model_fn, "gradients": common.gradients}
    pack = open_model(model, texts, common.registry, batch=batch, allow_code=common.allow_code, **asked)  # type: ignore[arg-type]
    assert pack
    net = read_net(common.registry, pack)
    names = {kernel.name for op in common.registry.names for kernel in common.registry.kernels(op, options.kernel)}
    if not names:
        raise KregError(f'no kernel matches "{options.kernel}"; `kreg list` shows them all')
    inputs = _inputs(common, model, net, pack)
    with progress(None) as update:
        streamer = Streamer(common.selector, net, options, memory)
        return run_net(streamer, inputs, wanted, pack, lambda status: update(0, status))


def _inputs(common: Common, model: Path, net: Net, pack: Pack) -> Arrays:
    """A capture takes only as many samples as the model's own batch holds; a run takes them all."""
    inputs = captured_inputs(net, pack)
    tensors = {key: net.tensors[name] for key, name in net.inputs.items()}
    slots = [Slot(key, t.shape and (None, *t.shape[1:]), t.dtype, t.quant) for key, t in tensors.items()]
    if is_pack(model):
        return feed(slots, Request(model, common.inputs)).arrays if common.inputs else inputs
    arrays = tuple(item for item in common.inputs if any(media.kind_of(f) == "numpy" for f in files_named([item])))
    with contextlib.suppress(KregError):
        if arrays and len(arrays) == len(slots):
            return feed(slots, Request(model, arrays)).arrays
    return inputs


def _npz(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    plain = {key: a.astype(np.float32) if a.dtype.name == "bfloat16" else a for key, a in arrays.items()}
    np.savez(buffer, **plain)  # type: ignore[arg-type]
    return buffer.getvalue()


def _write(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise KregError(f"{path}: cannot be written: {error.strerror}") from None


def _document(outcome: Outcome, device: str, checked: bool) -> dict[str, Any]:
    planned, divergence = outcome.batches.planned, outcome.divergence
    schedule, times = planned.schedule, dict(enumerate(outcome.layer_us))
    layers = [
        {"name": layer.name, "op": layer.title, "case": stage.problem.label, "kernel": stage.kernel}
        | {"config": stage.config, "launches": stage.launches, "nodes": layer.nodes, "rules": layer.rules}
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
    click.echo(f"device memory: {show_size(memory['peak'])}, of which activations {show_size(memory['activations'])}")
    if document["trace"]:
        click.echo(f"trace: {document['trace']} (open it in Perfetto)")
    if found := document["diverges"]:
        kernel = f" ({found['op']}, kernel {found['kernel']})" if found["op"] else ""
        click.secho(f"\n{found['status'].upper()}: the first layer to diverge is {found['layer']}{kernel}", fg="red")
        click.echo(f"  {found['message']}")
    else:
        click.echo(f"{'every layer holds' if checked else 'ran'} on {document['device']}")


def _cells(row: dict[str, Any], checked: bool, total: float) -> list[str]:
    cells = [row["name"], row["op"], row["kernel"]]
    if checked:
        used, drift = row["used"], row["drift"]
        cells += [row["status"], "-" if used is None else f"{used:.0%}", "-" if drift is None else f"{drift:.2g}"]
    return cells + ([show_us(row["us"]), f"{row['us'] / total:.1%}"] if total else [])
