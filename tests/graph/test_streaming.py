import numpy as np
import pytest

from kreg.compile.planner import Options
from kreg.compile.streaming import Batching, OtherShape, Streamer, count_samples, parse_size
from kreg.core.errors import KregError
from kreg.passes.batching import rebatched


def small_net(g, rng, batch):
    """Its Reshape has the batch size written into it."""
    x = g.Relu(g.Conv2D(g.input("x", (batch, 8, 8, 2)), rng.standard_normal((3, 3, 2, 16), np.float32)))
    scores = g.MatMul(g.Reshape(x, [batch, 576]), rng.standard_normal((576, 3), np.float32) / 99)
    return g.finish({"y": g.Softmax(g.Mul(scores, g.input("temperature", ()))), "fixed": g.constant([1, 2])})


@pytest.mark.parametrize(("captured", "samples"), [(1, 7), (4, 1), (4, 10)])
def test_any_budget_gives_the_same_results(registry, selector, g, rng, by_references, captured, samples):
    net = small_net(g, rng, captured)
    inputs = {"x": rng.standard_normal((samples, 8, 8, 2), np.float32), "temperature": np.array(0.5, np.float32)}
    expected = by_references(rebatched(registry, net, samples), inputs)
    assert count_samples(net, inputs) == samples
    for size in {1, min(3, samples), samples}:
        budget = Streamer(selector, net, Options()).plan(samples, size).planned.schedule.peak_bytes
        batches = Streamer(selector, net, Options(), Batching(budget, True, True)).plan(samples)
        assert batches.planned.schedule.peak_bytes <= budget
        assert -(-samples // batches.size) <= -(-samples // size)
        outputs = batches.run(lambda arrays, b=batches: by_references(b.planned.graph, arrays), inputs, samples)
        np.testing.assert_allclose(outputs["y"], expected["y"], rtol=1e-6)
        assert outputs["fixed"].tolist() == [1, 2]


def test_a_budget_that_is_too_small_says_what_is_needed(selector, g, rng):
    with pytest.raises(KregError, match=r"needs .* at batch 1 .* the budget is 1\.0 KiB"):
        Streamer(selector, small_net(g, rng, 4), Options(), Batching(1024, True, True)).plan(4)


@pytest.mark.parametrize("captured", [1, 2])
def test_samples_that_depend_on_each_other_are_never_split(selector, g, captured):
    streamer = Streamer(selector, g.finish({"y": g.ReverseV2(g.input("x", (captured, 3)), [0])}), Options())
    assert streamer.plan(captured).size == captured
    with pytest.raises(OtherShape, match="mixes the samples"):
        streamer.plan(4)


@pytest.mark.parametrize("joined", [True, False])
def test_a_batch_size_that_is_baked_in_takes_whole_batches(selector, g, joined):
    x, ones = g.input("x", (2, 3)), np.ones((2, 1), np.float32)
    y = g.ConcatV2([x, ones], 1) if joined else g.AddV2(x, ones)
    streamer = Streamer(selector, g.finish({"y": y}), Options())
    assert streamer.plan(6).size == 2
    with pytest.raises(OtherShape, match="captured for batches of 2, not 5"):
        streamer.plan(5)


def test_sizes():
    sizes = [parse_size(text) for text in (4096, "4096", "512k", "64 MiB", "1.5GB", "7B", 2e6)]
    assert sizes == [4096, 4096, 512 << 10, 64 << 20, 3 << 29, 7, 2_000_000]
    for text in ("", "0", "-1", "lots", "1Q", "nan", "1e400", True):
        with pytest.raises(KregError, match="is not a size"):
            parse_size(text)
