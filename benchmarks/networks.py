"""Whole networks from their usual exporters, through `kreg.load`, each beside its peers.

    python benchmarks/networks.py --precision fp16 fp32 --jobs 14       # a GPU, against torch.compile
    python benchmarks/networks.py minilm mobilenet_v2.int8 my.tflite    # a CPU, against ONNX Runtime and XNNPACK

NAME is PyTorch's network, exported to ONNX; any of torchvision's classifiers will do.
NAME.tflite and NAME.int8 are Keras's, converted to TFLite. Weights are
seeded, so nothing is downloaded. Every output is checked before it is timed: against PyTorch in float64, or against
LiteRT's reference kernels; an .onnx file against ONNX Runtime.
Times are by the wall clock, from Python. On a CPU they include taking in the inputs and
handing back the output; on a GPU both stay on the device.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import contest
import numpy as np
from network.subjects import Subject, subject

import kreg
from kreg.core.dtypes import PRECISIONS
from kreg.runtime.devices import pick_device
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch

ON_GPUS = ("resnet50", "mobilenet_v3", "efficientnet_b0", "convnext", "vit", "bert", "llama")
IN_FLOAT = ("mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "minilm", "vit")
ON_CPUS = (*(name + form for name in IN_FLOAT for form in ("", ".tflite")), "mobilenet_v2.int8", "resnet50.int8")
# A whole network is held to the drift that `kreg run --check` allows, not to the limit of one op.
DRIFT = {"fp32": 2.4e-4, "tf32": 2.2e-2, "fp16": 2.2e-2, "bf16": 6.3e-2}
_ROUNDED_OTHERWISE = 0.25  # XNNPACK is off by a step here and there, which a chain of 8-bit layers magnifies


def kreg_entrant(network: Subject, precision: str, device: str | None, gpu: bool) -> contest.Entrant:
    model = kreg.load(network.path, precision=precision, device=device)
    if not gpu:
        for _ in range(3):  # by when the launches are joined
            output, *_ = model(*network.inputs).values()
        return contest.Entrant("kreg", "", output, Stopwatch(partial(model, *network.inputs), lambda: None))
    import pyopencl.array

    queue = Session.open(pick_device(device)).queue
    inputs = [pyopencl.array.to_device(queue, x) for x in network.inputs]
    output, *_ = model(*inputs).values()
    return contest.Entrant("kreg", "", output.get(), Stopwatch(partial(model, *inputs), queue.finish))


def run_report(network: Subject, precision: str, args: argparse.Namespace) -> dict[str, Any]:
    """What `kreg run` says of the same file."""
    command = [sys.executable, "-m", "kreg", "run", str(network.path), "--precision", precision, "--json"]
    command += ["--check"] * args.check + ["--device", args.device] * bool(args.device)
    command += ["--profile", "--trace", str(args.folder / f"{network.path.stem}.trace.json")] * args.profile
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def measure(name: str, precision: str, args: argparse.Namespace, ready: Any, turn: Any) -> dict[str, Any]:
    """Networks are prepared side by side. Once all are `ready`, each is timed in its `turn`."""
    row: dict[str, Any] = {"network": name, "precision": precision}
    try:
        device = pick_device(args.device)
        gpu = device.kind == "gpu"
        network = subject(name, args.folder, args.batch or (8 if gpu else 1), precision, gpu, device.compute_units)
        entrants = [kreg_entrant(network, precision, args.device, gpu), *(() if args.alone else network.peers())]
        if args.check and not args.profile:
            row["run"] = run_report(network, precision, args)
    except Exception:
        return row | {"error": traceback.format_exc()}
    finally:
        ready.wait()
    quantized = network.expected.dtype.kind != "f"
    if quantized and not np.array_equal(entrants[0].output, network.expected):
        return row | {"error": "kreg is not bit-exact with LiteRT's reference kernels"}
    contest.ERROR_LIMITS[precision] = _ROUNDED_OTHERWISE if quantized or network.requantizes else DRIFT[precision]
    with turn:
        try:
            expected = network.expected.astype(np.float32)
            row["times"] = contest.race(entrants, expected, precision, 0.01 if gpu else 0.1, args.rounds)
            if args.profile:
                row["run"] = run_report(network, precision, args)
        except (SystemExit, RuntimeError) as error:
            row["error"] = str(error)
    return row


def ratio(row: dict[str, Any]) -> float | None:
    """kreg's speed over that of the fastest peer."""
    theirs = [entry["us"] for name, entry in row.get("times", {}).items() if name != "kreg"]
    return min(theirs) / row["times"]["kreg"]["us"] if theirs else None


def show(row: dict[str, Any]) -> None:
    times = "  ".join(f"{name} {t['us'] / 1e3:.3f} ms ({t['error']:.0e})" for name, t in row.get("times", {}).items())
    lead = f"{speed:5.2f}x" if (speed := ratio(row)) else ""
    print(f"{Path(row['network']).name:24}{row['precision']:6}{lead:8}{times}{row.get('error', '')}", flush=True)
    if run := row.get("run"):
        memory, by_op = run["memory"], Counter[str]()
        verdict = ("--check holds; " if run["ok"] else f"--check FAILS at {run['diverges']}; ") * run["checked"]
        share = memory["activations"] / memory["largest_live_set"]
        print(f"    {verdict}{run['launches']} launches; activations are {share:.2f} of the largest live set")
        for layer in run["layers"]:
            by_op[layer["op"].partition("+")[0]] += layer["us"] or 0
        if by_op.total():
            print("   ", ", ".join(f"{op} {us:.0f} us" for op, us in by_op.most_common(6)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("networks", nargs="*", help="the default depends on the kind of device")
    add("--device", help="part of a platform or device name")
    add("--precision", nargs="+", choices=PRECISIONS, default=["fp32"])
    add("--batch", type=int, help="of PyTorch's networks; the default is 8 on a GPU and 1 on a CPU")
    add("--jobs", type=int, default=1, help="networks that are prepared at once")
    add("--rounds", type=int, default=5, help="turns of three samples; more for a noisy machine")
    add("--folder", type=Path, default=Path(tempfile.gettempdir(), "kreg-networks"), help="keeps the exported files")
    add("--alone", action="store_true", help="leave out the peers")
    add("--check", action="store_true", help="also hold each layer to `kreg run --check`")
    add("--profile", action="store_true", help="also give kreg's time by op")
    add("--output", type=Path, metavar="FILE", help="append the results, as lines of JSON")
    args = parser.parse_args()

    device, spawn = pick_device(args.device), multiprocessing.get_context("spawn")
    args.folder.mkdir(parents=True, exist_ok=True)
    names = args.networks or (ON_GPUS if device.kind == "gpu" else ON_CPUS)
    work, rows = [(name, precision) for precision in args.precision for name in names], []
    print(f"On {device}. In brackets is each output's relative error.")
    with spawn.Manager() as manager:
        for first in range(0, len(work), args.jobs):
            together = work[first : first + args.jobs]
            ready, turn = manager.Barrier(len(together)), manager.Lock()
            with ProcessPoolExecutor(len(together), spawn) as pool:
                for future in [pool.submit(measure, *item, args, ready, turn) for item in together]:
                    rows.append(future.result())
                    show(rows[-1])
                    contest.save(args.output, {"benchmark": "networks", "device": str(device)} | rows[-1])
    for precision in args.precision:
        if ratios := [speed for row in rows if row["precision"] == precision and (speed := ratio(row))]:
            print(f"{precision}: {contest.geometric_mean(ratios):.2f}x, from {min(ratios):.2f}x to {max(ratios):.2f}x")
    if any("error" in row or not row.get("run", {"ok": True})["ok"] for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
