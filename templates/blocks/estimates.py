"""Rough costs of the GPU products' configurations. They only rank those of one kernel."""

import math

from kreg.core.device import Device
from kreg.core.expr import cdiv

from .packing import Packing

_FINISH = 3  # what starting a work-group and adding up its sums cost, in chunks


def _waves(packing: Packing, row_tiles: int, split: int, resident: float) -> float:
    """The chunks that a work-item takes, times how often the device must be filled with `resident` runs of 32."""
    return (cdiv(packing.chunks, split) + _FINISH) * math.ceil(packing.panels * row_tiles * split / resident)


def _off(value: int, best: int) -> float:
    return 1 + abs(math.log2(value / best)) / 10


def _depth(packing: Packing) -> int:
    """The chunks that can wait in registers. Those with more than codes and one scale would spill."""
    return 1 if packing.block.has_offset or packing.halves == 2 else 2


def teams(packing: Packing, M: int, device: Device, SPLIT: int, ROWS: int, DEPTH: int) -> float:
    resident = device.compute_units * (32 if device.sm else 8)
    if M == 1:
        return _waves(packing, 1, SPLIT, resident) * _off(DEPTH, _depth(packing))
    return _waves(packing, cdiv(M, ROWS), SPLIT, resident / 2) * (ROWS + 4) * _off(ROWS, 8) ** 3 * _off(DEPTH, 1)


def mma(packing: Packing, M: int, device: Device, SPLIT: int, PANELS: int, TILES: int, DEPTH: int) -> float:
    if M == 1:
        return _waves(packing, 1, SPLIT, 32 * device.compute_units) * _off(DEPTH, _depth(packing))
    cost = _waves(packing, cdiv(M, 8 * TILES), SPLIT, 24 * device.compute_units) * (TILES + 1)
    return cost * _off(min(TILES, 4), TILES) ** 2 * _off(PANELS, 2) * _off(DEPTH, 1)
