"""Conv2D, MatMul and Attention beside other libraries, on a shape table.

    python benchmarks/dense.py resnet50_conv --batch 32 --precision fp16 --peers torch --tune 60
    python benchmarks/dense.py gemm --peers numpy
    python benchmarks/dense.py benchmarks/shapes/attention.csv --precision fp16 --peers torch

Convolution tables are summed by count; for the others the ratios' geometric mean is given.
"""

import importlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import contest

from kreg.cases.references import reference
from kreg.cases.tables import mismatch, read_table, table_cases
from kreg.core.case import Array, Arrays, Case
from kreg.core.dtypes import PRECISIONS
from kreg.records.limits import device_limits
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.session import Session
from kreg.store.results import Results
from kreg.tune.selection import Selector

PEERS = ("torch", "tensorflow", "onnxruntime", "numpy", "clblast", "tinygrad")


def drop_vendor_kernels(registry: Registry) -> None:
    for kernels in registry.declared_kernels.values():
        for name in [name for name, kernel in kernels.items() if "device.sm" in str(kernel.table.when)]:
            del kernels[name]
        for kernel in kernels.values():
            kernel.prefer = tuple(rule for rule in kernel.prefer if "device.sm" not in rule.text)


def dense_cases(registry: Registry, name: str, batch: int, precision: str = "fp32") -> list[Case]:
    table = read_table(name)
    op = next(op for op in map(registry.op, ("MatMul", "Conv2D", "Attention")) if not mismatch(op, table))
    return table_cases(registry, op, table, [batch], precision)


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("table")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
    parser.add_argument("--portable", action="store_true", help="leave out kreg's NVIDIA kernels")
    parser.add_argument("--untuned", action="store_true", help="also time what kreg runs with no stored winners")
    parser.add_argument("--mean", action="store_true", help="give the geometric mean for convolutions too")
    parser.add_argument("--beside", metavar="HOME", help="also time the winners stored in another KREG_HOME")
    parser.add_argument("--rounds", type=int, default=5, help="turns of three samples; more for a noisy machine")
    args = parser.parse_args()

    registry, device = load_registry(), pick_device(args.device)
    if args.portable:
        drop_vendor_kernels(registry)
    cases = dense_cases(registry, args.table, args.batch, args.precision)
    op = registry.op_of(cases[0].problem)
    if args.tune:
        contest.tune(registry, device, cases, args.tune)
    peak = device_limits(device).gflops
    session, selector = Session.open(device), Selector(registry, device, Results())
    others = {"untuned": selector.without_winners} if args.untuned else {}
    if args.beside:
        with mock.patch.dict(os.environ, KREG_HOME=args.beside):
            others["beside"] = Selector(registry, device, Results())
    peers = [importlib.import_module(f"peers.{name}_peer") for name in args.peers]

    def prepare(case: Case) -> tuple[Arrays, Array]:
        inputs = case.inputs()
        return inputs, reference(registry, case.problem, inputs)["y"].astype("float32")

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        prepared = list(pool.map(prepare, cases))
    rows = []
    for case, (inputs, expected) in zip(cases, prepared, strict=True):
        scope, choice = registry.scope(case.problem), selector.choose(case.problem)
        setting = " ".join([choice.kernel.name, *(f"{name}={value}" for name, value in choice.config.items())])
        entrants = [contest.kreg_entrant(session, choice.plan, case, inputs, setting)]
        for name, other in others.items():
            entrants.append(contest.kreg_entrant(session, other.choose(case.problem).plan, case, inputs, ""))
            entrants[-1].name = name
        entrants += [entrant for peer in peers for entrant in peer.entrants(session, scope, inputs)]
        times = contest.race(entrants, expected, args.precision, 0.02 if device.kind == "cpu" else 0.0, args.rounds)
        assert op.flops
        rate = op.flops(scope) / times["kreg"]["us"] / 1e3
        rows.append({"case": case.name, "count": case.count, "gflops": rate, "times": times})
        columns = "  ".join(f"{name} {entry['us']:8.1f}" for name, entry in times.items())
        ratio = f"{_best_peer(times) / times['kreg']['us']:5.2f}x" if _best_peer(times) else ""
        print(f"{case.name:43} {columns} us {ratio} {rate / peak:4.0%} of fp32 FMA peak  {setting}", flush=True)

    summary = _summarise(rows, by_count=op.name == "Conv2D" and not args.mean)
    print(f"{args.table}, batch {args.batch}, {args.precision}, on {device} (peak {peak:.0f} GFLOP/s): {summary}")
    about = {key: getattr(args, key) for key in ("table", "batch", "precision", "portable")}
    contest.save(args.output, about | {"device": str(device), "peak_gflops": peak, "summary": summary, "rows": rows})


def _best_peer(times: dict[str, Any]) -> float | None:
    return min((entry["us"] for name, entry in times.items() if name in PEERS), default=None)


def _summarise(rows: list[dict[str, Any]], by_count: bool) -> dict[str, Any]:
    """kreg's speed relative to each peer, and to the fastest peer shape by shape, over the shapes that it ran."""
    summary: dict[str, Any] = {"kreg_ms": round(sum(r["times"]["kreg"]["us"] * r["count"] for r in rows) / 1e3, 3)}
    for name in [*sorted({name for row in rows for name in row["times"]} - {"kreg"}), "fastest peer"]:
        theirs = [
            row["times"].get(name, {}).get("us") if name != "fastest peer" else _best_peer(row["times"]) for row in rows
        ]
        pairs = [
            (us * r["count"], r["times"]["kreg"]["us"] * r["count"]) for us, r in zip(theirs, rows, strict=True) if us
        ]
        if pairs:
            total, own = (sum(column) for column in zip(*pairs, strict=True))
            ratio = total / own if by_count else contest.geometric_mean(peer / kreg for peer, kreg in pairs)
            summary[name] = {"ms": round(total / 1e3, 3), "ratio": round(ratio, 3), "shapes": len(pairs)}
    return summary


if __name__ == "__main__":
    main()
