"""ResNet-50 v1.5, whole, beside other libraries.

    python benchmarks/resnet50.py --peers tensorflow onnxruntime --budget 300
    python benchmarks/resnet50.py --batch 32 --precision fp16 --peers torch --budget 60

Weights are seeded, so nothing is downloaded. Each library's logits are held to a float64 evaluation of the unfused
graph. Weights are packed before the clock starts. On a CPU every library's time includes taking in the images and
handing back the logits; on a GPU both stay on the device.
"""

import importlib
from collections import Counter
from functools import partial
from typing import Any

import contest
import numpy as np
from resnet import kreg_net
from resnet.model import SIZE, ResNet50

from kreg.cases.fills import random_inputs
from kreg.compile.planner import Options, Planned, plan_graph
from kreg.core.case import Case
from kreg.core.dtypes import PRECISIONS
from kreg.graph.graph import Graph, is_view
from kreg.model_check.checking import drift_limit
from kreg.model_check.expectations import Expectations
from kreg.passes.fusion import fused
from kreg.passes.precision import with_precision
from kreg.registry import Registry, load_registry
from kreg.runtime import timing
from kreg.runtime.devices import pick_device
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session
from kreg.store.results import Results
from kreg.tune.selection import Selector

_DISTINCT_IMAGES = 3  # a batch repeats them, which keeps the float64 evaluation short


def tuning_cases(registry: Registry, net: Graph, precision: str) -> list[Case]:
    layers = with_precision(registry, fused(registry, net), precision).layers
    counts = Counter(layer.problem for layer in layers if not is_view(registry, layer))
    return [Case(problem, "table", partial(random_inputs, registry, problem), count=n) for problem, n in counts.items()]


def profile(registry: Registry, planned: Planned, pipeline: Pipeline) -> list[dict[str, Any]]:
    """One row for each distinct problem. Stages are timed in running order, so each sees its real inputs."""
    rows: dict[str, dict[str, Any]] = {}
    for layer, stage, executable in zip(planned.layers, planned.schedule.stages, pipeline.executables, strict=True):
        problem = stage.problem
        if problem.key in rows:
            rows[problem.key]["count"] += 1
            executable.enqueue()
            continue
        pipeline.session.finish()
        us, flops = timing.measure(pipeline.session.stopwatch(executable.enqueue)).us, registry.op_of(problem).flops
        nbytes = sum(tensor.size * tensor.itemsize for tensor in problem.tensors.values())
        rows[problem.key] = {"layer": layer.name, "op": layer.title, "count": 1, "us": us, "launches": stage.launches}
        rows[problem.key] |= {
            "gflops": flops(registry.scope(problem)) / us / 1e3 if flops else 0,
            "gbps": nbytes / us / 1e3,
        }
        rows[problem.key] |= {"kernel": stage.kernel, "config": stage.config}
    return list(rows.values())


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("--budget", type=float, dest="tune", metavar="SECONDS", help="the same as --tune")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    parser.add_argument("--peers", nargs="*", choices=("torch", "tensorflow", "onnxruntime"), default=[])
    args = parser.parse_args()

    registry, device, model = load_registry(), pick_device(args.device), ResNet50()
    net, distinct = kreg_net.build(registry, model, args.batch), min(args.batch, _DISTINCT_IMAGES)
    if args.tune:
        contest.tune(registry, device, tuning_cases(registry, net, args.precision), args.tune)
    samples = np.random.default_rng(0).standard_normal((distinct, SIZE, SIZE, 3), np.float32)
    small, repeats = kreg_net.build(registry, model, distinct), np.arange(args.batch) % distinct
    expected = Expectations(registry, small, {"images": samples}.get).value(small.outputs["logits"])[repeats]
    inputs, on_gpu = {"images": samples[repeats]}, device.kind == "gpu"

    planned = plan_graph(Selector(registry, device, Results()), net, Options(args.precision, separate_ports=on_gpu))
    schedule, session = planned.schedule, Session.open(device)
    pipeline = Pipeline(session, schedule)
    logits = pipeline(inputs)["logits"]
    watch = timing.Stopwatch(pipeline.enqueue if on_gpu else partial(pipeline, inputs), session.finish)
    entrants = [contest.Entrant("kreg", f"{schedule.launches} launches", logits, watch)]
    pipeline.write(inputs)
    rows = profile(registry, planned, pipeline)
    print(f"{'layer':24}{'op':26}count{'us':>9}{'GFLOP/s':>9}{'GB/s':>7}  kernel")
    for row in rows:
        config = " ".join(f"{name}={value}" for name, value in row["config"].items())
        figures = f"{row['count']:5}{row['us']:9.1f}{row['gflops']:9.0f}{row['gbps']:7.0f}"
        print(f"{row['layer']:24}{row['op']:26}{figures}  {row['kernel']} {config}", flush=True)
    total = sum(row["us"] * row["count"] for row in rows)
    print(f"{len(schedule.stages)} layers, {schedule.launches} launches; {total:.0f} us in all")

    for name in args.peers:
        entrants += importlib.import_module(f"resnet.{name}_net").entrants(
            model, inputs["images"], device, args.precision
        )
    # A whole model is held to the limit of `kreg run --check`, not to that of one op.
    contest.ERROR_LIMITS[args.precision] = drift_limit(args.precision)
    results = contest.race(entrants, expected, args.precision, warm_up=0.0 if on_gpu else 0.1)
    print(f"\nResNet-50 at batch {args.batch}, {args.precision}, on {device}")
    for name, result in results.items():
        ratio = f"kreg is {result['us'] / results['kreg']['us']:.2f}x as fast; " * (name != "kreg")
        print(f"{name:12}{result['us'] / 1000:9.3f} ms  {ratio}error {result['error']:.1e}; {result['setting']}")
    record = {"benchmark": "resnet50", "device": str(device), "batch": args.batch, "precision": args.precision}
    contest.save(args.output, record | {"launches": schedule.launches, "results": results, "layers": rows})


if __name__ == "__main__":
    main()
