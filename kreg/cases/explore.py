"""Finds problems and configurations that one kernel accepts."""

import ast
import contextlib
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from kreg.cases.draws import FREE, Draw, Pick, draw_sample, sample_problem
from kreg.cases.probes import with_probe
from kreg.core.device import Device
from kreg.core.dtypes import FLOATS, PRECISIONS
from kreg.core.errors import EntryError, KregError
from kreg.core.expr import FUNCTIONS, Expr
from kreg.core.problem import Config, Problem
from kreg.core.sample import Sample
from kreg.frameworks.oracle import Refused
from kreg.registry import Kernel, Registry

_USUAL_TILES = (4, 8, 16, 32)
_LARGEST_TILE = 1 << 16
_PATIENCE = 300  # draws without a find, before picks may leave the family's ranges
_ATTEMPTS = 5000
_SEARCHES = 8  # of the whole space, for a legal configuration
_MOST_COST = 1 << 27  # of any generated problem


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """All that it takes to draw one problem and configuration again."""

    dtype: str
    picks: dict[str, int | tuple[int, ...]] = {}
    config: dict[str, bool | int | float | str] = {}
    epilogue: str = ""


@dataclass(frozen=True)
class Point:
    """A problem that the kernel accepts, and a configuration that is legal on it."""

    problem: Problem
    config: Config
    draw: Draw = field(compare=False)
    terms: int
    epilogue: str = ""

    @property
    def output_size(self) -> int:
        return max(tensor.size for tensor in self.problem.outputs.values())

    @property
    def cost(self) -> int:
        """Roughly, the time that checking takes, in elements."""
        return sum(tensor.size for tensor in self.problem.tensors.values()) + self.output_size * self.terms // 16

    @property
    def work(self) -> int:
        """Roughly, the time that a simulator takes, for which every term counts in full."""
        return self.cost + self.output_size * self.terms

    @property
    def key(self) -> tuple[object, ...]:
        return self.problem.key, *self.config.values()

    @property
    def recipe(self) -> Recipe:
        picks = {name: pick.value for name, pick in self.draw.picks.items()}
        return Recipe(self.draw.dtype, picks, dict(self.config), self.epilogue)


def tiles_of(config: Config) -> set[int]:
    """A configuration's whole numbers, and their products: a work-group of WG items covers VEC * WG elements."""
    values = [value for value in config.values() if type(value) is int and value > 1]
    products = {a * b for a, b in itertools.combinations(values, 2)}
    return {tile for tile in (*values, *products) if tile <= _LARGEST_TILE}


def conjuncts(rule: Expr) -> list[Expr]:
    """The rule's parts that must all hold, so that a search can tell when it is getting closer."""

    def split(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [part for value in node.values for part in split(value)]
        return [node]

    return [Expr(ast.unparse(part), rule.where) for part in split(ast.parse(rule.text, mode="eval").body)]


def _numbers(rules: Sequence[Expr]) -> list[int]:
    nodes = (node for rule in rules for node in ast.walk(ast.parse(rule.text, mode="eval")))
    values = {node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int}
    return sorted(value for value in values if 1 < value <= 1 << 24)


class Explorer:
    """`pinned` is the only configuration to use. With `every_legal`, so are those that are never worth timing."""

    def __init__(
        self,
        registry: Registry,
        kernel: Kernel,
        device: Device,
        precision: str,
        rng: random.Random,
        pinned: Config | None = None,
        every_legal: bool = False,
    ) -> None:
        self.registry, self.kernel, self.device, self.precision, self.rng = registry, kernel, device, precision, rng
        self.op = registry.op(kernel.op, kernel.table.quantized)
        self.pinned = pinned
        self.dtypes = [dtype for dtype in kernel.dtypes if dtype == PRECISIONS[precision] or dtype not in FLOATS]
        self.found: dict[tuple[object, ...], Point] = {}
        self.any_size = False
        self.stretch = 0.0  # how often a draw may leave the family's ranges
        self._every_legal = every_legal
        self._searches = self._misses = 0
        self._closest: tuple[int, Draw, Config] | None = None  # the draw that has met the most rules
        self._rule_error: KregError | None = None
        self._evaluated = False

    @cached_property
    def _when(self) -> list[Expr]:
        return [part for rule in self.kernel.when for part in conjuncts(rule)]

    @cached_property
    def _hints(self) -> list[int]:
        return _numbers([*self.kernel.when, *self.kernel.require])

    @cached_property
    def _sensible(self) -> list[Expr]:
        """The `worthwhile` rules that hold whatever the problem. What they rule out can take minutes to compile."""
        known = {*self.kernel.tunables, "device", *FUNCTIONS}
        return [] if self._every_legal else [rule for rule in self.kernel.worthwhile if rule.names <= known]

    def tiles(self, config: Config) -> list[int]:
        return sorted({*tiles_of(config), *_USUAL_TILES, *(hint for hint in self._hints if hint <= _LARGEST_TILE)})

    def explore(self, wanted: int) -> list[Point]:
        """Up to `wanted` points. Raises KregError if a hook or a rule is broken."""
        repeats = 0
        for _ in range(_ATTEMPTS if self.dtypes else 0):
            before = len(self.found)
            point = self.step()
            repeats = 0 if len(self.found) > before else repeats + (point is not None)
            if len(self.found) >= wanted or repeats > 50 or (self.found and self._misses > _PATIENCE):
                break
        if self._rule_error and not self._evaluated:
            raise self._rule_error
        return list(self.found.values())

    def step(self) -> Point | None:
        """One random draw. Varying one that the kernel took, or nearly took, finds more than starting afresh."""
        rng, parent, keep = self.rng, None, 0.0
        if self.found and rng.random() < (0.9 if self._misses > 2 else 0.3):
            taken = rng.choice(list(self.found.values()))
            parent, keep = (taken.draw, taken.config), rng.choice([0.4, 0.7])
        elif self._closest and not self.found and rng.random() < 0.9:
            parent, keep = self._closest[1:], rng.choice([0.6, 0.85])
        fixed = {name: pick for name, pick in parent[0].picks.items() if rng.random() < keep} if parent else {}
        config = self.pinned if self.pinned is not None else self._vary(parent[1] if parent else None, keep)
        if self._misses > _PATIENCE and not self.found:
            self.stretch = 1.0
        hints = [*self._hints, *tiles_of(config), 2] if rng.random() < self.stretch else []
        dtype = self.dtypes[0] if rng.random() < 0.6 else rng.choice(self.dtypes)
        draw = Draw(dtype, rng, self.tiles(config), fixed, hints=hints, any_size=self.any_size)
        point = self.attempt(draw, config, search=self.pinned is None)
        if point is None or not all(tensor.size for tensor in point.problem.tensors.values()):
            self._misses += 1
            return None
        self._misses = 0
        return self.found.setdefault(point.key, point)

    def _vary(self, parent: Config | None, keep: float) -> Config:
        def value(name: str, values: Sequence[object]) -> object:
            return parent[name] if parent and self.rng.random() < keep else self.rng.choice(values)

        return {name: value(name, values) for name, values in self.kernel.tunables.items()}

    def attempt(self, draw: Draw, config: Config, epilogue: str = "", search: bool = False) -> Point | None:
        """With `search`, another configuration may stand in for one that is not legal."""
        problem = self._problem(draw, epilogue)
        if problem is None or self.registry.op_of(problem).quantized != self.kernel.table.quantized:
            return None
        scope = self.registry.scope(problem, self.device)
        # The parts of Registry.refusal, one by one: a search needs to know how many of them hold.
        kernel, assumed = self.kernel, self.op.assumed.items()
        met = [problem.attrs[attr] == usual or kernel.handles(self.op, attr) for attr, usual in assumed]
        met += [not kernel.contraction_misfit(problem)] if kernel.table.contraction else []
        met += [False] if not self.device.int64 and any(t.dtype == "int64" for t in problem.tensors.values()) else []
        met += [scope["dtype"] in self.kernel.dtypes, *self._evaluate(self._when, scope)]
        if all(met):
            rules = [*self.kernel.require, *(self._sensible if search else ())]
            met += self._evaluate(rules, scope | dict(config))
            if search and not all(met) and (other := self._legal_config(scope, rules)) is not None:
                config, met = other, [True]
        point = Point(problem, config, draw, max(int(self.op.terms(scope)), 1), epilogue)
        if point.cost > _MOST_COST:
            return None
        if all(met):
            self._evaluated = True
            return point
        if not self._closest or sum(met) >= self._closest[0]:
            self._closest = sum(met), draw, config
        return None

    def _problem(self, draw: Draw, epilogue: str) -> Problem | None:
        sample = None
        try:
            sample = draw_sample(self.op, draw)
            return self.problem_of(sample, draw.dtype, epilogue)
        except KregError as error:
            # A hook that raises anything but a refusal is broken, unless it was given what it never offered.
            unusual = epilogue or any(pick.level == FREE for pick in draw.picks.values())
            broken = sample is None or isinstance(error, EntryError)
            if broken and not unusual and not isinstance(error, Refused):
                raise
            return None

    def problem_of(self, sample: Sample, dtype: str, epilogue: str) -> Problem:
        problem = sample_problem(self.registry, self.op, sample, dtype, self.precision == "tf32")
        problem = self.registry.at_precision(problem, self.precision)
        return with_probe(self.registry, problem, epilogue) if epilogue else problem

    def _evaluate(self, rules: Sequence[Expr], scope: Mapping[str, object]) -> list[bool]:
        met = []
        for rule in rules:
            try:
                met.append(bool(rule(scope)))
            except KregError as error:
                # `x.shape[3] == 1` says no to a matrix. A rule that fails on every draw is reported in the end.
                self._rule_error = error
                met.append(False)
        return met

    def _legal_config(self, scope: Mapping[str, object], rules: Sequence[Expr]) -> Config | None:
        for point in self.rng.sample(list(self.found.values()), min(len(self.found), 2)):
            config = self._vary(point.config, 0.7)
            if all(self._evaluate(rules, {**scope, **config})):
                return config
        if self.found or self._searches >= _SEARCHES:
            return None
        self._searches += 1
        with contextlib.suppress(KregError):
            first = self.kernel.search_space(scope).first()
            if first is not None and not all(self._evaluate(self._sensible, {**scope, **first})):
                self._sensible.clear()
            return first
        return None

    def replay(self, recipe: Recipe) -> Point | None:
        """None if the kernel does not accept what the recipe gives."""
        tunables = self.kernel.tunables
        if recipe.config.keys() != tunables.keys() or any(recipe.config[k] not in tunables[k] for k in tunables):
            return None
        fixed = {name: Pick(FREE, value) for name, value in recipe.picks.items()}
        draw = Draw(recipe.dtype, self.rng, fixed=fixed, wanted={})
        return self.attempt(draw, {name: recipe.config[name] for name in tunables}, recipe.epilogue)

    def changed(
        self,
        point: Point,
        sizes: Mapping[str, int] | None = None,
        config: Config | None = None,
        dtype: str | None = None,
        epilogue: str = "",
    ) -> Point | None:
        """The point with some things set otherwise, if the kernel still accepts it."""
        fixed = point.draw.picks | {name: Pick(FREE, value) for name, value in (sizes or {}).items()}
        draw = Draw(dtype or point.draw.dtype, self.rng, point.draw.tiles, fixed, wanted={})
        return self.attempt(draw, point.config if config is None else config, epilogue)

    def grown(self, point: Point, tensor: str, size: int, most_cost: int) -> Point | None:
        """Enlarges the sizes that do most for the tensor and least for the cost, until it has more than `size`."""

        def extent(candidate: Point) -> int:
            return candidate.problem.tensors[tensor].size if tensor in candidate.problem.tensors else 0

        while extent(point) <= size:
            times = min(size // max(extent(point), 1) + 1, 8)
            larger = []
            for name, pick in point.draw.picks.items():
                if point.draw.stretches(name) and isinstance(pick.value, int):
                    ragged, even = ({name: pick.value * times + extra} for extra in (1, 0))
                    larger.append(self.changed(point, ragged) or self.changed(point, even))
            better = [found for found in larger if found and extent(found) > extent(point) and found.cost <= most_cost]
            if not better:
                return None
            point = max(better, key=lambda found: extent(found) / found.cost)
        return point

    def product(self) -> Iterator[Point | None]:
        """Every combination of type, configuration and levels, with None for those that the kernel refuses."""
        tunables = self.kernel.tunables
        for dtype, *values in itertools.product(self.dtypes, *tunables.values()):
            config = dict(zip(tunables, values, strict=True))
            pending: list[dict[str, str]] = [{}]
            while pending:
                wanted = pending.pop()
                draw = Draw(str(dtype), self.rng, self.tiles(config), wanted=wanted)
                yield self.attempt(draw, config)
                before: dict[str, str] = {}
                for name, pick in draw.picks.items():
                    if name not in wanted:
                        pending += [before | {name: level} for level in draw.levels[name][1:]]
                    before[name] = pick.level
