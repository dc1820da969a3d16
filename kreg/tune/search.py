"""Search strategies. They see only configurations and times, so they can be replayed on recorded spaces."""

import math
from collections.abc import Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.problem import Config


class Search:
    """Proposes every candidate in turn, by index. Several proposals may be out at once."""

    def __init__(self, candidates: Sequence[Config], seed: int = 0) -> None:
        self.candidates = candidates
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
    """A Gaussian process over the tunables' values, proposing the greatest expected improvement."""

    RANDOM_STARTS = 4
    MODELLED = 250  # the fit is cubic in its points, so only the fastest are kept beyond this

    def __init__(self, candidates: Sequence[Config], seed: int = 0) -> None:
        super().__init__(candidates, seed)
        self._features = _features(candidates)
        self._columns: dict[int, Array] = {}

    def _column(self, index: int) -> Array:
        if index not in self._columns:
            gaps = np.abs(self._features - self._features[index]).sum(axis=1)
            self._columns[index] = np.exp(-gaps / 2.5).astype(np.float32)
        return self._columns[index]

    def _propose(self) -> int:
        timed = {index: time for index, time in self.times.items() if time}
        if len(timed) < self.RANDOM_STARTS:
            return super()._propose()
        speeds = {index: min(timed.values()) / time if time else 0.0 for index, time in self.times.items()}
        seen = sorted(speeds, key=lambda index: -speeds[index])[: self.MODELLED]
        values = np.array([speeds[index] for index in seen])
        values = (values - values.mean()) / (values.std() or 1)
        covariance = np.stack([self._column(index) for index in seen])
        whiten = np.linalg.inv(np.linalg.cholesky(covariance[:, seen] + 0.01 * np.eye(len(seen))))
        projected = whiten.astype(np.float32) @ covariance
        mean = (whiten @ values).astype(np.float32) @ projected
        deviation = np.sqrt(np.maximum(1 - np.einsum("ij,ij->j", projected, projected), 1e-6))
        z = (mean - values.max()) / deviation
        density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        below = 0.5 * (1 + np.tanh(0.7978845608 * (z + 0.044715 * z**3)))
        return int(np.where(self.open, deviation * (z * below + density), -np.inf).argmax())


def _features(candidates: Sequence[Config]) -> Array:
    """Each tunable's rank among its values, and whether it is a power of two."""
    columns = [np.zeros(len(candidates))]
    for name in candidates[0] if candidates else ():
        values = [config[name] for config in candidates]
        levels = sorted(set(values), key=lambda value: (isinstance(value, str), value))
        rank = np.array([*map({level: rank for rank, level in enumerate(levels)}.get, values)])
        if any(isinstance(level, str) for level in levels):
            columns += [(rank == index) / 2 for index in range(len(levels))]
        elif len(levels) > 1:
            columns.append(rank / (len(levels) - 1))
            columns.append(np.array([level <= 0 or math.log2(level) % 1 == 0 for level in levels])[rank] / 2)
    return np.stack(columns, axis=1).astype(np.float32)


STRATEGIES: dict[str, type[Search]] = {"model": ModelSearch, "random": RandomSearch, "exhaustive": Search}
