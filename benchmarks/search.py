"""Replays search strategies on exhaustively timed spaces.

    python benchmarks/search.py [--json] [--peers] SPACE.csv...

A space has a column for each tunable and then the time; an empty time is a configuration that failed.
Prints the mean fraction of the best speed found after 25, 50 and 100 distinct evaluations.
"""

import argparse
import contextlib
import csv
import io
import json
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kreg.tune.search import STRATEGIES, Search

CHECKPOINTS = (25, 50, 100)


@dataclass
class Space:
    configs: list[dict[str, Any]]
    times: list[float | None]


def _value(cell: str) -> float | str:
    with contextlib.suppress(ValueError):
        return int(float(cell)) if float(cell).is_integer() else float(cell)
    return cell


def read_space(path: Path) -> Space:
    header, *rows = (row for row in csv.reader(path.read_text(encoding="utf-8-sig").splitlines()) if row)
    configs = [dict(zip(header[:-1], map(_value, row), strict=False)) for row in rows]
    return Space(configs, [float(row[-1]) if row[-1].strip() else None for row in rows])


def replay(strategy: type[Search], space: Space, seed: int) -> list[int]:
    search, order = strategy(space.configs, seed), []
    while len(order) < CHECKPOINTS[-1] and (index := search.ask()) is not None:
        search.tell(index, space.times[index])
        order.append(index)
    return order


def replay_kernel_tuner(strategy: str, space: Space, seed: int) -> list[int]:
    """Kernel Tuner in simulation mode, on the space written out as one of its cache files."""
    import tempfile

    import kernel_tuner

    names = list(space.configs[0])
    tunables = {name: sorted({config[name] for config in space.configs}) for name in names}
    index_of = {tuple(config.values()): index for index, config in enumerate(space.configs)}
    costs = dict.fromkeys(("compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time"), 0)
    entries = {
        ",".join(map(str, config.values())): config | costs | {"time": time or "RuntimeFailedConfig"}
        for config, time in zip(space.configs, space.times, strict=True)
    }
    about = {"device_name": "replay", "kernel_name": "k", "problem_size": 1, "objective": "time"}

    # Not a lambda, which Kernel Tuner would recompile without its closure.
    def is_listed(config: dict[str, Any]) -> bool:
        return tuple(config[name] for name in names) in index_of

    random.seed(seed)
    np.random.seed(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        cache = Path(folder) / "space.json"
        cache.write_text(json.dumps(about | {"tune_params_keys": names, "tune_params": tunables, "cache": entries}))
        results, _ = kernel_tuner.tune_kernel(
            *("k", "__kernel void k(int n) {}", 1, [np.int32(0)], tunables),
            restrictions=[is_listed],
            strategy=strategy,
            strategy_options={"max_fevals": CHECKPOINTS[-1]},
            cache=str(cache),
            simulation_mode=True,
            quiet=True,
        )
    return list(dict.fromkeys(index_of[tuple(result[name] for name in names)] for result in results))


def score(run: Callable[[Space, int], list[int]], spaces: list[Space], seeds: range) -> dict[str, float]:
    fractions: dict[int, list[float]] = {count: [] for count in CHECKPOINTS}
    for space in spaces:
        best = min(time for time in space.times if time)
        for seed in seeds:
            speeds = [best / time if (time := space.times[index]) else 0.0 for index in run(space, seed)]
            for count, found in fractions.items():
                found.append(max(speeds[:count]))
    return {str(count): round(statistics.mean(found), 4) for count, found in fractions.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--peers", action="store_true", help="also run Kernel Tuner's strategies")
    args = parser.parse_args()
    runs = {"kreg": partial(replay, STRATEGIES["model"]), "random": partial(replay, STRATEGIES["random"])}
    if args.peers:
        for strategy in ("pso", "genetic_algorithm", "dual_annealing"):
            runs[f"kernel_tuner {strategy}"] = partial(replay_kernel_tuner, strategy)
    spaces = [read_space(path) for path in args.spaces]
    with threadpool_limits(1):
        scores = {name: score(run, spaces, range(args.seeds)) for name, run in runs.items()}
    if args.json:
        print(json.dumps(scores))
    for name, found in scores.items() if not args.json else ():
        print(f"{name:32}", *(f"{count}: {fraction:.3f}" for count, fraction in found.items()), sep="  ")


if __name__ == "__main__":
    main()
