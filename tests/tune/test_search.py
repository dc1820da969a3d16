import itertools
import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from kreg.tune.search import STRATEGIES, ModelSearch, RandomSearch

CONFIGS = [{"A": a, "B": b, "C": c} for a, b, c in itertools.product(range(1, 13), (1, 2, 4, 8, 16, 32), "xyz")]


def cost(config):
    if config["A"] * config["B"] > 256:
        return None
    return 1 + (config["A"] - 7) ** 2 / 10 + abs(config["B"].bit_length() - 4) / 2 + (config["C"] != "y")


def best_found(strategy, seed, evaluations, estimates=()):
    search = strategy(CONFIGS, seed, estimates)
    for _ in range(evaluations):
        index = search.ask()
        search.tell(index, cost(CONFIGS[index]))
    return min(time for time in search.times.values() if time)


@pytest.mark.parametrize("strategy", STRATEGIES.values())
def test_every_candidate_is_proposed_once_with_several_out_at_a_time(strategy):
    search, seen = strategy(CONFIGS), []
    while batch := [index for index in (search.ask() for _ in range(3)) if index is not None]:
        for index in batch:
            search.tell(index, cost(CONFIGS[index]))
        seen += batch
    assert sorted(seen) == list(range(len(CONFIGS)))


def test_the_model_beats_random_search():
    assert [best_found(ModelSearch, seed, 30) for seed in range(5)] == [1] * 5
    assert statistics.mean(best_found(RandomSearch, seed, 30) for seed in range(5)) > 1.1


def test_good_estimates_are_tried_first_and_bad_ones_are_overcome():
    assert best_found(ModelSearch, 0, 1, [cost(config) or 99 for config in CONFIGS]) == 1
    assert best_found(ModelSearch, 0, 50, [1 + config["A"] / 10 for config in CONFIGS]) == 1


def test_the_replay_benchmark_prints_its_fixed_keys(tmp_path):
    rows = [f"{c['A']},{c['B']},{c['C']},{cost(c) or ''}" for c in CONFIGS]
    (tmp_path / "space.csv").write_text("\n".join(["A,B,C,time_ms", *rows]))
    script = Path(__file__).parents[2] / "benchmarks/search.py"
    printed = subprocess.check_output([sys.executable, script, "--json", "--seeds", "2", tmp_path / "space.csv"])
    scores = json.loads(printed)["kreg"]
    assert list(scores) == ["25", "50", "100"]
    assert scores["100"] == 1
