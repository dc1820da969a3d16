"""Draws problems from an op's `samples` function."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kreg.cases.references import make_problem
from kreg.core.problem import Problem, Tensor
from kreg.core.sample import Picker, Sample
from kreg.registry import Op, Registry

T = TypeVar("T")
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 29, 37, 67, 127)
_OFFSETS = {"below": -1, "at": 0, "above": 1}


@dataclass
class Draw:
    """A Picker that records its picks. A pick is (level, value): designs cover levels, and replays keep values."""

    dtype: str
    rng: random.Random
    tiles: Sequence[int] = (4, 8, 16, 32, 64)
    fixed: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    allow_long: bool = True
    picks: dict[str, tuple[str, int]] = field(default_factory=dict)

    def choice(self, name: str, options: Sequence[T]) -> T:
        index = self.fixed[name][1] if name in self.fixed else self.rng.randrange(len(options))
        index %= len(options)
        self.picks[name] = (str(index), index)
        return options[index]

    def size(self, name: str, most: int = 130, long: int = 0) -> int:
        may_be_long = long and self.allow_long and all(level != "long" for level, _ in self.picks.values())
        pick = self.fixed.get(name)
        if not pick or (pick[1] > most and not (pick[0] == "long" and may_be_long)):
            tiles = [tile for tile in self.tiles if tile < most]
            level = self.rng.choice(["one", "prime", *(_OFFSETS if tiles else ()), *(["long"] if may_be_long else [])])
            if level in _OFFSETS:
                pick = level, self.rng.choice(tiles) + _OFFSETS[level]
            elif level == "prime":
                pick = level, self.rng.choice([prime for prime in _PRIMES if prime <= most] or [1])
            else:
                pick = level, long + self.rng.randrange(8) if level == "long" else 1
        self.picks[name] = pick
        return pick[1]


def any_shape(pick: Picker, op: Op) -> Sample:
    """The family of ops that name none: inputs of one shape, which broadcast if the op is an `expr`."""
    last = pick.size("last", most=1100, long=66_000)
    outer = [pick.size(f"axis{axis}", most=5) for axis in range(pick.choice("rank", [0, 1, 2, 3]))]
    shape = (*outer[: 1 if last > 1100 else None], last)
    shapes: dict[str, Any] = dict.fromkeys(op.inputs, shape)
    if op.table.expr and len(shapes) > 1:
        forms = {
            "same": shape,
            "scalar": (),
            "row": shape[-1:],
            "column": (*shape[:-1], 1),
            "alternate": tuple(extent if axis % 2 else 1 for axis, extent in enumerate(shape)),
        }
        names, form = list(shapes), pick.choice("broadcast", [*forms, "both"])
        narrow = pick.choice("narrow", names)
        shapes[narrow] = forms.get(form, forms["column"])
        if form == "both":
            shapes[names[names.index(narrow) - 1]] = forms["row"]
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


def draw_problem(registry: Registry, op: Op, draw: Draw, tf32: bool = False) -> Problem:
    """Raises KregError if the op refuses what was drawn."""
    sample = op.samples({"pick": draw}) if op.samples else any_shape(draw, op)
    return sample_problem(registry, op, sample, draw.dtype, tf32)
