"""Rough times of the matrix products, in cycles of one core or multiprocessor. They only rank configurations."""

from kreg.core.device import Device
from kreg.core.expr import cdiv
from kreg.core.problem import Problem

from .hopper import HopperSchedule, schedule
from .view import Gemm
from .warps import WarpTile
from .words import Words

_L2_BYTES = 40  # a cycle, for each multiprocessor
_CORE_CACHE = 700_000  # bytes of a CPU core's own cache that a task can count on
_TASK_START = 800  # on a CPU: being scheduled, and the prefetchers finding their streams again
_SLOW_STEPS = ("Gelu", "Sigmoid", "Tanh", "Exp", "Erf", "Softplus")  # of an epilogue
_LATENCY = 900  # of a load from L2 or memory


def wgmma(
    gemm: Gemm,
    dtype: str,
    problem: Problem,
    device: Device,
    BM: int,
    BN: int,
    GROUPS: int,
    STAGES: int,
    SPLIT: int,
    PERSIST: bool,
    TEAMS: int,
) -> float:
    plan = schedule(gemm, dtype, problem.tf32, device, BM, BN, GROUPS, STAGES, SPLIT, PERSIST, TEAMS)
    staged = plan.tile.gemm
    restaging = 0 if staged is gemm else 4000 + staged.pixels * staged.channels / (8 * device.compute_units)
    return restaging + scheduled_cycles(plan, device, _epilogue_work(problem))


def _epilogue_work(problem: Problem) -> int:
    return sum(4 if step.op in _SLOW_STEPS else 1 for step in problem.epilogue)


def scheduled_cycles(plan: HopperSchedule, device: Device, epilogue: int = 0) -> float:
    """`epilogue` is its work, in additions."""
    tile = plan.tile
    gemm, BM, BN, SPLIT = tile.gemm, tile.bm, tile.bn, tile.splits
    work, rows, warpgroups = tile.tiles * gemm.batch * SPLIT, min(BM, gemm.m), tile.threads // 128
    each = cdiv(work, device.compute_units)
    if plan.groups < tile.tiles and gemm.batch > 1:  # a persistent group keeps to one batch
        each = cdiv(tile.tiles, plan.groups) * plan.resident
    together = min(plan.resident, each)
    multiplying = BM * BN / 32 * (3 if tile.split_tf32 else 1)
    # Idle multiprocessors leave the others more of the cache's bandwidth.
    loading = (tile.b_bytes + rows * tile.row_bytes) / 45 * (work / (each * device.compute_units)) ** 0.43
    busy = max(multiplying, loading, 0.83 * (BM / 64 * (64 + BN) + BM + BN))
    # What a group waits for, other groups on the same multiprocessor can fill.
    gap = (0.12 * multiplying + 120) / warpgroups if tile.split_tf32 else 60 / plan.depth
    copying = max(25 * tile.rows_copied * (1 + 2 * gemm.padded), 700 / (max(plan.stages - 1, 1) * plan.depth))
    summing = tile.steps * max(busy + gap / together**2, copying / together)
    storing = BM * BN * (tile.itemsize / 11 + epilogue / 40 * 2 / warpgroups)
    if plan.teams > 1:
        tiles = (each - 1) * max(summing, 0.6 * storing) + summing + storing
    else:
        tiles = each * (summing + storing * (0.8 + 0.2 / together))
    starts = 1 if plan.groups < tile.tiles else cdiv(each, together) / together
    merging = 1300 + SPLIT * rows * BN * 4 / 23 if SPLIT > 1 else 0
    return 3500 + tiles + starts * 1200 + merging


def warps(
    gemm: Gemm, dtype: str, problem: Problem, device: Device, WM: int, WN: int, WARPS: int, SPLIT: int, DEPTH: int
) -> float:
    tile = WarpTile(gemm, dtype, problem.tf32, WM, WN, WARPS, SPLIT, DEPTH)
    registers = WM * WN // 32 + tile.depth * (WM + WN) // 2 + 32
    each = cdiv(tile.groups * gemm.batch, device.compute_units)
    together = max(min(2048 // (registers * WARPS), 64 // WARPS, each), 1)
    loads, stores, feeding = (
        tile.per_chunk // tile.piece,
        tile.per_chunk // tile.out_width,
        gemm.feed.work if gemm.feed else 0,
    )
    # One warp's instructions, from its start to its last store.
    step = WM * (1.2 * loads + 2.7 * feeding) + WM * WN * (0.37 if tile.split_tf32 else 0.08)
    finishing = 0.1 + 0.03 * _epilogue_work(problem) + 0.23 * SPLIT * (SPLIT > 1) + 0.43 / tile.out_width
    issuing = tile.steps * step + WM * WN / SPLIT * finishing
    waiting = tile.steps * (124 + 36 / tile.depth) + 200 * (SPLIT > 1)
    # One group's use of the caches.
    rows = gemm.m / tile.down
    a_moved = rows * gemm.k / (4 * tile.per_chunk) * 0.87 * (1 + 0.8 * (loads - 1) + feeding)
    b_moved = tile.steps * WN * (0.2 * WARPS + 0.8 * SPLIT)
    moving = a_moved + b_moved + rows * WN * 0.44 * stores / tile.per_chunk
    return 4000 + cdiv(each, together) * (waiting + issuing) + each * max(moving, 0.29 * WARPS * issuing)


def tiled(gemm: Gemm, device: Device, BM: int, BN: int, BK: int, TM: int, TN: int, SPLIT: int = 1) -> float:
    return _tiled_cycles(gemm, device, (BM, BN, BK, TM, TN, SPLIT), sum_registers=1, issue_slots=1)


def tiled_half(
    gemm: Gemm, problem: Problem, device: Device, BM: int, BN: int, BK: int, TM: int, TN: int, SPLIT: int
) -> float:
    registers, slots = (2, 1.15) if problem.arithmetic == "mixed" else (1, 1)
    return _tiled_cycles(Words(gemm, 2).gemm, device, (BM, BN, BK, TM, TN, SPLIT), registers, slots)


def tiled_bytes(gemm: Gemm, device: Device, BM: int, BN: int, BK: int, TM: int, TN: int, SPLIT: int) -> float:
    return _tiled_cycles(Words(gemm, 4).gemm, device, (BM, BN, BK, TM, TN, SPLIT), sum_registers=1, issue_slots=2)


def _tiled_cycles(gemm: Gemm, device: Device, tile: tuple[int, ...], sum_registers: float, issue_slots: float) -> float:
    """The last two are for each output: what its sum takes, and what adding a word of k to it does."""
    BM, BN, BK, TM, TN, SPLIT = tile
    threads = BM * BN // (TM * TN)
    registers = int(TM * TN * sum_registers) + 2 * (TM + TN) + (BM + BN) * BK // threads + 24
    each = cdiv(cdiv(gemm.m, BM) * cdiv(gemm.n, BN) * gemm.batch * SPLIT, device.compute_units)
    together = max(min(65536 // (registers * threads), 24000 // (BK * (BM + BN)), each), 1)
    # Issue slots: multiply-adds, reads of local memory, and the copies into it.
    busy = BK * BM * BN / 128 * (issue_slots + 1.5 * (TM + TN) / (TM * TN)) + BK * (BM + BN) / 40 + threads / 4
    busy *= (1.15 if TM * TN * sum_registers > 64 else 1) * (
        1 + BK / 200
    )  # measured: many live registers schedule worse
    warps = together * threads / 32
    step = max(busy * max(4 / warps, 1) * (1 + 1 / warps), _LATENCY / together)
    merging = 4000 + SPLIT * gemm.m * gemm.n * gemm.batch * 8 / (_L2_BYTES * device.compute_units) if SPLIT > 1 else 0
    return 3500 + each * (cdiv(gemm.k, BK * SPLIT) * step + (1500 + BM * BN / 6) / together) + merging


def tile_cycles(depth: int, MR: int, NV: int) -> float:
    """A CPU register tile: two multiply-adds a cycle, slowed or bound by its loads, and saving its sums."""
    return depth * max(MR * NV / 2 + (MR + 2 * NV) / 12, (MR + NV) / 1.5) + 2 * MR * NV + 20


def streaming_cycles(nbytes: int, passes: int, prefetched: bool) -> float:
    """What reading an operand some times over costs a CPU, beyond what multiplying hides."""
    return nbytes * (passes if nbytes > _CORE_CACHE else 1) / (24 if prefetched else 12)


def imbalance(tasks: int, device: Device) -> float:
    """The busiest core's share of the work. Cores differ in speed, which only many tasks even out."""
    return (cdiv(tasks, device.compute_units) + 0.2) / tasks


def blocked(gemm: Gemm, device: Device, MR: int, NV: int, KC: int, MB: int, NB: int, GATHER: int, AHEAD: int) -> float:
    rows, columns = min(MR, gemm.m), NV * max(device.vector_width, 4)
    tiles, panels, blocks = cdiv(gemm.m, rows), cdiv(gemm.n, columns), cdiv(gemm.k, KC)
    down, across = cdiv(tiles, MB), cdiv(panels, NB)
    work = tiles * panels * blocks * tile_cycles(cdiv(gemm.k, blocks), rows, NV)
    work *= 1.03 if min(KC, gemm.k) * columns > 8192 else 1  # the panel's part falls out of the nearest cache
    work *= 1.15 if rows * MB * (NB * columns + KC) * 4 > _CORE_CACHE else 1
    if GATHER or gemm.feed:
        work += across * gemm.m * (gemm.k / 4 + 20 * blocks)
    elif gemm.k > 1024 and device.arch != "avx2":
        work *= 1.1  # rows so far apart compete for cache sets; AVX2's tiles have too few to
    work += streaming_cycles(4 * gemm.k * gemm.n, down, bool(AHEAD))
    work += streaming_cycles(4 * gemm.pixels * gemm.channels, across, False)
    work += down * across * _TASK_START
    return work * gemm.batch * imbalance(down * across * gemm.batch, device)


def stem(gemm: Gemm, device: Device, MR: int, NV: int) -> float:
    pixels, rows = min(MR, gemm.cols.out), gemm.m // max(gemm.cols.out, 1)
    tiles = cdiv(gemm.cols.out, pixels) * cdiv(gemm.n, NV * max(device.vector_width, 4))
    interleaving = gemm.cols.size * gemm.rows.taps * gemm.channels
    return rows * (tiles * tile_cycles(gemm.k, pixels, NV) + interleaving) * imbalance(rows, device)
