"""Search strategies. They see only configurations and times, so they can be replayed on recorded spaces."""

import math
from collections.abc import Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.problem import Config


class Search:
    """Proposes every candidate in turn, by index. Several proposals may be out at once."""

    def __init__(self, candidates: Sequence[Config], seed: int = 0, estimates: Sequence[float] = ()) -> None:
        self.candidates, self.estimates = candidates, np.array(estimates)  # predicted times, in any unit
        self.rng = np.random.default_rng(seed)
        self.open = np.ones(len(candidates), bool)
        self.times: dict[int, float | None] = {}

    def ask(self) -> int | None:
        if not self.open.any():
            return None
        index = self._propose()
        self.open[index] = False
        return index

    def tell(self, index: int, time: float | None) -> None:
        """None is a configuration that failed."""
        self.open[index] = False
        self.times[index] = time

    def _propose(self) -> int:
        return int(self.open.argmax())


class RandomSearch(Search):
    def _propose(self) -> int:
        return int(self.rng.choice(np.flatnonzero(self.open)))


class ModelSearch(RandomSearch):
    """A Gaussian process over the tunables' values, proposing the greatest expected improvement in speed.

    With estimates, it starts from the best predicted and models only what the estimates get wrong.
    """

    RANDOM_STARTS = 4
    LENGTH = 4.0  # in summed feature distance
    NOISE = 0.01
    SHARPNESS = 2  # speeds are raised to this power, which stretches the differences among the best
    MODELLED = 600  # memory grows with every point, and by now the best is known

    def __init__(self, candidates: Sequence[Config], seed: int = 0, estimates: Sequence[float] = ()) -> None:
        super().__init__(candidates, seed, estimates)
        self._features = _features(candidates)
        self._prior = (self.estimates.min() / self.estimates) ** self.SHARPNESS if self.estimates.size else None
        self._seen: list[int] = []
        # Row i is the covariance with point i that the earlier points leave unexplained: a Cholesky factor.
        self._factor = np.zeros((16, len(candidates)), np.float32)
        self._variance = np.ones(len(candidates), np.float32)

    def tell(self, index: int, time: float | None) -> None:
        count = len(self._seen)
        if index not in self.times and count < self.MODELLED:
            gaps = np.abs(self._features - self._features[:, [index]]).sum(axis=0)
            row = np.exp(-gaps / self.LENGTH) - self._factor[:count, index] @ self._factor[:count]
            if count == len(self._factor):
                self._factor = np.concatenate([self._factor, np.zeros_like(self._factor)])
            self._factor[count] = row / math.sqrt(max(row[index], 0) + self.NOISE)
            self._variance -= self._factor[count] ** 2
            self._seen.append(index)
        super().tell(index, time)

    def _propose(self) -> int:
        timed = [time for time in self.times.values() if time]
        if len(timed) < (self.RANDOM_STARTS if self._prior is None else 2):
            return super()._propose() if self._prior is None else int(np.where(self.open, self._prior, -1).argmax())
        fastest, factor = min(timed), self._factor[: len(self._seen)]
        speeds = np.array([fastest / (self.times[index] or math.inf) for index in self._seen]) ** self.SHARPNESS
        prior = np.zeros(len(self.open)) if self._prior is None else self._prior / self._prior[self._seen].max()
        residuals = speeds - prior[self._seen]
        lower = np.tril(factor[:, self._seen].T).astype(np.float64)
        np.fill_diagonal(lower, (np.diag(lower) + np.sqrt(np.diag(lower) ** 2 + 4 * self.NOISE)) / 2)
        weights = np.linalg.solve(lower, residuals - residuals.mean()).astype(np.float32)
        mean = prior + residuals.mean() + weights @ factor
        deviation = max(residuals.std(), 0.05) * np.sqrt(np.maximum(self._variance, 1e-6))
        z = np.maximum((mean - 1) / deviation, -30)
        below = 1 / (1 + np.exp(np.minimum(-1.5957691 * (z + 0.044715 * z**3), 700)))  # the normal distribution
        improvement = deviation * (z * below + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        return int(np.where(self.open, improvement, -np.inf).argmax())


def _features(candidates: Sequence[Config]) -> Array:
    """For each tunable: its rank among its values and whether it is a power of two."""
    numbers = [np.zeros(len(candidates))]
    for name in candidates[0] if candidates else ():
        values = [config[name] for config in candidates]
        levels = sorted(set(values), key=lambda value: (isinstance(value, str), value))
        rank = np.array([*map({level: rank for rank, level in enumerate(levels)}.get, values)])
        if any(isinstance(level, str) for level in levels):
            numbers += [(rank == index) / 2 for index in range(len(levels))]
        elif len(levels) > 1:
            numbers.append(rank / (len(levels) - 1))
            numbers.append(np.array([level <= 0 or math.log2(level) % 1 == 0 for level in levels])[rank] * 0.75)
    return np.array([row for row in numbers if np.ptp(row)] or numbers, np.float32)


STRATEGIES: dict[str, type[Search]] = {"model": ModelSearch, "random": RandomSearch, "exhaustive": Search}
