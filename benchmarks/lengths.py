"""A text encoder at lengths that it has not seen: what each new one costs, and its steady speed beside ONNX Runtime.

python benchmarks/lengths.py model.onnx    # such as onnx/model.onnx of Xenova/all-MiniLM-L6-v2
"""

import statistics
import time
from functools import partial
from pathlib import Path

import contest
import numpy as np
import onnxruntime
import psutil

import kreg
from kreg.api.models import Model
from kreg.compile.engine import engine_for
from kreg.core.case import Arrays
from kreg.runtime.timing import Stopwatch

_FIRST_LENGTHS = (12, 40, 23)


def sentence(names: list[str], length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return {name: ids if name == "input_ids" else np.full_like(ids, "mask" in name) for name in names}


def milliseconds(model: Model, feeds: Arrays) -> float:
    began = time.perf_counter()
    model(feeds)
    return (time.perf_counter() - began) * 1e3


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--longest", type=int, default=256, help="the unseen lengths are drawn up to this")
    options = parser.parse_args()
    model, engine = kreg.load(options.model, device=options.device), engine_for(device=options.device)
    names, process = list(model.inputs), psutil.Process()
    first = [milliseconds(model, sentence(names, length)) for length in _FIRST_LENGTHS]
    print(f"the first three calls: {', '.join(f'{ms:.0f}' for ms in first)} ms")

    unseen = np.setdiff1d(np.arange(2, options.longest + 1), _FIRST_LENGTHS)
    lengths = np.random.default_rng(0).permutation(unseen)[:50].tolist()
    compiled, schedules, resident = engine.session.compiled, len(engine.calls), process.memory_info().rss
    extra = []
    for length in lengths:
        new, *repeats = (milliseconds(model, sentence(names, length)) for _ in range(3))
        extra.append(new - statistics.mean(repeats))
    growth = process.memory_info().rss / resident - 1
    compiled, schedules = engine.session.compiled - compiled, len(engine.calls) - schedules
    print(f"{len(lengths)} unseen lengths: {compiled} programs compiled, and {schedules} schedules planned")
    print(f"a first call over its repeats: median {statistics.median(extra):.2f} ms, most {max(extra):.2f} ms")
    print(f"resident memory: {resident / 2**20:.0f} MiB, then {growth:+.1%}")

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = engine.session.device.compute_units
    peer = onnxruntime.InferenceSession(options.model, settings, providers=["CPUExecutionProvider"])
    ratios = []
    for length in sorted(lengths)[::7]:
        feeds = sentence(names, length)
        ours, theirs = partial(model, feeds), partial(peer.run, None, feeds)
        entrants = [
            contest.Entrant("kreg", "", next(iter(ours().values())), Stopwatch(ours, lambda: None)),
            contest.Entrant("onnxruntime", "", theirs()[0], Stopwatch(theirs, lambda: None)),
        ]
        best = contest.race(entrants, entrants[1].output, "fp32", warm_up=0.02, rounds=3)
        ratios.append(best["onnxruntime"]["us"] / best["kreg"]["us"])
        print(f"length {length:4}: {best['kreg']['us'] / 1e3:7.2f} ms, {ratios[-1]:.2f}x ONNX Runtime")
    steady = contest.geometric_mean(ratios)
    print(f"steady: {steady:.2f}x ONNX Runtime, on {len(engine.calls)} schedules")
    contest.save(options.output, {"compiled": compiled, "extra_ms": extra, "growth": growth, "steady": steady})


if __name__ == "__main__":
    main()
