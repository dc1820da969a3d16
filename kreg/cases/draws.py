"""Draws problems from an op's `samples` function."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from kreg.cases.references import make_problem
from kreg.core.expr import round_up
from kreg.core.files import is_shipped
from kreg.core.problem import Problem, Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.registry import Op, Registry

T = TypeVar("T")
FREE = "free"  # the level of a value that was set outright, whatever range the family gives
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 29, 37, 67, 127, 257, 1021)
_OFFSETS = {"below": -1, "at": 0, "above": 1}
_USUAL_MOST = 130
_STRETCHES_FROM = 8  # a size with a lower limit than this is a count of axes or inputs, as likely as not


class Pick(NamedTuple):
    """Designs cover levels, and replays keep values."""

    level: str
    value: int | tuple[int, ...]  # a size, an option's index, or the numbers that stand in for an option


@dataclass
class Draw:
    """A Picker that records its picks."""

    dtype: str
    rng: random.Random
    tiles: Sequence[int] = (4, 8, 16, 32, 64)
    fixed: Mapping[str, Pick] = field(default_factory=dict)
    allow_long: bool = True
    hints: Sequence[int] = ()  # numbers from a kernel's rules; given any, picks may leave the family's ranges
    any_size: bool = False  # also draws sizes that are at no edge
    wanted: Mapping[str, str] | None = None  # levels to take, and the first level for every other pick
    bounded: bool = False  # whether a size keeps to a `most` that is stated, whatever the design wants
    opened: Mapping[str, Any] = field(default_factory=dict)  # open sizes to give in place of some picks
    picks: dict[str, Pick] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)  # what each pick could have been
    limits: dict[str, int] = field(default_factory=dict)  # of the sizes

    def choice(self, name: str, options: Sequence[T]) -> T:
        name = self._unused(name)
        spellings = [repr(option) for option in options]
        firsts = [spellings.index(spelling) for spelling in spellings]
        self.levels[name] = [str(index) for index in dict.fromkeys(firsts)]
        value = self.fixed[name].value if name in self.fixed else self._option(name, options)
        if isinstance(value, tuple):
            self.picks[name] = Pick(FREE, value)
            return value if isinstance(options[0], tuple) else value[0]  # type: ignore[return-value]
        index = firsts[value % len(options)]
        self.picks[name] = Pick(str(index), index)
        return options[index]

    def _option(self, name: str, options: Sequence[Any]) -> int | tuple[int, ...]:
        if self.wanted is not None:
            return int(self.wanted.get(name, 0))
        small = [hint for hint in self.hints if hint <= 32]
        numbers = [option if isinstance(option, tuple) else (option,) for option in options]
        numeric = all(type(number) is int and number > 0 for option in numbers for number in option)
        if small and numeric and numbers[0] and self.rng.random() < 0.3:
            hint = self.rng.choice(small)
            return tuple(hint if self.rng.random() < 0.8 else number for number in self.rng.choice(numbers))
        return self.rng.randrange(len(options))

    def size(self, name: str, most: int | None = None, long: int = 0) -> int:
        name = self._unused(name)
        bounded, most = self.bounded and most is not None, _USUAL_MOST if most is None else most
        may_be_long = long and self.allow_long and all(pick.level != "long" for pick in self.picks.values())
        tiles = [tile for tile in self.tiles if tile < most]
        self.limits[name] = max(most, long)
        self.levels[name] = ["one", "prime", *(_OFFSETS if tiles else ()), *(["long"] if may_be_long else [])]
        pick = self.fixed.get(name)
        if pick and isinstance(pick.value, int):
            fits = pick.value <= most or pick.level == FREE or (pick.level == "long" and may_be_long)
        if not pick or isinstance(pick.value, tuple) or not fits:
            pick = self._size(name, most, long, tiles)
        if bounded and pick.level == FREE and isinstance(pick.value, int) and pick.value > self.limits[name]:
            pick = Pick(FREE, self.limits[name])
        self.picks[name] = pick
        assert isinstance(pick.value, int)
        return self.opened.get(name, pick.value)

    def _size(self, name: str, most: int, long: int, tiles: list[int]) -> Pick:
        rng = self.rng
        if self.hints and self.stretches(name) and rng.random() < 0.4:
            base = rng.choice([*self.hints, 2 ** rng.randrange(3, 13)])
            return Pick(FREE, max(base * rng.choice([1, 1, 1, 2, 3]) + rng.choice([0, 0, 0, 1, -1]), 1))
        if self.any_size and rng.random() < 0.4:
            return Pick("any", rng.randint(1, most))
        level = rng.choice(self.levels[name]) if self.wanted is None else self.wanted.get(name, "one")
        if level in _OFFSETS:
            # The larger of two: an edge of a large tile is mostly an edge of the small ones too.
            return Pick(level, max(rng.choices(tiles, k=2)) + _OFFSETS[level])
        if level == "prime":
            return Pick(level, rng.choice([prime for prime in _PRIMES if prime <= most] or [1]))
        if level == "long":
            tile = rng.choice([tile for tile in self.tiles if tile <= long] or [1])
            return Pick(level, round_up(long, tile) + rng.choice([-1, 0, 1, 3, 5]))
        return Pick(level, 1)

    def stretches(self, name: str) -> bool:
        """Whether the pick is a size that may go past the family's range."""
        return self.limits.get(name, 0) >= _STRETCHES_FROM

    def _unused(self, name: str) -> str:
        while name in self.picks:
            name += "+"
        return name


def any_shape(pick: Picker, op: Op) -> Sample:
    """The family of ops that name none: inputs of one shape, which broadcast if the op is an `expr`."""
    form = pick.choice("rank", [1, 2, 4, 3, 1, 2, *([0] if op.table.expr else [])])
    shape: Shape = (pick.size("last", most=1100, long=66_000),) if form else ()
    if form > 1:
        shape = (*(2, 3)[: form - 2], pick.size("rows", most=2 if shape[0] > 1100 else 18), *shape)
    shapes: dict[str, Any] = dict.fromkeys(op.inputs, shape)
    if op.table.expr and len(shapes) > 1 and shape:
        odd, even = (tuple(1 if axis % 2 == n else extent for axis, extent in enumerate(shape)) for n in (0, 1))
        row, column = shape[-1:], (*shape[:-1], 1)
        pairs = {"same": (shape, shape), "scalar": ((), shape), "row": (row, shape), "column": (column, shape)}
        pairs |= {"outer": (column, row), "crossed": (odd, even)}
        kind = pick.choice("broadcast", ["same", *pairs])
        if kind != "same":
            names = list(shapes)
            narrow = pick.choice("narrow", names)
            shapes[narrow], shapes[names[names.index(narrow) - 1]] = pairs[kind]
    return Sample({name: [value] * 2 if name in op.table.lists else value for name, value in shapes.items()})


def sample_problem(registry: Registry, op: Op, sample: Sample, dtype: str, tf32: bool = False) -> Problem:
    def tensor(name: str, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return Tensor(tuple(value), op.table.input_dtypes.get(name, dtype), name in op.table.weights)

    inputs = {
        name: [tensor(name, item) for item in value] if name in op.table.lists else tensor(name, value)  # type: ignore[union-attr]
        for name, value in sample.inputs.items()
    }
    return make_problem(registry, op, inputs, sample.attrs, tf32, sample.output_quant)


def draw_sample(op: Op, draw: Draw) -> Sample:
    # The built-in families hold at any size, so their limits only keep tests cheap.
    draw.bounded = bool(op.samples and not is_shipped(op.samples.path))
    return op.samples({"pick": draw}) if op.samples else any_shape(draw, op)


def draw_problem(registry: Registry, op: Op, draw: Draw, tf32: bool = False) -> Problem:
    """Raises KregError if the op refuses what was drawn."""
    return sample_problem(registry, op, draw_sample(op, draw), draw.dtype, tf32)
