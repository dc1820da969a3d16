import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from kreg.compile import memory
from kreg.compile.memory import Life, assign, assign_whole, largest_live_set
from kreg.compile.planner import Options, plan_graph
from kreg.graph.builder import Builder
from kreg.importers.packs import read_pack
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session
from kreg.tune.selection import Selector


def random_lives(rng, count):
    starts = sorted(rng.randrange(count) for _ in range(count))
    return [Life(rng.choice([0, 1, 100, 1000, 4096, 20_000]), t, t + rng.choice([0, 1, 1, 2, 9, 40])) for t in starts]


@pytest.mark.parametrize("max_buffer", [1 << 40, 30_000])
def test_buffers_that_live_together_never_overlap(max_buffer):
    for seed in range(40):
        lives = random_lives(random.Random(seed), 1 + seed * 2)
        places, arenas = assign(lives, 128, max_buffer)
        assert max(arenas) <= max_buffer
        for life, place in zip(lives, places, strict=True):
            assert place.offset % 128 == 0
            assert place.offset + life.nbytes <= arenas[place.arena]
        for (a, at), (b, bt) in itertools.combinations(zip(lives, places, strict=True), 2):
            if a.first <= b.last and b.first <= a.last and at.arena == bt.arena:
                assert at.offset + a.nbytes <= bt.offset or bt.offset + b.nbytes <= at.offset


def test_buffers_that_live_together_never_share_a_whole_arena():
    for seed in range(40):
        lives = random_lives(random.Random(seed), seed * 2)
        places, arenas = assign_whole(lives)
        assert all(at.offset == 0 and life.nbytes <= arenas[at.arena] for life, at in zip(lives, places, strict=True))
        for (a, at), (b, bt) in itertools.combinations(zip(lives, places, strict=True), 2):
            assert at.arena != bt.arena or a.last < b.first or b.last < a.first


def test_nvidia_gets_no_sub_buffers_and_the_same_results(registry, device, selector):
    g, rng = Builder(registry), np.random.default_rng(0)
    x = g.input("x", (4, 16))
    for width in (48, 8, 32):
        wide = g.Tanh(g.MatMul(x, rng.standard_normal((16, width), np.float32)))
        x = g.AddV2(x, g.MatMul(wide, rng.standard_normal((width, 16), np.float32)))
    net, inputs = g.finish({"y": x}), {"x": rng.standard_normal((4, 16), np.float32)}
    selectors = (selector, Selector(registry, replace(device, kind="gpu", vendor="nvidia")))
    on_cpu, on_gpu = (plan_graph(each, net, Options(fuse=False, kernel="plain")).schedule for each in selectors)
    assert on_cpu.divided_arenas
    assert not on_gpu.divided_arenas
    assert on_gpu.activation_bytes <= 1.3 * on_gpu.largest_live_set
    results = (Pipeline(Session.open(device), schedule)(inputs)["y"] for schedule in (on_cpu, on_gpu))
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-5)


def test_memory_stays_near_the_largest_live_set():
    for seed in range(30):
        lives = random_lives(random.Random(seed), 150)
        assert sum(assign(lives, 128, 1 << 40)[1]) <= 1.3 * largest_live_set(lives)


def test_largest_live_set_counts_both_ends_of_a_life():
    assert largest_live_set([Life(1, 0, 1), Life(10, 1, 2), Life(100, 2, 2), Life(5, 3, 3)]) == 110


def test_ranges_stay_merged_when_everything_is_alive(monkeypatch):
    """What keeps planning linear on a backward pass: each placement looks at a few ranges, not at every buffer."""
    longest, merge = [0], memory._merge

    def watched(ranges, start, end):
        merge(ranges, start, end)
        longest[0] = max(longest[0], len(ranges) // 2)

    monkeypatch.setattr(memory, "_merge", watched)
    assign([Life(1024, step, 2000 - step) for step in range(1000)], 128, 1 << 40)
    assert longest[0] <= 2


@pytest.mark.parametrize("fuse", [True, False])
def test_the_default_model_reuses_its_buffers(registry, selector, digits, fuse):
    planned = plan_graph(selector, read_pack(registry, digits), Options(fuse=fuse))
    every_tensor = sum(planned.graph.tensors[layer.output].size * 4 for layer in planned.layers)
    assert planned.schedule.activation_bytes <= 1.3 * planned.schedule.largest_live_set < every_tensor


def test_views_launch_nothing_and_constants_are_folded(selector, g):
    x = g.input("x", (2, 6))
    offset = g.Mul(g.Reshape(np.arange(12, dtype=np.float32), [3, 4]), 2.0)
    y = g.ExpandDims(g.AddV2(g.Reshape(x, [3, 4]), offset), 0)
    schedule = plan_graph(selector, g.finish({"y": y}), Options(fuse=False)).schedule
    assert [stage.problem.op for stage in schedule.stages] == ["AddV2"]
    np.testing.assert_array_equal(*schedule.constants.values(), 2 * np.arange(12).reshape(3, 4))
