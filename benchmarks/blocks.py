"""Products with block-quantised weights, as a share of the device's copy bandwidth.

    python benchmarks/blocks.py [--model llama_8b|smollm2_135m] [--format Q4_0] [--precision fp16] [--rows 1]

Each product cycles through copies of its weights that together exceed the cache, as the layers of a model do.
Bytes are the weights as GGUF stores them. The copy is timed in turns with every product, and counts both directions.
"""

import contest
import numpy as np
from bandwidth import COPY_BYTES, copy_watch

from kreg.cases.fills import random_inputs
from kreg.cases.references import reference
from kreg.core.case import Arrays
from kreg.core.dtypes import PRECISIONS
from kreg.core.expr import cdiv
from kreg.core.files import TEMPLATES
from kreg.core.plan import Plan
from kreg.core.problem import Problem, Tensor
from kreg.registry import Registry, load_registry
from kreg.registry.hooks import load_module
from kreg.runtime.devices import pick_device
from kreg.runtime.executable import Executable
from kreg.runtime.sequence import LaunchSequence
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch, interleave
from kreg.store.results import Results
from kreg.tune.selection import Selector

# A layer's name, its K and N, and the inputs that it has beyond x and w.
MODELS = {
    "llama_8b": [
        ("up", 4096, 14336, ()),
        ("down", 14336, 4096, ()),
        ("output", 4096, 4096, ()),
        ("normed q, k, v", 4096, 6144, ("gain",)),
        ("normed gate and up", 4096, 14336, ("gain", "up")),
        ("normed head", 4096, 128256, ("gain",)),
    ],
    "smollm2_135m": [
        ("down", 1536, 576, ()),
        ("output", 576, 576, ()),
        ("normed q, k, v", 576, 960, ("gain",)),
        ("normed gate and up", 576, 1536, ("gain", "up")),
        ("normed head", 576, 49152, ("gain",)),
    ],
}
_CHECKED_COLUMNS = 64  # at each end


def layer_problem(
    registry: Registry, rows: int, k: int, n: int, extras: tuple[str, ...], format: str, precision: str
) -> Problem:
    block, dtype = load_module(TEMPLATES / "blocks/formats.py").format_named(format), PRECISIONS[precision]
    w = Tensor((n, block.size_of(k)), "uint8", const=True)
    tensors = {"x": Tensor((rows, k), dtype), "w": w, "up": w, "gain": Tensor((k,), dtype, const=True)}
    inputs = {name: tensors[name] for name in ("x", "w", *extras)}
    op = "NormedBlockMatMul" if extras else "BlockMatMul"
    return registry.at_precision(registry.problem(op, inputs, {"format": format}), precision)


def weight_bytes(problem: Problem) -> int:
    return sum(tensor.size for tensor in problem.inputs.values() if tensor.dtype == "uint8")


def ends_error(registry: Registry, problem: Problem, inputs: Arrays, output: np.ndarray) -> float:
    """A float64 reference of every column would take minutes."""
    ends = np.r_[:_CHECKED_COLUMNS, -_CHECKED_COLUMNS:0]
    inputs = {name: array[ends] if array.dtype == np.uint8 else array for name, array in inputs.items()}
    narrow = registry.problem(problem.op, {k: Tensor(v.shape, v.dtype.name) for k, v in inputs.items()}, problem.attrs)
    return contest.relative_error(output[:, ends], reference(registry, narrow, inputs)["y"])


def cycle(session: Session, plan: Plan, problem: Problem, inputs: Arrays, copies: int) -> tuple[Stopwatch, np.ndarray]:
    """A watch whose one call runs every copy, and the output."""
    first = Executable(session, plan)
    for name, array in inputs.items():
        session.upload(first.buffers[name], array)
    packs = any(launch.once for launch in plan.launches)
    shared = {spec.name: first.buffers[spec.name] for spec in plan.buffers if spec.role != "packed"}
    if not packs:
        raise SystemExit("this benchmark needs a kernel that packs its weights")
    executables = [first, *(Executable(session, plan, shared) for _ in range(copies - 1))]
    for executable in executables:
        executable.pack()
    sequence, y = LaunchSequence(session, executables), problem.outputs["y"]
    sequence()
    first.save_binaries()
    return session.stopwatch(sequence), session.download(first.buffers["y"], y.dtype, y.shape)


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="llama_8b")
    parser.add_argument("--format", default="Q4_0")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp16")
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--megabytes", type=int, default=500, help="of weights in a cycle")
    args = parser.parse_args()
    registry, device = load_registry(), pick_device(args.device)
    session, selector = Session.open(device), Selector(registry, device, Results())
    copy, rows = copy_watch(session), []
    for name, k, n, extras in MODELS[args.model]:
        problem = layer_problem(registry, args.rows, k, n, extras, args.format, args.precision)
        choice, inputs = selector.choose(problem), random_inputs(registry, problem)
        copies = cdiv(args.megabytes * 10**6, weight_bytes(problem))
        watch, output = cycle(session, choice.plan, problem, inputs, copies)
        if not (error := ends_error(registry, problem, inputs, output)) <= contest.ERROR_LIMITS[args.precision]:
            raise SystemExit(f"{choice.kernel} is wrong on {name}: relative error {error:.2g}")
        own, copying = interleave([watch, copy], 0.1)
        us, limit = own.us / copies, 2 * COPY_BYTES / copying.us / 1e3
        rate, flops = weight_bytes(problem) / us / 1e3, 2 * args.rows * k * n * (1 + ("up" in extras))
        rows.append({"layer": name, "kernel": choice.kernel.name, "us": us, "gbps": rate, "share": rate / limit})
        speed = f"{us:9.1f} us {rate / limit:4.0%} of {limit:.0f} GB/s {flops / us / 1e3:8.0f} GFLOP/s"
        print(f"{name:18} {f'{k}x{n}':12} {choice.kernel.name:10} {speed}", flush=True)
    about = {"table": "blocks", "device": str(device), "format": args.format, "precision": args.precision}
    contest.save(args.output, about | {"rows": rows})


if __name__ == "__main__":
    main()
