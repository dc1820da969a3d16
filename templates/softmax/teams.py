"""How team.cl.mako divides a row among work-items."""

from dataclasses import dataclass

from kreg.core.device import Device
from kreg.core.expr import cdiv
from kreg.core.size import common_factor, example, is_open

from ..lib.vectors import power_of_two, widest

_MOST_HELD = 32  # elements: a group of 1024 has 64 registers for each work-item
_USUAL_LENGTH = 512  # the least that is held of an open length
_STREAMED = 16  # elements in flight for each work-item, in the part that is not held


@dataclass(frozen=True)
class RowShare:
    width: int  # of a vector
    team: int  # work-items that share a row
    group: int
    held: int  # vectors that each of them keeps in registers
    streamed: int  # vectors that each loads at a time from the rest of the row; 0 if all of it is held


def share(length: int, device: Device, VEC: int, HOLD: int, WG: int) -> RowShare:
    """Rows of an open length may always have more than is held."""
    width, may_grow = common_factor(VEC, length), is_open(length)
    if may_grow:
        length = max(example(length), _USUAL_LENGTH)
    largest = min(device.max_work_group, device.max_work_items[0], 1024 if device.sm else 256)
    team = min(power_of_two(cdiv(length, max(HOLD, width))), widest(largest, largest))
    held = min(cdiv(length, team * width), _MOST_HELD // width)
    streams = may_grow or held * team * width < length
    return RowShare(width, team, max(team, WG), held, cdiv(_STREAMED, width) if streams else 0)
