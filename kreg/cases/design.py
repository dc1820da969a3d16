"""Chooses the few problems and configurations that test one kernel best."""

import itertools
import logging
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from kreg.cases.binaries import binaries_of, takes_sizes
from kreg.cases.draws import FREE, Draw
from kreg.cases.explore import Explorer, Point, Recipe, tiles_of
from kreg.cases.probes import FORMS, VIEWS
from kreg.codegen import lower
from kreg.codegen.templates import takes_views
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.plan import Plan

log = logging.getLogger("kreg")
Feature = tuple[str, object]
PRODUCT_LIMIT = 2048  # problems for one kernel
_USUAL_COST = 300_000
_PAST_16_BITS = 1 << 16
# What covering one more feature is worth, by the first word of its name. Any other level is worth 1.
_WORTH = {"default": 8.0, "large": 6.0, "tunable": 3.0, "dtype": 2.0, "config": 2.0}


@dataclass(frozen=True)
class Budget:
    pool: int  # points to choose from
    builds: tuple[int, int]  # at least the first, and up to the second while there are new levels to cover
    shared: int = 0  # further problems that the chosen binaries can run
    large: tuple[int, ...] = (_PAST_16_BITS,)  # element counts that some tensor should pass
    side_builds: int = 0  # for an epilogue, and for the other float types
    fills: int = 1  # sets of data for each problem, beyond the normal one
    thorough: bool = False  # also takes configurations never worth timing, and sizes past the family's ranges
    product: bool = False
    most_work: int = 0  # if set, takes only problems with this many elements and terms, where there are any


class Designer:
    def __init__(self, explorer: Explorer, budget: Budget) -> None:
        self.explorer, self.budget, self.rng = explorer, budget, explorer.rng
        self._default: object = None
        self._covered: set[object] = set()

    def design(self) -> list[Point]:
        """Points that share a binary are adjacent."""
        explorer, budget = self.explorer, self.budget
        explorer.stretch = 0.15 if budget.thorough and not budget.most_work else 0.0
        pool = self._affordable(explorer.explore(budget.pool if explorer.op.ref else budget.pool // 2))
        if not pool:
            return []
        pool += self._with_default_config(pool) + self._with_missing_values(pool)
        pool += self._around_blocks(pool)
        large = self._large(pool)
        if budget.product and (points := self._whole_product()):
            points += large + self._side_points(points)
        else:
            chosen = self._cover(pool + large, *budget.builds)
            points = [*self._with_shared_binaries(chosen), *self._side_points(chosen)]
        return list({point.key: point for point in points}.values())

    def _affordable(self, points: list[Point]) -> list[Point]:
        """Those under the limit, or else the cheapest few."""
        if self.budget.most_work:
            points.sort(key=lambda point: point.work)
            return [point for point in points if point.work <= self.budget.most_work] or points[:1]
        points.sort(key=lambda point: point.cost)
        limit = _USUAL_COST * (4 if self.budget.thorough else 1)
        return points[: max(sum(point.cost <= limit for point in points), self.budget.builds[0])]

    def _with_default_config(self, pool: list[Point]) -> list[Point]:
        explorer = self.explorer
        if explorer.pinned is not None:
            return []
        scope = explorer.registry.scope(pool[-1].problem, explorer.device)
        if (config := explorer.kernel.search_space(scope).first()) is None:
            return []
        self._default = config
        return _found(explorer.changed(point, config=config) for point in self.rng.sample(pool, min(len(pool), 12)))

    def _with_missing_values(self, pool: list[Point]) -> list[Point]:
        """Points for the tunables' values that chance has left out."""
        added: list[Point] = []
        for name, values in self.explorer.kernel.tunables.items() if self.budget.thorough else ():
            seen = {point.config[name] for point in pool}
            for value in (value for value in values[: self.budget.builds[1]] if value not in seen):
                bases = self.rng.sample(pool, min(len(pool), 20))
                variants = (self.explorer.changed(base, config={**base.config, name: value}) for base in bases)
                added += itertools.islice(filter(None, variants), 1)
        return added

    def _block_edges(self, point: Point) -> set[Feature]:
        """Where each blocked axis of the point's tensors ends: in its first block or a later one, and how far in."""
        layouts, features = self.explorer.kernel.storage.of(point.problem, point.config), set[Feature]()
        for name, layout in layouts.items():
            for axis, extent, block in zip(layout.axes, point.problem.tensors[name].shape, layout.blocks, strict=True):
                ends = {0: "at", 1: "above", block - 1: "below"}.get(extent % block, "within")
                if block > 1 and (self.budget.thorough or name in point.problem.outputs):
                    features.add((f"block {name.rstrip('0123456789')} {axis}", (extent > block, ends)))
        return features

    def _around_blocks(self, pool: list[Point]) -> list[Point]:
        """Points for the ends of the layouts' blocks that chance has left out."""
        blocks = {block for layout in self.explorer.kernel.storage.layouts.values() for block in layout.blocks} - {1}
        sizes = sorted({times * block + offset for block in blocks for times in (1, 2) for offset in (-1, 0, 1)})
        seen, added = {feature for point in pool for feature in self._block_edges(point)}, []
        for base in self.rng.sample(pool, min(len(pool), 3)) if sizes else ():
            for name, size in itertools.product(base.draw.limits, sizes):
                point = self.explorer.changed(base, {name: size}) if base.draw.stretches(name) else None
                affordable = point and point.work <= (self.budget.most_work or math.inf) and point.cost <= _USUAL_COST
                if point and affordable and not self._block_edges(point) <= seen:
                    seen |= self._block_edges(point)
                    added.append(point)
        return added

    def _large(self, pool: list[Point]) -> list[Point]:
        problem = pool[0].problem
        added: list[Point] = []
        names = [*list(problem.outputs)[:1], *list(problem.inputs)[: 3 if self.budget.thorough else 1]]
        for size in self.budget.large:
            for name in names if size == _PAST_16_BITS else names[:1]:
                if any(name in p.problem.tensors and p.problem.tensors[name].size > size for p in (*pool, *added)):
                    continue
                starts = [p for p in pool if name in p.problem.tensors and p.draw.dtype == self.explorer.dtypes[0]]
                starts.sort(key=lambda point: -point.problem.tensors[name].size / (point.cost + 1000))
                grown = (self.explorer.grown(start, name, size, 8 * size + 24 * _PAST_16_BITS) for start in starts[:3])
                added += itertools.islice(filter(None, grown), 1)
        return added

    def _features(self, point: Point) -> set[Feature]:
        features: set[Feature] = {
            (f"pick {k}", pick.level) for k, pick in point.draw.picks.items() if pick.level != FREE
        }
        features |= {(f"tunable {name}", value) for name, value in point.config.items()}
        features |= {("dtype", point.draw.dtype), *self._block_edges(point)}
        for name, tensor in itertools.islice(reversed(point.problem.tensors.items()), 4):
            features |= {(f"large {name}", size) for size in self.budget.large if tensor.size > size}
        if point.config == self._default:
            features.add(("default", True))
        if self.budget.thorough:
            features.add(("config", tuple(point.config.values())))
        return features

    def _cover(self, pool: Sequence[Point], least: int, most: int) -> list[Point]:
        """Greedily takes the points that add the most levels and pairs of levels for their cost."""
        levels = [self._features(point) - self._covered for point in pool]
        pairs = [
            {frozenset(pair) for pair in itertools.combinations(self._features(p), 2)} - self._covered for p in pool
        ]
        # A level counts for little on an output so small that most of the kernel stays idle.
        bias = [min(math.log2(point.output_size + 1), 8) / 8 - point.cost / _USUAL_COST for point in pool]
        left = set(range(len(pool)))
        chosen: list[Point] = []

        def gain(index: int) -> tuple[float, int]:
            worth = sum(_WORTH.get(name.partition(" ")[0], 1.0) for name, _ in levels[index])
            return worth + len(pairs[index]) / 32 + bias[index], -index

        while left and len(chosen) < most:
            wanted = [index for index in left if levels[index] or (self.budget.thorough and pairs[index])]
            if len(chosen) >= least and not wanted:
                break
            best = max(left if len(chosen) < least else wanted, key=gain)
            chosen.append(pool[best])
            left.remove(best)
            self._covered |= levels[best] | pairs[best]
            for index in left:
                levels[index] -= levels[best]
                pairs[index] -= pairs[best]
        return chosen

    def _plan(self, point: Point) -> Plan | None:
        explorer = self.explorer
        if explorer.kernel.kind == "python":
            return None  # generating it costs more than building it
        try:
            return lower(explorer.registry, explorer.kernel, point.problem, point.config, explorer.device)
        except KregError:
            return None

    def _with_shared_binaries(self, chosen: list[Point]) -> Iterator[Point]:
        """Where one binary serves many shapes, more shapes cost no builds."""
        families: dict[Hashable, list[Point]] = {}
        for point in chosen:
            plan = self._plan(point) if self.budget.shared else None
            families.setdefault(binaries_of(plan) if plan and takes_sizes(plan) else id(point), []).append(point)
        generic = [key for key in families if not isinstance(key, int)]
        for key, points in families.items():
            yield from points
            if key in generic:
                count = max(self.budget.shared // len(generic), 18 if self.budget.thorough else 2)
                yield from self._sharing(key, self._sweep(points[0]), count - count // 3)
                others = list(self._sharing(key, self._variations(points[0]), count))
                yield from self._cover(others, count // 3, count // 3)

    def _sharing(self, binaries: Hashable, candidates: Iterable[Point | None], count: int) -> Iterator[Point]:
        found = misses = 0
        for point in candidates:
            plan = self._plan(point) if point and point.cost <= _USUAL_COST else None
            if point and plan and binaries_of(plan) == binaries:
                found += 1
                yield point
            elif plan:
                misses += 1
            if found == count or misses > 3 + 4 * found:
                return

    def _sweep(self, point: Point) -> Iterator[Point | None]:
        """One size at a time goes below, to and above each tile, the configuration's own tiles first."""
        names = [name for name in point.draw.limits if point.draw.stretches(name)]
        layouts = self.explorer.kernel.storage.of(point.problem, point.config).values()
        own = sorted({*tiles_of(point.config), *(size for one in layouts for size in one.blocks)} - {1}, reverse=True)
        others = [tile for tile in self.explorer.tiles(point.config) if tile not in own]
        # The simplest problem, with just one size set, brings a flat index to the edges of the largest tiles.
        simplest = self.explorer.replay(Recipe(point.draw.dtype, config=dict(point.config)))
        for name in list(simplest.draw.limits)[:1] if simplest else ():
            assert simplest
            sizes = [tile + offset for tile in own[: 3 if self.budget.thorough else 1] for offset in (1, 0, -1)]
            yield from (self.explorer.changed(simplest, {name: size}) for size in (*sizes, 1) if name in names)
        for tiles in (own[:1], own[1:], [2, *others], [2 * tile for tile in own], [128, 256, 1024]):
            edges = [(name, tile + offset) for name in names for tile in tiles for offset in (-1, 0, 1)]
            for name, value in self.rng.sample(edges, len(edges)):
                # With the other sizes at 1, a flat index meets the edge too.
                alone = dict.fromkeys(point.draw.limits, 1) | {name: value}
                first, second = self.rng.sample([alone, {name: value}], 2)
                found = self.explorer.changed(point, first)
                yield found if found and found.cost <= _USUAL_COST // 4 else self.explorer.changed(point, second)

    def _variations(self, point: Point) -> Iterator[Point | None]:
        for _ in range(4 * self.budget.shared):
            keep = self.rng.choice([0.0, 0.5])
            fixed = {name: pick for name, pick in point.draw.picks.items() if self.rng.random() < keep}
            draw = Draw(point.draw.dtype, self.rng, self.explorer.tiles(point.config), fixed)
            found = self.explorer.attempt(draw, point.config)
            yield found if found and all(tensor.size for tensor in found.problem.tensors.values()) else None

    def _side_points(self, chosen: list[Point]) -> list[Point]:
        """An epilogue, or a coarser type, hides some faults, so these cover no level of the design."""
        explorer = self.explorer
        bases = [point for point in chosen if point.draw.dtype in FLOATS]
        bases.sort(key=lambda point: (point.cost > _USUAL_COST // 8, -min(point.output_size * point.terms, 4096)))
        others = [dtype for dtype in explorer.kernel.dtypes if dtype in FLOATS and dtype not in explorer.dtypes]
        forms = list(FORMS) if explorer.kernel.kind == "mako" and not explorer.op.table.expr else [""]
        self.rng.shuffle(others)
        self.rng.shuffle(forms)
        wishes = [(dtype, forms[index % len(forms)]) for index, dtype in enumerate(others)]
        for position, form in enumerate(filter(None, reversed(forms))):
            wishes.insert(2 * position + 1, (explorer.dtypes[0], form))
        points: list[Point] = []
        for index, (dtype, form) in enumerate(wishes[: self.budget.side_builds]):
            turn = bases[index:] + bases[:index]
            steps = dict.fromkeys([form, ""] if dtype in others else [form])
            variants = (explorer.changed(base, dtype=dtype, epilogue=step) for step in steps for base in turn)
            points += itertools.islice(filter(None, variants), 1)
        if takes_views(explorer.kernel):
            viewed = (explorer.changed(base, epilogue=VIEWS) for base in bases)
            points += itertools.islice(filter(None, viewed), self.budget.side_builds)
        return points

    def _whole_product(self) -> list[Point]:
        """Nothing if it has too many problems, or needs too many builds."""
        explorer, builds = self.explorer, self.budget.builds[1]
        tried = list(itertools.islice(explorer.product(), 8 * PRODUCT_LIMIT + 1))
        points = [point for point in _found(tried) if all(tensor.size for tensor in point.problem.tensors.values())]
        families: dict[Hashable, list[Point]] = {}
        if len(tried) <= 8 * PRODUCT_LIMIT and len(points) <= PRODUCT_LIMIT:
            for point in points:
                plan = self._plan(point)
                families.setdefault(binaries_of(plan) if plan else point.key, []).append(point)
        if families and len(families) <= builds:
            return [point for family in families.values() for point in family]
        limits = f"{PRODUCT_LIMIT} problems or {builds} builds"
        log.info("%s: the whole product needs over %s, so it is sampled, pairs first", explorer.kernel, limits)
        return []


def _found(points: Iterable[Point | None]) -> list[Point]:
    return [point for point in points if point]
