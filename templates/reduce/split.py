"""Divides a reduction among vectors, teams of work-items and work-groups."""

import math
from dataclasses import dataclass

from kreg.core.device import Device
from kreg.core.expr import cdiv, round_up

from ..lib.vectors import power_of_two, widest
from .view import Reduction

_GPU_ITEMS = 4096  # for each compute unit: twice what it can hold, so that the last wave matters little
_CPU_ITEMS = 4
_CPU_LEAST_ELEMENTS = 1 << 14  # less is not worth a thread and a second launch
_CPU_CACHED_ELEMENTS = 1 << 18
_CPU_STREAMS = 32  # rows that the prefetcher can follow at once
_WARP = 32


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
    width, aligned = math.gcd(vector, reduction.run), True
    if reduction.along_rows and len(reduction.reduced.shape) == 1 and (reduction.outputs == 1 or not loads):
        width = widest(vector, reduction.length)  # what is left over is read one by one
        aligned = reduction.outputs == 1 or reduction.length % width == 0
    slots, steps = reduction.outputs, reduction.length
    if reduction.along_rows:
        steps //= width
    else:
        slots //= width

    team = 1
    if loads:
        # Down columns, neighbouring work-items take neighbouring slots, and enough of them to read whole lines.
        side_by_side = 1 if reduction.along_rows else min(power_of_two(reduction.run // width), _WARP, group)
        team = min(widest(group, steps // loads), group // side_by_side)
    if loads or device.kind == "gpu":
        wanted, least_steps = _GPU_ITEMS * device.compute_units, team * (loads or 16)
    else:
        wanted, least_steps = _CPU_ITEMS * device.compute_units * group, _CPU_LEAST_ELEMENTS // width
    parts = min(cdiv(wanted, slots * team), steps // least_steps)
    if loads and parts < 4:
        parts = 1  # too little gain to pay for a second launch
    uncached = reduction.outputs * reduction.length > _CPU_CACHED_ELEMENTS
    if not loads and device.kind == "cpu" and not reduction.along_rows and reduction.run > width and uncached:
        parts = steps // _CPU_STREAMS
    part_steps = round_up(cdiv(steps, max(parts, 1)), team)
    return Split(width, aligned, slots, steps, team, group, cdiv(steps, part_steps) if steps else 1, part_steps)
