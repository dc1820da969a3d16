"""A kernel's search space on one problem."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any

from kreg.core.errors import KregError
from kreg.core.expr import Expr
from kreg.core.problem import Config

ENUMERATION_LIMIT = 20_000  # a space with more allowed configurations is sampled
_EXACT_WIDTH = 60_000  # partial configurations that one step of an enumeration may try
_NEAREST_STEPS = 3_000
_REMEMBERED = 8192

Ranks = tuple[int, ...]  # an index into each tunable's values; a prefix stands for a partial configuration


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

    def first(self) -> Config | None:
        """The allowed configuration nearest to every list's first value."""
        ranks = self._first_ranks()
        return None if ranks is None else self._config(ranks)

    def configs(self, seed: int = 0) -> Iterator[Config]:
        """Allowed configurations, those nearest to every list's first value first. A sample, if there are many."""
        first = self._first_ranks()
        if first is None:
            return
        yield self._config(first)
        rest = set(_Solver(self, list(self.tunables)).many(seed)) - {first}
        yield from map(self._config, sorted(rest, key=_distance)[: ENUMERATION_LIMIT - 1])

    def _config(self, ranks: Ranks) -> Config:
        return {name: values[rank] for (name, values), rank in zip(self.tunables.items(), ranks, strict=True)}

    def _first_ranks(self) -> Ranks | None:
        scope = {**self.scope, **{name: values[0] for name, values in self.tunables.items()}}
        if all(rule(scope) for rule in self.rules):
            return (0,) * len(self.tunables)
        # Problems that agree on everything that the rules read have one answer.
        read = sorted({name for rule in self.rules for name in rule.names})
        lists = tuple((name, tuple(values)) for name, values in self.tunables.items())
        key = (lists, tuple(rule.text for rule in self.rules), tuple(scope.get(name) for name in read))
        try:
            hash(key)
        except TypeError:
            return self._search(read)
        return _answer(_Search(key, lambda: self._search(read)))

    def _search(self, read: Sequence[str]) -> Ranks | None:
        bound = [name for name in self.tunables if name in read]
        found = _Solver(self, bound).nearest()
        if found is None:
            return None
        by_name = dict(zip(bound, found, strict=True))
        return tuple(by_name.get(name, 0) for name in self.tunables)


@dataclass(frozen=True)
class _Search:
    key: Hashable
    run: Callable[[], Ranks | None] = field(compare=False)


@lru_cache(_REMEMBERED)
def _answer(search: _Search) -> Ranks | None:
    return search.run()


def _distance(ranks: Ranks) -> tuple[int, Ranks]:
    return sum(ranks), ranks


class _Rule:
    """A rule that is evaluated once for each combination of the tunables that it reads."""

    def __init__(self, expr: Expr, space: Space, names: Sequence[str]) -> None:
        self._expr, self._scope = expr, dict(space.scope)
        self._reads = [(at, name, space.tunables[name]) for at, name in enumerate(names) if name in expr.names]
        self.positions = [at for at, _, _ in self._reads]
        self._key = itemgetter(*self.positions) if self.positions else lambda ranks: ()
        self._verdicts: dict[object, bool] = {}
        self.raised = False

    def __call__(self, ranks: Sequence[int]) -> bool:
        key = self._key(ranks)
        if key not in self._verdicts:
            for at, name, values in self._reads:
                self._scope[name] = values[ranks[at]]
            try:
                self._verdicts[key] = bool(self._expr(self._scope))
            except KregError:
                # An earlier rule, on tunables that are still open, may guard this one against dividing by zero.
                self._verdicts[key] = self.raised = True
        return self._verdicts[key]


class _Solver:
    """Fixes one tunable at a time, and applies each rule as soon as all that it reads is fixed."""

    def __init__(self, space: Space, names: Sequence[str]) -> None:
        self._space, self._names = space, names
        self._rules = [_Rule(expr, space, names) for expr in space.rules]
        self._choices: list[list[int]] = []
        self._due: list[list[_Rule]] = []
        for at, name in enumerate(names):
            own = [rule for rule in self._rules if rule.positions == [at]]
            ranks = range(len(space.tunables[name]))
            self._choices.append([rank for rank in ranks if all(rule([rank] * (at + 1)) for rule in own)])
            self._due.append([rule for rule in self._rules if len(rule.positions) > 1 and rule.positions[-1] == at])
        self._possible = all(self._choices) and all(rule(()) for rule in self._rules if not rule.positions)

    def nearest(self) -> Ranks | None:
        """Best first. If that finds nothing soon, the nearest of a sample."""
        # Each entry is a partial configuration, as its distance, its ranks and its place among its siblings.
        frontier: list[tuple[int, Ranks, int]] = [(0, (), -1)] if self._possible else []
        for _ in range(_NEAREST_STEPS):
            if not frontier:
                return None
            _, ranks, place = heapq.heappop(frontier)
            if ranks and place + 1 < len(siblings := self._choices[len(ranks) - 1]):
                heapq.heappush(frontier, (*_distance((*ranks[:-1], siblings[place + 1])), place + 1))
            if ranks and not all(rule(ranks) for rule in self._due[len(ranks) - 1]):
                continue
            if len(ranks) < len(self._names):
                heapq.heappush(frontier, (*_distance((*ranks, self._choices[len(ranks)][0])), 0))
            elif self._confirmed(ranks):
                return ranks
        return min(self.many(0), key=_distance, default=None)

    def many(self, seed: int) -> list[Ranks]:
        """All allowed configurations, or a sample once they are too many to list."""
        rng, sampling = random.Random(seed), False
        partials: list[Ranks] = [()] if self._possible else []
        for choices, due in zip(self._choices, self._due, strict=True):
            if len(partials) * len(choices) <= (ENUMERATION_LIMIT if sampling else _EXACT_WIDTH):
                partials = [(*partial, rank) for partial in partials for rank in choices]
            else:
                sampling = True
                rng.shuffle(partials)
                drawn = zip(itertools.cycle(partials), rng.choices(choices, k=ENUMERATION_LIMIT), strict=False)
                partials = list({(*partial, rank) for partial, rank in drawn})
            for rule in due:
                partials = list(filter(rule, partials))
        if len(partials) > ENUMERATION_LIMIT:
            partials = rng.sample(partials, ENUMERATION_LIMIT)
        return list(filter(self._confirmed, partials)) if any(rule.raised for rule in self._rules) else partials

    def _confirmed(self, ranks: Ranks) -> bool:
        """Applies the rules in their written order, where an error is real."""
        if not any(rule.raised for rule in self._rules):
            return True
        chosen = {name: self._space.tunables[name][rank] for name, rank in zip(self._names, ranks, strict=True)}
        scope = {**self._space.scope, **chosen}
        return all(rule(scope) for rule in self._space.rules)
