"""Divides a reduction among vectors, teams of work-items and work-groups."""

from dataclasses import dataclass

from kreg.core.device import Device
from kreg.core.expr import cdiv, round_up
from kreg.core.size import common_factor, example, is_multiple, is_open, same

from ..lib.vectors import power_of_two, widest
from .view import Reduction

_GPU_ITEMS = 4096  # for each compute unit: twice what it can hold, so that the last wave matters little
_GPU_COLUMN_ITEMS = 1024  # down columns, where every team leaves a whole vector of partial results
_CPU_ITEMS = 4
_CPU_LEAST_ELEMENTS = 1 << 14  # less is not worth a thread and a second launch
_CPU_CACHED_ELEMENTS = 1 << 18
_CPU_STREAMS = 32  # rows that the prefetcher can follow at once
_SIDE_BY_SIDE = 16
_FEWEST_OPEN = 128  # an open size is planned for as if it were at least this


@dataclass(frozen=True)
class Split:
    """A slot is one output, or one vector of outputs. It takes `steps` loads, in `parts` of `part_steps`.

    Each part of a slot goes to one team. With more than one part, a further pass combines them.
    """

    width: int
    aligned: bool
    slots: int
    steps: int
    team: int
    group: int
    parts: int
    part_steps: int


def split(reduction: Reduction, device: Device, vector: int, group: int, loads: int | None) -> Split:
    """`loads` is how many each member of a team should make at least; None for no teams, and so no barriers."""
    width, aligned, single = common_factor(vector, reduction.run), True, same(reduction.outputs, 1)
    if reduction.along_rows and len(reduction.reduced.shape) == 1 and (single or not loads):
        width = widest(vector, _usual(reduction.length))  # what is left over is read one by one
        aligned = single or is_multiple(reduction.length, width)
    slots, steps = reduction.outputs, reduction.length
    if reduction.along_rows:
        steps //= width
    else:
        slots //= width
    team, parts = _share(reduction, device, width, group, loads, _usual(slots), _usual(steps))
    part_steps = round_up(cdiv(steps, parts), team)
    if not is_open(steps):
        parts = cdiv(steps, part_steps) if steps else 1
    return Split(width, aligned, slots, steps, team, group, parts, part_steps)


def _usual(size: int) -> int:
    """What to plan for."""
    return max(example(size), _FEWEST_OPEN) if is_open(size) else size


def _share(
    reduction: Reduction, device: Device, width: int, group: int, loads: int | None, slots: int, steps: int
) -> tuple[int, int]:
    """The size of a team, and the number of parts."""
    team, run = 1, _usual(reduction.run)
    if loads:
        # Down columns, neighbouring work-items take neighbouring slots, and enough of them to read whole lines.
        side_by_side = 1 if reduction.along_rows else min(power_of_two(run // width), _SIDE_BY_SIDE, group)
        team = min(widest(group, steps // loads), group // side_by_side)
    if loads or device.kind == "gpu":
        items = _GPU_ITEMS if reduction.along_rows else _GPU_COLUMN_ITEMS
        wanted, least_steps = items * device.compute_units, team * (loads or 16)
    else:
        wanted, least_steps = _CPU_ITEMS * device.compute_units * group, _CPU_LEAST_ELEMENTS // width
    parts = min(cdiv(wanted, slots * team), steps // least_steps)
    if loads and parts < 4:
        parts = 1  # too little gain to pay for a second launch
    uncached = example(reduction.outputs * reduction.length) > _CPU_CACHED_ELEMENTS
    if not loads and device.kind == "cpu" and not reduction.along_rows and run > width and uncached:
        parts = steps // _CPU_STREAMS
    return team, max(parts, 1)
