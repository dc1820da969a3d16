"""Memory-bound ops on large tensors, as a share of the device's copy bandwidth.

    python benchmarks/bandwidth.py [OP...]

Bytes are each input read once and each output written once. The copy is timed in turns with every kernel.
A float64 reference of a whole tensor would take minutes, so each output is checked on its first and last slices.
"""

import tomllib
from dataclasses import replace
from pathlib import Path

import contest
import numpy as np

from kreg.cases.fills import finish_inputs
from kreg.cases.references import reference
from kreg.cases.tables import read_table, table_cases
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import PRECISIONS
from kreg.core.plan import Buffer, Launch, Plan, Program
from kreg.core.problem import Problem
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch, interleave
from kreg.store.results import Results
from kreg.tune.selection import Selector

SHAPES = Path(__file__).parent / "shapes"
COPY_BYTES = 1 << 29
_PERIOD = 1_000_003  # of the input data; a prime, so that no two rows are alike


def copy_watch(session: Session) -> Stopwatch:
    source = (
        "__kernel void copy(__global const uint4 *x, __global uint4 *y) { y[get_global_id(0)] = x[get_global_id(0)]; }"
    )
    buffers = (Buffer("x", "input", "uint8", COPY_BYTES), Buffer("y", "output", "uint8", COPY_BYTES))
    copy = Executable(
        session, Plan((Program(source),), buffers, (Launch(0, "copy", ("x", "y"), (COPY_BYTES // 16,), (256,)),))
    )
    session.upload(copy.buffers["x"], np.resize(np.random.default_rng(0).random(_PERIOD), COPY_BYTES // 8))
    return session.stopwatch(copy.enqueue)


def slices_error(registry: Registry, problem: Problem, inputs: Arrays, output: Array) -> float:
    """Holds the first and last indices of the leading axis to the reference."""
    lead, ends = next(iter(inputs.values())), [0, -1]
    if len(lead) > 2 and len(lead) == len(output):
        inputs = {k: v[ends] if v.ndim == lead.ndim and len(v) == len(lead) else v for k, v in inputs.items()}
        specs = {name: replace(problem.inputs[name], shape=array.shape) for name, array in inputs.items()}
        problem, output = registry.problem(problem.op, specs, problem.attrs), output[ends]
    return contest.relative_error(output, next(iter(reference(registry, problem, inputs).values())))


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    args = parser.parse_args()
    registry, device = load_registry(), pick_device(args.device)
    cases = [
        case
        for work in tomllib.loads((SHAPES / "bandwidth.toml").read_text())["work"]
        if not args.ops or work["op"] in args.ops
        for case in table_cases(
            registry, registry.op(work["op"]), read_table(SHAPES / work["table"]), (), args.precision
        )
    ]
    if args.tune:
        contest.tune(registry, device, cases, args.tune)
    session, selector = Session.open(device), Selector(registry, device, Results())
    copy, rows = copy_watch(session), []
    data = np.resize(np.random.default_rng(1).standard_normal(_PERIOD, np.float32) + 0.25, 1 << 28)
    for case in cases:
        problem, choice = case.problem, selector.choose(case.problem)
        values = {name: data[index:][: tensor.size] for index, (name, tensor) in enumerate(problem.inputs.items())}
        inputs = finish_inputs(registry, problem, values)
        entrant = contest.kreg_entrant(session, choice.plan, case, inputs, choice.kernel.name)
        if (
            not (error := slices_error(registry, problem, inputs, entrant.output))
            <= contest.ERROR_LIMITS[args.precision]
        ):
            raise SystemExit(f"{choice.kernel} is wrong on {case.name}: relative error {error:.2g}")
        own, copying = interleave([entrant.watch, copy], 0.03)
        rate = sum(tensor.size * tensor.itemsize for tensor in problem.tensors.values()) / own.us / 1e3
        limit = 2 * COPY_BYTES / copying.us / 1e3
        rows.append({"op": problem.op, "case": case.name, "us": own.us, "gbps": rate, "share": rate / limit})
        print(f"{problem.op:22} {case.name:46} {own.us:8.1f} us {rate / limit:4.0%} of {limit:.0f} GB/s", flush=True)
    ops = dict.fromkeys(row["op"] for row in rows)
    summary = {op: round(contest.geometric_mean(row["share"] for row in rows if row["op"] == op), 3) for op in ops}
    summary["all"] = round(contest.geometric_mean(row["share"] for row in rows), 3)
    print(f"geometric means on {device}: {summary}")
    about = {"table": "bandwidth", "precision": args.precision, "device": str(device)}
    contest.save(args.output, about | {"summary": summary, "rows": rows})


if __name__ == "__main__":
    main()
