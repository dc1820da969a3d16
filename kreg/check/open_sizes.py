"""Cases that run one binary of a kernel at many values of its open sizes."""

import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from kreg.cases.draws import FREE, Draw, Pick, draw_sample
from kreg.cases.edge import Edges, is_built_in, point_case
from kreg.cases.explore import Explorer, Point, Recipe, tiles_of
from kreg.cases.fills import fills_for
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.digest import digest, seed_of
from kreg.core.errors import BuildError, KregError, Unsupported
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.size import OpenSizes, at_sizes
from kreg.registry import Op

_SOURCE = "open sizes "  # starts a case's `source`; the rest is an Instance
_USUAL_COST, _LARGE_COST = 1 << 17, 1 << 20
_TRIES = 6  # points that may turn out to have no size that can be open


class Instance(msgspec.Struct, frozen=True):
    """All that it takes to lower an open problem again, and to give its sizes their values."""

    recipe: Recipe  # its picks are the examples
    values: dict[str, int]  # of the picks that are open
    format: int = 1


@dataclass(frozen=True)
class OpenCase:
    case: Case
    config: Config
    plan: Plan


@dataclass(frozen=True)
class _Opened:
    sizes: OpenSizes
    problem: Problem
    plan: Plan


def _broadcasts(op: Op) -> bool:
    return bool(op.table.expr) and not op.samples and len(op.inputs) == 2


def _argument(pick: str) -> str:
    return "open_" + re.sub(r"\W", "_", pick, flags=re.ASCII)


def _by_argument(values: Mapping[str, int]) -> dict[str, int]:
    return {_argument(pick): value for pick, value in values.items()}


def _opened(explorer: Explorer, recipe: Recipe, picks: Sequence[str]) -> _Opened:
    """Raises KregError if the op or the kernel cannot have these picks open."""
    registry, kernel, device, sizes = explorer.registry, explorer.kernel, explorer.device, OpenSizes()
    fixed = {name: Pick(FREE, value) for name, value in recipe.picks.items()}
    opened = {name: sizes.add(_argument(name), value) for name in picks if isinstance(value := recipe.picks[name], int)}
    sample = draw_sample(explorer.op, Draw(recipe.dtype, explorer.rng, fixed=fixed, wanted={}, opened=opened))
    sizes.conditions.clear()  # a `samples` function compares sizes only to keep its problems small
    problem = explorer.problem_of(sample, recipe.dtype, recipe.epilogue)
    if len(problem.open_sizes) < len(picks):
        raise Unsupported(f"the problem does not depend on the pick {picks[-1]}")
    if cause := registry.refusal(kernel, problem, device):
        raise Unsupported(cause)
    if not kernel.space(registry.scope(problem, device)).allows(recipe.config):
        raise Unsupported("the configuration does not meet its `require` rules")
    return _Opened(sizes, problem, lower(registry, kernel, problem, recipe.config, device))


def current_plan(explorer: Explorer, source: str) -> Plan | None:
    """What a case with this `source` would run today, or None if it is not one of these."""
    if not source.startswith(_SOURCE):
        return None
    instance = msgspec.json.decode(source.removeprefix(_SOURCE), type=Instance)
    opened, values = _opened(explorer, instance.recipe, list(instance.values)), _by_argument(instance.values)
    if not opened.sizes.test()(values):
        raise KregError(f"the source that is made for {instance.recipe.picks} no longer serves {instance.values}")
    return at_sizes(opened.plan, values)


class OpenCases:
    """They start from a kernel's edge cases, with as many of each one's picks open as the kernel takes."""

    def __init__(self, edges: Edges, level: str) -> None:
        self._edges, self._explorer, self._kernel = edges, edges.explorer, edges.kernel
        self._rng = random.Random(seed_of("open", str(edges.kernel), edges.seed))
        self._builds, self._runs = self._budget(level)
        self._cause: KregError | None = None

    def _budget(self, level: str) -> tuple[int, int]:
        """How many binaries to build, and at how many sizes to run each."""
        registry, kernel, op = self._edges.registry, self._kernel, self._explorer.op
        if not kernel.table.open_sizes or not (op.shape or op.table.expr):
            return 0, 0
        if level == "full" or not is_built_in(kernel):
            return (2, 6) if "quick" in level or "small" in level else (12 if level == "full" else 6, 10)
        if level != "default" or op.table.view or kernel.name not in registry.declared_kernels[kernel.op]:
            # The first op that has a template stands for the rest.
            others = (other for other in registry.ops.values() if _broadcasts(other) == _broadcasts(op))
            alike = (k for other in others for k in registry.kernels(other.name, kernel.name) if k.path == kernel.path)
            if next(alike, kernel) is not kernel:
                return 0, 0
        return 1 + (op.table.error.products and level == "default"), 4

    def cases(self) -> list[OpenCase]:
        """Raises KregError if a source cannot be generated, or if a user's kernel takes no open size after all."""
        found: list[list[OpenCase]] = []
        for point in itertools.islice(self._starts(), self._builds + _TRIES if self._builds else 0):
            if len(found) < self._builds and (cases := list(self._from(point, first=not found))):
                found.append(cases)
        if self._cause and not found and not is_built_in(self._kernel):
            raise self._cause.within(f"{self._kernel.where}.open_sizes: no size of the op's samples can be open")
        return [case for cases in found for case in cases]

    def _starts(self) -> Iterator[Point]:
        """Cheap points with many picks first, and in turn those with an epilogue and those without."""
        points = [point for point in self._edges.points if not point.problem.views]
        self._rng.shuffle(points)
        points.sort(key=lambda point: (point.cost > _USUAL_COST, -min(len(point.draw.limits), 3)))
        kinds = ([point for point in points if bool(point.epilogue) == fused] for fused in (False, True))
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*kinds)))

    def _from(self, point: Point, first: bool) -> Iterator[OpenCase]:
        # A source that is made for a size of 1 often serves no other.
        for name in [name for name in point.draw.limits if first and point.draw.picks[name].value == 1]:
            point = self._explorer.changed(point, {name: 2}, epilogue=point.epilogue) or point
        picks, opened = self._most_open(point)
        if not opened:
            return
        recipe, registry = point.recipe, self._edges.registry
        for turn, (values, at) in enumerate(itertools.islice(self._instances(point, picks, opened), self._runs)):
            fills = fills_for(registry, at.problem)
            case = point_case(registry, self._kernel, at, fills[turn % 2 * turn % len(fills)], self._edges.seed)
            source = _SOURCE + msgspec.json.encode(Instance(recipe, values)).decode()
            case = replace(case, source=source, variant=f"open-{digest(recipe, length=4)}")
            yield OpenCase(case, point.config, at_sizes(opened.plan, _by_argument(values)))

    def _most_open(self, point: Point) -> tuple[list[str], _Opened | None]:
        picks: list[str] = []
        opened = None
        for more in (list(point.draw.limits), *([name] for name in point.draw.limits)):
            try:
                opened = _opened(self._explorer, point.recipe, [*picks, *more]) if set(more) - set(picks) else opened
                picks = list(dict.fromkeys([*picks, *more]))
            except BuildError:
                raise
            except KregError as error:
                self._cause = error
        return picks, opened

    def _instances(self, point: Point, picks: list[str], opened: _Opened) -> Iterator[tuple[dict[str, int], Point]]:
        """Small sizes, large ones, then those around the tiles, as far as the binary's conditions allow each."""
        holds, seen, budget = opened.sizes.test(), set(), self._edges.budget
        examples = {name: opened.sizes.examples[_argument(name)] for name in picks}
        for turn in range(self._runs * 4):
            values, at = dict(examples), None
            for name in self._rng.sample(picks, len(picks)):
                for value in self._candidates(point, name, turn):
                    if holds(tried := _by_argument(values | {name: value})):
                        problem = at_sizes(opened.problem, tried)
                        terms = self._explorer.op.terms(self._edges.registry.scope(problem))
                        other = replace(point, problem=problem, terms=max(int(terms), 1))
                        cheap = other.cost <= max(_LARGE_COST if turn == 1 else _USUAL_COST, point.cost)
                        if cheap and other.work <= max(budget.most_work or other.work, point.work):
                            values[name], at = value, other
                            break
            if at and at.problem not in seen:
                seen.add(at.problem)
                yield values, at

    def _candidates(self, point: Point, name: str, turn: int) -> list[int]:
        limit = point.draw.limits[name]
        if turn == 0:
            return [1, 2, 3]
        # Some ops limit a size for their results' sake, and a low limit is the sign of that.
        most = 4 * limit if limit > 16 and not point.draw.bounded else limit
        tiles = [tile for tile in {*tiles_of(point.config), 4, 16, 64} if tile < most]
        edges = sorted({*(tile + offset for tile in tiles for offset in (-1, 0, 1)), 2, 3, most})
        if turn == 1:
            return [size for size in (most, most // 4 + 1, most // 16 + 1) if size > 3] or [most]
        return self._rng.sample(edges, min(len(edges), 4))
