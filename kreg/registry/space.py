"""A kernel's search space on one problem."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kreg.core.expr import Expr
from kreg.core.problem import Config

ENUMERATION_LIMIT = 20_000  # larger spaces are sampled


@dataclass(frozen=True)
class Space:
    tunables: Mapping[str, Sequence[Any]]
    rules: Sequence[Expr]
    scope: Mapping[str, Any]

    @property
    def size(self) -> int:
        """Before the rules are applied."""
        return math.prod(len(values) for values in self.tunables.values())

    def allows(self, config: Config) -> bool:
        if config.keys() != self.tunables.keys() or any(config[name] not in self.tunables[name] for name in config):
            return False
        scope = {**self.scope, **config}
        return all(rule(scope) for rule in self.rules)

    def configs(self, seed: int = 0) -> Iterator[Config]:
        """Allowed configurations, those nearest to every list's first value first. A sample, if there are many."""
        scope = dict(self.scope)
        for ranks in self._ranks(seed):
            config = {name: values[rank] for (name, values), rank in zip(self.tunables.items(), ranks, strict=True)}
            scope.update(config)
            if all(rule(scope) for rule in self.rules):
                yield config

    def _ranks(self, seed: int) -> Iterator[tuple[int, ...]]:
        counts = [len(values) for values in self.tunables.values()]
        yield (first := (0,) * len(counts))
        if self.size <= ENUMERATION_LIMIT:
            ranks = set(itertools.product(*map(range, counts)))
        else:
            rng = random.Random(seed)
            ranks = {tuple(rng.randrange(count) for count in counts) for _ in range(ENUMERATION_LIMIT)}
        yield from sorted(ranks - {first}, key=lambda rank: (sum(rank), rank))

    def first(self) -> Config | None:
        return next(self.configs(), None)
