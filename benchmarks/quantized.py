"""Quantised convolution, or whole quantised models, beside LiteRT on the CPU.

    python benchmarks/quantized.py resnet50_conv --tune 240
    python benchmarks/quantized.py mobilenet_v1_conv --dtype uint8
    python benchmarks/quantized.py model.tflite --tune 60

Each row of a shape table becomes a one-layer model, with SAME padding where the row pads. kreg's outputs must equal
those of LiteRT's reference kernels. LiteRT is timed with XNNPACK, its default, and with its built-in optimised
kernels, each at its best number of threads; "off by" is the greatest distance of its outputs from the reference's.
"""

import tempfile
from pathlib import Path
from typing import Any

import contest
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from kreg.capture.models import open_model
from kreg.cases.captured import captured_cases
from kreg.cases.tables import read_table
from kreg.compile.planner import Options, plan_graph
from kreg.core.problem import Quant
from kreg.frameworks.tflite.model import LiteModel as Model
from kreg.importers.packs import read_pack
from kreg.registry import load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch
from kreg.store.pack import Pack
from kreg.store.results import Results
from kreg.tune.selection import Selector

PEERS = {"xnnpack": OpResolverType.AUTO, "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}
WARM_UP = 0.02  # seconds


def convolution(row: dict[str, int], dtype: str, batch: int) -> bytes:
    """int8 has a scale for each channel and uint8 one for all, as their converters make them."""
    rng, model, middle = np.random.default_rng(0), Model(), 128 * (dtype == "uint8")
    size, stride, filters = row["kernel"], row.get("stride", 1), row["out_channels"]
    shape = (filters, size, size, row["in_channels"])
    count = filters if dtype == "int8" else 1
    scales = (rng.uniform(0.002, 0.004, count) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
    activations = Quant((2.0**-5,), (middle - 128,))
    x = model.add_tensor("x", (batch, row["height"], row["width"], row["in_channels"]), dtype, activations)
    weights = (rng.integers(-127, 128, shape) + middle).astype(dtype)
    w = model.add_constant("w", weights, Quant(tuple(scales.tolist()), (middle + 3 * (dtype == "uint8"),) * count, 0))
    bias_quant = Quant(tuple((scales * 2.0**-5).tolist()), (0,) * count, 0)
    bias = model.add_constant("bias", rng.integers(-9000, 9000, filters).astype(np.int32), bias_quant)
    extents = [-(-(row[axis] - (0 if row.get("pad") else size - 1)) // stride) for axis in ("height", "width")]
    y = model.add_tensor("y", (batch, *extents, filters), dtype, activations)
    options = {"padding": "SAME" if row.get("pad") else "VALID", "stride_h": stride, "stride_w": stride}
    model.add_operator("CONV_2D", [x, w, bias], [y], "Conv2DOptions", fused_activation_function="RELU", **options)
    model.graph.inputs, model.graph.outputs = [x], [y]
    return model.to_bytes()


def measure(path: Path, pack: Pack, selector: Selector, session: Session, kernel: str) -> dict[str, Any]:
    """Neither side's time includes packing weights or copying inputs and outputs."""
    ((key, source),), (result,) = pack.graph.inputs.items(), pack.graph.outputs.values()
    x, expected = pack.array(source), pack.array(result)
    options = Options(kernel=kernel, separate_ports=True)
    schedule = plan_graph(selector, read_pack(selector.registry, pack), options).schedule
    pipeline = Pipeline(session, schedule)
    (output,) = pipeline({key: x}).values()
    if not np.array_equal(output, expected):
        raise SystemExit(f"{path.name}: kreg's output is not that of LiteRT's reference kernels")
    stage, *others = schedule.stages
    setting = f"{schedule.launches} launches" if others else f"{stage.kernel} {stage.config}"
    entrants = [contest.Entrant("kreg", setting, expected, session.stopwatch(pipeline.enqueue))]
    off_by = {}
    for name, resolver in PEERS.items():
        for threads in sorted({1, selector.device.compute_units}):
            peer = Interpreter(model_path=str(path), num_threads=threads, experimental_op_resolver_type=resolver)
            peer.allocate_tensors()
            peer.set_tensor(peer.get_input_details()[0]["index"], x)
            peer.invoke()
            theirs = peer.get_tensor(peer.get_output_details()[0]["index"])
            off_by[name] = float(np.abs(theirs.astype(float) - expected).max())
            # Their rounding is reported rather than judged, so the race is given the reference's values.
            entrants.append(contest.Entrant(name, f"{threads} threads", expected, Stopwatch(peer.invoke, lambda: None)))
    results = contest.race(entrants, expected.astype(np.float32), "fp32", WARM_UP)
    return {
        name: {"us": r["us"], "setting": r["setting"], "off_by": off_by.get(name, 0)} for name, r in results.items()
    }


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("sources", nargs="+", metavar="TABLE|MODEL.tflite")
    parser.add_argument("--dtype", choices=["int8", "uint8"], default="int8", help="for a table")
    parser.add_argument("--batch", type=int, default=1, help="for a table")
    parser.add_argument("--kernel", default="*", metavar="GLOB")
    args = parser.parse_args()

    registry, device = load_registry(), pick_device(args.device)
    with tempfile.TemporaryDirectory() as folder:
        counts = {Path(source): 1 for source in args.sources if source.endswith(".tflite")}
        for table in (read_table(source) for source in args.sources if not source.endswith(".tflite")):
            for row in ({name: int(value) for name, value in cells.items()} for cells in table.rows.values()):
                name = "{height}x{width}x{in_channels}-{out_channels}-k{kernel}".format(**row)
                path = Path(folder, f"{name}s{row.get('stride', 1)}.tflite")
                path.write_bytes(convolution(row, args.dtype, args.batch))
                counts[path] = counts.get(path, 0) + row.get("count", 1)
        packs = {path: open_model(path, (), registry) for path in counts}
        if args.tune:
            cases = [case for pack in packs.values() for case in captured_cases(registry, pack)[0]]
            contest.tune(registry, device, cases, args.tune)
        selector, session = Selector(registry, device, Results()), Session.open(device)
        rows = []
        for path, count in counts.items():
            results = measure(path, packs[path], selector, session, args.kernel)
            rows.append({"case": path.stem, "count": count} | results)
            peers = [f"{name} {results[name]['us']:8.1f} (off by {results[name]['off_by']:g})" for name in PEERS]
            print(f"{path.stem:34} kreg {results['kreg']['us']:8.1f} us", *peers, results["kreg"]["setting"], sep="  ")
    totals = {name: sum(row[name]["us"] * row["count"] for row in rows) for name in ("kreg", *PEERS)}
    ratios = [f"{totals[name] / totals['kreg']:.2f}x {name}'s speed" for name in PEERS]
    print(f"by count: kreg {totals['kreg'] / 1e3:.3f} ms on {device}; {', '.join(ratios)}")
    contest.save(args.output, {"device": str(device), "arguments": args.sources, "totals": totals, "rows": rows})


if __name__ == "__main__":
    main()
