"""The four-channel-slice kernels on images and on buffers, beside kreg's portable kernels for dense tensors.

    python benchmarks/images.py resnet50_conv mobilenet_v1_conv --batch 8 --precision half

Every kernel runs its untuned configuration, and is checked before all are timed in turns. Repacking is not timed.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import contest
from dense import dense_cases, drop_vendor_kernels

from kreg.cases.references import reference
from kreg.check.choice import Choice
from kreg.core.device import Device
from kreg.core.dtypes import PRECISIONS
from kreg.core.plan import Plan
from kreg.core.problem import Problem
from kreg.registry import load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.session import Session
from kreg.tune.selection import Selector

STORAGES = {
    "images": {"STORAGE": "slices", "WEIGHTS": "image"},
    "image activations": {"STORAGE": "slices", "WEIGHTS": "buffer"},
    "buffers": {"STORAGE": "nc4hw4", "WEIGHTS": "buffer"},
}
_session = cache(Session.open)


def choices(selector: Selector, problem: Problem) -> dict[str, Choice]:
    first = selector.choose(problem, "slices*")
    found = {name: selector.choose(problem, first.kernel, {**first.config, **own}) for name, own in STORAGES.items()}
    return found | {"dense": selector.choose(problem)}


def build(device: Device, plan: Plan) -> None:
    for program in _session(device).build(plan):
        _session(device).save(program)


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    args = parser.parse_args()
    registry, device = load_registry(), pick_device(args.device)
    drop_vendor_kernels(registry)
    selector = Selector(registry, device)
    for table in args.tables:
        rows = [
            (case, choices(selector, case.problem)) for case in dense_cases(registry, table, args.batch, args.precision)
        ]
        plans = [choice.plan for _, row in rows for choice in row.values()]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(pool.map(build, [device] * len(plans), plans))
        totals = dict.fromkeys(rows[0][1], 0.0)
        for case, row in rows:
            inputs, entrants = case.inputs(), []
            for name, choice in row.items():
                entrants.append(contest.kreg_entrant(_session(device), choice.plan, case, inputs, choice.kernel.name))
                entrants[-1].name = name
            times = contest.race(
                entrants, reference(registry, case.problem, inputs)["y"].astype("float32"), args.precision, rounds=3
            )
            print(
                f"{case.name:46}", "  ".join(f"{name} {entry['us']:8.1f}" for name, entry in times.items()), flush=True
            )
            totals = {name: total + times[name]["us"] * case.count / 1e3 for name, total in totals.items()}
        about = f"{table}, batch {args.batch}, {args.precision}, on {device}"
        print(f"{about}:", ", ".join(f"{name} {ms:.3f} ms" for name, ms in totals.items()))
        contest.save(args.output, {"about": about, "ms": totals})


if __name__ == "__main__":
    main()
