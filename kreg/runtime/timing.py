"""Times calls as queued batches, since a single short launch mostly measures the driver."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_BATCH_SECONDS = 0.002
_MAX_BATCH = 256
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


class Stopwatch:
    """Times anything that can be queued and waited for, so that peers are measured just as kreg is."""

    def __init__(self, enqueue: Callable[[], object], finish: Callable[[], object]) -> None:
        self._enqueue, self._finish = enqueue, finish
        self.batch = 1
        self.first = self.sample()
        estimate = self.first
        while self.batch < _MAX_BATCH and estimate * 1e-6 * self.batch < _BATCH_SECONDS / 2:
            self.batch = min(int(_BATCH_SECONDS * 1e6 / max(estimate, 1.0)), _MAX_BATCH)
            estimate = self.first = self.sample()

    def sample(self) -> float:
        """Microseconds a call, over one batch."""
        start = time.perf_counter()
        for _ in range(self.batch):
            self._enqueue()
        self._finish()
        return (time.perf_counter() - start) * 1e6 / self.batch


def measure(watch: Stopwatch, best_us: float | None = None, samples: int = 5) -> Timing:
    taken = [watch.sample()]
    if best_us is None or min(watch.first, taken[0]) < best_us * _GIVE_UP:
        taken += [watch.sample() for _ in range(samples - 1 if taken[0] < 2e5 else 1)]
    return Timing.of(taken if len(taken) > 1 else [min(watch.first, taken[0])])


def interleave(watches: Sequence[Stopwatch], seconds: float) -> list[Timing]:
    """Takes turns for about `seconds`, so that drifting clocks and noisy neighbours hit every entrant alike."""
    taken: list[list[float]] = [[] for _ in watches]
    end = time.perf_counter() + seconds
    while len(taken[0]) < 3 or time.perf_counter() < end:
        for watch, samples in zip(watches, taken, strict=True):
            samples.append(watch.sample())
    return [Timing.of(samples) for samples in taken]
