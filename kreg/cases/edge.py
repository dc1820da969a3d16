"""Edge cases for one kernel: a design of problems and configurations, each with several sets of data."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

from kreg.cases.design import Budget, Designer
from kreg.cases.explore import Explorer, Point, Recipe
from kreg.cases.fills import SPECIAL_FILLS, fills_for, random_inputs
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.digest import digest, python_in, seed_of
from kreg.core.dtypes import FLOATS
from kreg.core.files import TEMPLATES, is_shipped
from kreg.core.problem import Config
from kreg.registry import Kernel, Registry
from kreg.store.blobs import BlobCache

SIMULATED_WORK = 12_000  # the most that a simulator is given
_CHEAP = 1 << 15  # a costlier problem gets fewer sets of data
# There are hundreds of built-in kernels, and few of a user's own, which are also the likeliest to be wrong.
BUDGETS = {
    "quick": Budget(pool=24, builds=(2, 2), shared=4, large=()),
    "expr": Budget(pool=40, builds=(3, 5), shared=9),
    "built-in": Budget(pool=80, builds=(5, 9), shared=12, side_builds=1),
    "for other devices": Budget(pool=24, builds=(2, 2), large=(), side_builds=1),
    "own": Budget(300, (12, 32), shared=72, large=(1 << 16, 1 << 20), side_builds=4, fills=2, thorough=True),
    "full": Budget(1000, (256, 256), 768, (1 << 16, 1 << 20, 1 << 24), 4, fills=3, thorough=True, product=True),
    "winner": Budget(pool=32, builds=(2, 2), shared=24, large=()),
    "quick small": Budget(pool=100, builds=(3, 3), large=(), fills=0, most_work=SIMULATED_WORK),
    "small": Budget(pool=200, builds=(6, 12), large=(), fills=0, thorough=True, most_work=SIMULATED_WORK),
}


def is_built_in(kernel: Kernel) -> bool:
    return is_shipped(kernel.path)


def budget_for(registry: Registry, kernel: Kernel, level: str, device: Device | None = None) -> Budget:
    """`level` is "quick", "default", "full", "winner", or for a simulator "small" or "quick small"."""
    if level == "quick small" and not is_built_in(kernel):
        return BUDGETS["small"]
    if level != "default":
        return BUDGETS[level]
    op = registry.op(kernel.op, kernel.table.quantized)
    if not is_built_in(kernel):
        # Every value of every tunable is run, however long its list.
        longest = min(max(map(len, kernel.tunables.values()), default=0), 128)
        return replace(BUDGETS["own"], builds=(12, max(32, longest + 8)))
    about_device = (rule for rule in kernel.prefer if rule.names == {"device"})
    if kernel.storage and device and not all(rule({"device": device}) for rule in about_device):
        return BUDGETS["for other devices"]
    if op.table.expr:
        return BUDGETS["expr"] if len(op.inputs) > 1 else replace(BUDGETS["expr"], builds=(2, 3))
    return replace(BUDGETS["built-in"], side_builds=2) if op.table.error.products else BUDGETS["built-in"]


class Edges:
    """One kernel's edge cases. With `pinned`, all are for that configuration."""

    def __init__(
        self,
        registry: Registry,
        kernel: Kernel,
        device: Device,
        precision: str = "fp32",
        seed: int = 0,
        level: str = "default",
        pinned: Config | None = None,
    ) -> None:
        self.registry, self.kernel, self.seed = registry, kernel, seed
        self.budget = budget_for(registry, kernel, level, device)
        if device.most_work and not self.budget.most_work and level != "full":  # a very slow device gets small cases
            large = tuple(size for size in self.budget.large if size <= max(device.most_work // 32, 1 << 16))
            self.budget = replace(self.budget, most_work=device.most_work, large=large)
        rng = random.Random(seed_of(str(kernel), seed, pinned))
        self.explorer = Explorer(registry, kernel, device, precision, rng, pinned, self.budget.thorough)

    @cached_property
    def points(self) -> list[Point]:
        """Designing takes longer than running, so designs are cached by all that they could depend on."""
        explorer, op = self.explorer, self.explorer.op
        folders = {Path(__file__).parent, TEMPLATES / "lib", *(h.path.parent for h in (op.shape, op.samples) if h)}
        code = sorted(map(python_in, folders)), self.kernel.path.read_bytes()
        entry = str(self.kernel), self.kernel.table, self.kernel.tunables, op.table, list(map(str, self.kernel.require))
        key = digest(
            "design", code, entry, explorer.device, explorer.precision, explorer.pinned, self.seed, self.budget
        )
        blobs = BlobCache("sources")
        if stored := blobs.get(key):
            points = [explorer.replay(recipe) for recipe in msgspec.json.decode(stored, type=list[Recipe])]
            if all(points):
                return [point for point in points if point]
        designed = Designer(explorer, self.budget).design()
        blobs.put(key, msgspec.json.encode([point.recipe for point in designed]))
        return designed

    def cases(self, strict: bool = False) -> list[tuple[Case, Config]]:
        """Cases of one problem are adjacent."""
        if not self.points:
            return []
        # Data shows its faults best where there are many outputs, each of several terms.
        ranked = sorted(self.points, key=self._showiness, reverse=True)
        showcases = ranked[: 3 if self.budget.thorough else 1] if self.budget.fills else []
        found, turn = [], itertools.count()
        for point in self.points:
            fills = fills_for(self.registry, point.problem)
            count = self.budget.fills if point.cost <= _CHEAP * (8 if self.budget.thorough else 1) else 0
            if point not in showcases:
                fills = [fills[0], *(fills[1 + next(turn) % (len(fills) - 1)] for _ in range(count))]
            if strict and point.cost <= _CHEAP and any(t.dtype in FLOATS for t in point.problem.inputs.values()):
                fills += SPECIAL_FILLS
            found += [self.case(point, fill) for fill in fills]
        empties = {point.key: point for base in ranked[:3] for point in self._empties(base)} if strict else {}
        return found + [self.case(point, "normal") for point in empties.values()]

    def _showiness(self, point: Point) -> tuple[object, ...]:
        main = point.draw.dtype == self.explorer.dtypes[0] and not point.epilogue
        reach = math.log2(min(point.output_size, 256)) + 2 * math.log2(min(point.terms, 8))
        return main, point.cost <= _CHEAP, reach, -point.cost

    def _empties(self, base: Point) -> Iterator[Point]:
        for name in base.recipe.picks:
            point = self.explorer.changed(base, {name: 0}) if name in base.draw.limits else None
            if point and not all(tensor.size for tensor in point.problem.tensors.values()):
                yield point

    def case(self, point: Point, fill: str) -> tuple[Case, Config]:
        return point_case(self.registry, self.kernel, point, fill, self.seed), point.config


def point_case(registry: Registry, kernel: Kernel, point: Point, fill: str, seed: int) -> Case:
    inputs = partial(random_inputs, registry, point.problem, fill, seed)
    several = any(len(values) > 1 for values in kernel.tunables.values())
    variant = digest(point.config, length=4) if several else ""
    return Case(point.problem, "edge", inputs, fill=fill, seed=seed, variant=variant)


def edge_cases(registry: Registry, kernel: Kernel, device: Device, precision: str = "fp32") -> list[Case]:
    """A few cases that the kernel accepts."""
    return [case for case, _ in Edges(registry, kernel, device, precision, level="quick").cases()]
