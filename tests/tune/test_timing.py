"""The stopwatch and the races, on a made-up clock."""

import random

import pytest

from kreg.runtime import timing


class Queue:
    """A device whose calls take 5 us. Its host notices the end of a wait only on a `tick`."""

    def __init__(self):
        self.now = self.busy_until = self.tick = 0.0

    def hold(self, seconds):
        self.busy_until = max(self.busy_until, self.now) + seconds

    def enqueue(self):
        self.now += 10e-6
        self.hold(5e-6)

    def finish(self):
        self.now = max(self.now, self.busy_until)
        if self.tick:
            self.now = (round(self.now / self.tick, 6) // 1 + 1) * self.tick


@pytest.fixture
def queue(monkeypatch):
    queue = Queue()
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: queue.now}))
    return queue


def test_queueing_is_left_out(queue):
    assert timing.Stopwatch(queue.enqueue, queue.finish, queue.hold).sample() == pytest.approx(5)


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_host_that_wakes_late_never_flatters_a_call(queue, from_the_start):
    queue.tick = 0.004 * from_the_start
    watch = timing.Stopwatch(queue.enqueue, queue.finish, queue.hold)
    watch.sample()
    queue.tick = 0.004
    assert min(watch.sample() for _ in range(3)) >= 5


@pytest.mark.parametrize("seed", range(20))
def test_entrants_keep_their_ratios_while_the_pace_changes(seed):
    rng, costs = random.Random(seed), [100, 103, 110, 150]
    rounds = [[cost * pace for cost in costs] for pace in rng.choices([1, 2], k=15)]
    for samples in rng.sample(rounds, 3):
        samples[rng.choice([0, 1])] *= 2
    times = [result.us for result in timing.paired(rounds)]
    assert [100 * us / times[0] for us in times] == pytest.approx(costs)
