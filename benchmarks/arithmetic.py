"""Half, mixed and int8 arithmetic beside kreg's portable fp32 kernels, on a GPU without its tensor cores.

    python benchmarks/arithmetic.py gemm resnet50_conv --batch 32 --tune 20

Each row runs at every precision on the same values, and is checked before the precisions are timed in turns. int8 has
a scale for each channel and a bias, and must be exact. Ratios are fp32's time over the other's.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import contest
import numpy as np
from dense import dense_cases, drop_vendor_kernels

from kreg.cases.fills import random_inputs
from kreg.cases.references import reference
from kreg.core.case import Array, Arrays, Case
from kreg.core.problem import Quant, Tensor
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.session import Session
from kreg.runtime.timing import Timing
from kreg.store.results import Results
from kreg.tune.selection import Selector

# Limits on |output - reference| / |reference|. Half's grows with the root of a sum's length.
ERROR_LIMITS = {"fp32": 5e-5, "mixed": 3e-3, "half": 2e-2, "int8": 0.0}


def quantised(registry: Registry, case: Case) -> Case:
    problem = case.problem
    (x_name, x), (w_name, w) = problem.inputs.items()
    count = w.shape[-1]
    scales = np.linspace(0.002, 0.004, count, dtype=np.float32) / np.float32(math.sqrt(w.size / count))
    activations = Quant((2.0**-5,), (-3,))
    inputs = {
        x_name: Tensor(x.shape, "int8", quant=activations),
        w_name: Tensor(w.shape, "int8", True, Quant(tuple(scales.tolist()), (0,) * count, w.rank - 1)),
        "bias": Tensor((count,), "int32", True),
    }
    attrs = {name: value for name, value in problem.attrs.items() if name != "data_format"}
    problem = registry.problem(problem.op, inputs, attrs, output_quant=Quant((2.0**-7,), (5,)))
    return replace(case, problem=problem, inputs=partial(random_inputs, registry, problem))


def rows_of(registry: Registry, table: str, batch: int) -> Iterator[dict[str, Case]]:
    batch = batch if dense_cases(registry, table, 1)[0].problem.op == "Conv2D" else 1
    columns = [dense_cases(registry, table, batch, precision) for precision in ("fp32", "mixed", "half")]
    for single, mixed, half in zip(*columns, strict=True):
        yield {"fp32": single, "mixed": mixed, "half": half, "int8": quantised(registry, single)}


def prepare(registry: Registry, row: dict[str, Case]) -> dict[str, tuple[Arrays, Array]]:
    halves, integers = row["half"].inputs(), row["int8"].inputs()
    singles = {name: array.astype(np.float32) for name, array in halves.items()}
    expected = reference(registry, row["fp32"].problem, singles)["y"].astype(np.float32)
    exact = reference(registry, row["int8"].problem, integers)["y"].astype(np.float32)
    return {
        "fp32": (singles, expected),
        "mixed": (halves, expected),
        "half": (halves, expected),
        "int8": (integers, exact),
    }


def measure(selector: Selector, session: Session, row: dict[str, Case], data: dict[str, Any]) -> dict[str, Any]:
    entrants = {}
    for name, case in row.items():
        choice, (inputs, expected) = selector.choose(case.problem), data[name]
        setting = " ".join([choice.kernel.name, *(f"{key}={value}" for key, value in choice.config.items())])
        entrants[name] = contest.kreg_entrant(session, choice.plan, case, inputs, setting)
        if not (error := contest.relative_error(entrants[name].output, expected)) <= ERROR_LIMITS[name]:
            raise SystemExit(f"{case.name} at {name} ({setting}) is wrong: relative error {error:.2g}")
    rounds = [[entrant.watch.sample() for entrant in entrants.values()] for _ in range(7)]
    return {
        name: {"us": Timing.of(list(samples)).us, "setting": entrant.setting}
        for (name, entrant), samples in zip(entrants.items(), zip(*rounds, strict=True), strict=True)
    }


def summarise(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    totals = {name: sum(row["times"][name]["us"] * row["count"] for row in rows) for name in ERROR_LIMITS}
    summary = {}
    for name, total in totals.items():
        mean = contest.geometric_mean(row["times"]["fp32"]["us"] / row["times"][name]["us"] for row in rows)
        summary[name] = {"ms": total / 1e3, "by_count": totals["fp32"] / total, "geometric_mean": mean}
    return summary


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--batch", type=int, default=1, help="for convolutions")
    args = parser.parse_args()

    registry, device = load_registry(), pick_device(args.device)
    drop_vendor_kernels(registry)
    tables = {table: list(rows_of(registry, table, args.batch)) for table in args.tables}
    every_row = [row for rows in tables.values() for row in rows]
    for name in ERROR_LIMITS if args.tune else ():
        contest.tune(registry, device, [row[name] for row in every_row], args.tune)
    selector, session = Selector(registry, device, Results()), Session.open(device)
    with ThreadPoolExecutor(8) as pool:
        prepared = iter(list(pool.map(partial(prepare, registry), every_row)))
    for table, rows in tables.items():
        results = []
        for row in rows:
            times = measure(selector, session, row, next(prepared))
            results.append({"case": row["fp32"].name, "count": row["fp32"].count, "times": times})
            ratios = (f"{name} {times['fp32']['us'] / times[name]['us']:4.2f}x" for name in list(times)[1:])
            print(f"{row['fp32'].name:46} fp32 {times['fp32']['us']:7.1f} us", *ratios, sep="  ", flush=True)
        summary = summarise(results)
        for name, figures in summary.items():
            print(f"{table} on {device.name}, {name}:", *(f"{key} {value:.3g}" for key, value in figures.items()))
        contest.save(args.output, {"table": table, "device": str(device), "summary": summary, "rows": results})


if __name__ == "__main__":
    main()
