"""Rough times of the portable Attention kernels. They only rank configurations."""

from kreg.core.device import Device
from kreg.core.expr import cdiv, round_up

from ..gemm.estimates import imbalance, tile_cycles


def blocked(heads: int, T: int, S: int, D: int, E: int, device: Device, MR: int, NV: int, TILES: int) -> float:
    tasks, blocks = heads * cdiv(T, NV * max(device.vector_width, 4)), cdiv(S, TILES * MR)
    products = cdiv(S, MR) * tile_cycles(D, MR, NV) + blocks * cdiv(E, MR) * tile_cycles(cdiv(S, blocks), MR, NV)
    return tasks * (products + S * (12 * NV + (D + E) / 8)) * imbalance(tasks, device)


def tiled(heads: int, T: int, S: int, E: int, device: Device, BM: int, TM: int, TN: int) -> float:
    each = cdiv(heads * cdiv(T, BM), device.compute_units)
    loads = 2 * (TM + TN) / (TM * TN) + 2 * (TM + 4) / (TM * 4) + 32 / BM
    crowded = TM * (TN + 4 * cdiv(E, 32)) > (128 if device.sm else 48)  # other GPUs have fewer registers
    return each * BM * round_up(S, 8 * TN) * (2 + loads) * (1 + crowded) * max(32 * TM / (each * BM), 1)
