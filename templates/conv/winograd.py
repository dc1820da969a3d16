"""The products inside a Winograd convolution, and the rough times of its kernels, as in gemm/estimates.py."""

from dataclasses import replace

from kreg.core.device import Device
from kreg.core.expr import cdiv
from kreg.core.problem import Problem

from ..gemm import estimates
from ..gemm.hopper import HopperSchedule, schedule
from ..gemm.view import Gemm


def pointwise(gemm: Gemm, TILE: int) -> Gemm:
    """One product for each point of a transformed tile, with a row for each tile."""
    tiles = gemm.images * cdiv(gemm.rows.out, TILE) * cdiv(gemm.cols.out, TILE)
    return replace(Gemm.of_matrices(tiles, gemm.n, gemm.channels, False, False, (TILE + 2) ** 2), a="spread")


def hopper_schedule(gemm: Gemm, device: Device, TILE: int, BN: int, GROUPS: int, STAGES: int) -> HopperSchedule:
    return schedule(pointwise(gemm, TILE), "float32", False, device, 64 * GROUPS, BN, GROUPS, STAGES, 1, False, 1)


def _transform_cycles(products: Gemm, device: Device, itemsize: int = 4) -> float:
    return 7000 + products.batch * products.m * (products.n + products.k) * itemsize / (12 * device.compute_units)


def estimate_tiled(gemm: Gemm, device: Device, TILE: int, BM: int, BN: int, BK: int, TM: int, TN: int) -> float:
    products = pointwise(gemm, TILE)
    return _transform_cycles(products, device) + estimates.tiled(products, device, BM, BN, BK, TM, TN)


def estimate_half(gemm: Gemm, problem: Problem, device: Device, BM: int, BN: int, BK: int, TM: int, TN: int) -> float:
    products = pointwise(gemm, 2)
    return _transform_cycles(products, device, 2) + estimates.tiled_half(
        products, problem, device, BM, BN, BK, TM, TN, 1
    )


def estimate_wgmma(gemm: Gemm, device: Device, TILE: int, BN: int, GROUPS: int, STAGES: int) -> float:
    plan = hopper_schedule(gemm, device, TILE, BN, GROUPS, STAGES)
    products = plan.tile.source
    # Transformed and split, the filter is up to eight times its size, and seldom stays in the cache.
    filter_cycles = products.batch * products.k * products.n * 8 / (18 * device.compute_units)
    return _transform_cycles(products, device) + filter_cycles + estimates.scheduled_cycles(plan, device)


def estimate_blocked(gemm: Gemm, device: Device, TILE: int, MR: int, NV: int, MB: int, NB: int, AHEAD: int) -> float:
    products = pointwise(gemm, TILE)
    points, tiles = products.batch, products.m
    width = max(device.vector_width, 4)
    groups, panels = cdiv(tiles, MR), cdiv(gemm.n, NV * width)
    down, across = cdiv(groups, MB), cdiv(panels, NB)
    work = points * groups * panels * estimates.tile_cycles(gemm.channels, MR, NV)
    work += 6 * points * tiles * (across * gemm.channels + gemm.n) / width
    work += 2 * estimates.streaming_cycles(4 * points * gemm.channels * gemm.n, down, AHEAD * MB >= NV)
    work *= 1 + 4 * points * cdiv(groups, down) * MR * (gemm.channels + NV * width) / 4e6  # cache pressure
    return work * estimates.imbalance(down * across, device)
