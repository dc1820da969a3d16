"""Times calls as queued batches, since a single short launch mostly measures the driver."""

import math
import operator
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

BATCH_SECONDS = 0.002
_MAX_BATCH = 256
_MAX_HELD_BATCH = 64
_MAX_HOLD_SECONDS = 0.01
_WAKE_SECONDS = 1e-4  # more than an idle host takes to start a launch and to notice its end
_LONG_US = 2e5  # a call this long is sampled only twice
_GIVE_UP = 1.5  # a candidate this many times slower than the best so far is not worth timing well


@dataclass(frozen=True)
class Timing:
    us: float
    spread: float  # interquartile range over the median

    @staticmethod
    def of(samples: Sequence[float]) -> "Timing":
        median = statistics.median(samples)
        low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else (median,) * 3
        return Timing(median, (high - low) / median if median else 0.0)


class Span(NamedTuple):
    """The seconds from the start of a batch until it was queued, and until it had run."""

    queueing: float
    total: float


class Stopwatch:
    """Times anything that can be queued and waited for, so that peers are measured just as kreg is.

    `hold` keeps the device busy for about so many seconds. The calls line up behind it and run back to back,
    so that the time that Python takes to queue them is not measured.
    """

    def __init__(
        self, enqueue: Callable[[], object], finish: Callable[[], object], hold: Callable[[float], object] | None = None
    ) -> None:
        self._enqueue, self._finish, self._hold = enqueue, finish, hold
        self._head_start = self._queueing = 0.0
        self._held = 0.0  # the least that the hold has been seen to take
        self.batch = 1
        self.first = self.sample()
        most = _MAX_HELD_BATCH if hold else _MAX_BATCH
        while self.batch < most and self.first * 1e-6 * self.batch < BATCH_SECONDS / 2:
            self.batch = min(int(BATCH_SECONDS * 1e6 / max(self.first, 1.0)), most)
            self.first = self.sample()
        if hold and self._queueing > 0.01e-6 * self.first * self.batch:
            self._head_start = min(1.3 * self._queueing, _MAX_HOLD_SECONDS)
            self._held = 1.5 * self._head_start + _WAKE_SECONDS

    def sample(self) -> float:
        """Microseconds a call, over one batch."""
        return self.samples(1)[0]

    def samples(self, count: int) -> list[float]:
        if not self._head_start:
            spans = self._spans([self.batch] * count)
            self._queueing = spans[-1].queueing if spans else self._queueing
            return [span.total * 1e6 / self.batch for span in spans]
        # A busy host wakes late from every wait. Only the shortest hold counts, so that this cannot flatter the calls.
        totals, taken = [span.total for span in self._spans([0, self.batch, 0] * count)], []
        for before, total, after in zip(totals[::3], totals[1::3], totals[2::3], strict=True):
            self._held = min(self._held, before, after)
            taken.append(max(total - self._held, 0.0) * 1e6 / self.batch)
        return taken

    def _spans(self, batches: Sequence[int]) -> list[Span]:
        """Runs batches of so many calls, one after another."""
        spans = []
        for calls in batches:
            start = time.perf_counter()
            self._start_hold()
            for _ in range(calls):
                self._enqueue()
            queueing = time.perf_counter() - start
            self._finish()
            spans.append(Span(queueing, time.perf_counter() - start))
        return spans

    def _start_hold(self) -> None:
        if self._hold and self._head_start:
            self._hold(self._head_start)


def measure(watch: Stopwatch, best_us: float | None = None, samples: int = 5) -> Timing:
    bar = math.inf if best_us is None else best_us * _GIVE_UP
    # Samples that are asked for together cross a link together.
    taken = watch.samples(samples if watch.first < min(bar, _LONG_US) else 1)
    if len(taken) == 1 and min(watch.first, taken[0]) < bar:
        taken += watch.samples(samples - 1 if taken[0] < _LONG_US else 1)
    return Timing.of(taken if len(taken) > 1 else [min(watch.first, taken[0])])


def interleave(watches: Sequence[Stopwatch], seconds: float) -> list[Timing]:
    """Takes turns for about `seconds`, so that drifting clocks and noisy neighbours hit every entrant alike."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([watch.sample() for watch in watches])
    return paired(rounds)


def paired(rounds: Sequence[Sequence[float]]) -> list[Timing]:
    """Each entrant's time, from its samples relative to the others' in the same round."""
    paces = [statistics.median(samples) or 1.0 for samples in rounds]
    usual = statistics.median(paces)
    return [
        Timing(usual * statistics.median(map(operator.truediv, samples, paces)), Timing.of(samples).spread)
        for samples in zip(*rounds, strict=True)
    ]
