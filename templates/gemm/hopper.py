"""How the wgmma product shares out a multiprocessor's threads, registers and shared memory."""

from dataclasses import dataclass
from functools import cached_property

from kreg.core.device import Device
from kreg.core.expr import cdiv, round_up

from .tensor_cores import TensorCoreTile
from .view import Gemm

WARPGROUP = 128  # threads
_REGISTERS = 512  # of a multiprocessor, for each thread of a warpgroup; they are given out in eights
_MOST_REGISTERS = 248  # of one thread
_SHARED_BYTES = 228 * 1024  # of a multiprocessor
_RESERVED_BYTES = 1024  # of those, for each work-group
_SIGNAL_BYTES = 256


@dataclass(frozen=True)
class Registers:
    """Of a thread. All start with `initial`, and those that copy may hand some to those that multiply."""

    initial: int
    copying: int
    multiplying: int

    @property
    def moved(self) -> bool:
        return self.multiplying > self.initial


@dataclass(frozen=True)
class HopperSchedule:
    tile: TensorCoreTile
    slabs: int  # that the ring may hold
    persists: bool
    teams: int  # of `tile.threads` each
    multiprocessors: int

    @property
    def threads(self) -> int:
        return self.teams * self.tile.threads + self.tile.copiers

    @property
    def sums(self) -> int:
        """Of a thread that multiplies."""
        return self.tile.bm * self.tile.bn // self.tile.threads

    @property
    def blocks(self) -> int:
        """Of 64 rows, for each warpgroup."""
        return 2 * self.tile.bm // self.tile.threads

    @property
    def depth(self) -> int:
        """Slabs in a stage. Two halve the signalling, which counts where tiles are small enough for a long ring."""
        return 2 if self.slabs >= 8 and self.tile.steps % 2 == 0 and not self.tile.split_tf32 else 1

    @property
    def _other_bytes(self) -> int:
        return self.teams * self.tile.tray_bytes + _SIGNAL_BYTES

    @cached_property
    def stages(self) -> int:
        fitting = (_SHARED_BYTES - _RESERVED_BYTES - self._other_bytes) // self.tile.stage_bytes
        return min(self.slabs, fitting, self.slabs if self.persists else self.tile.steps) // self.depth

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.depth * self.tile.stage_bytes + self._other_bytes

    @cached_property
    def _least_registers(self) -> tuple[int, int]:
        """To copy and to multiply without spilling."""
        tile = self.tile
        each_row = (0 if tile.gemm.dense else 4 if tile.gemm.padded else 2) + 8 * tile.gathers
        multiplying = 2 * self.sums + 64 if tile.split_tf32 else self.sums + 32 + 24 * (tile.splits > 1)
        return round_up(32 + each_row * tile.rows_copied, 8), round_up(multiplying, 8)

    def _initial_registers(self, resident: int) -> int:
        return min(_REGISTERS * WARPGROUP // (resident * self.threads) // 8 * 8, _MOST_REGISTERS)

    @cached_property
    def resident(self) -> int:
        """Work-groups on a multiprocessor at once: those that fit, and that there is work for."""
        tile, (copying, multiplying) = self.tile, self._least_registers
        average = cdiv(copying * tile.copiers + multiplying * self.teams * tile.threads, self.threads)
        one_product = tile.bn // 2 + 32  # the compiler wants each instruction to fit the initial registers
        by_registers = _REGISTERS * WARPGROUP // (round_up(max(average, copying, one_product), 8) * self.threads)
        by_memory = _SHARED_BYTES // (self.shared_bytes + _RESERVED_BYTES)
        needed = cdiv(tile.tiles * tile.gemm.batch * tile.splits, self.teams * self.multiprocessors)
        return max(min(by_registers, by_memory, needed), 1)

    @cached_property
    def registers(self) -> Registers:
        initial, (copying, multiplying) = self._initial_registers(self.resident), self._least_registers
        if initial >= min(multiplying + 24, _MOST_REGISTERS) or initial <= copying:
            return Registers(initial, initial, initial)
        spare = (initial - copying) * self.tile.copiers // (self.teams * self.tile.threads)
        return Registers(initial, copying, min(initial + spare // 8 * 8, _MOST_REGISTERS))

    @cached_property
    def groups(self) -> int:
        """That are launched for each batch and split."""
        at_once = max(self.resident * self.multiprocessors // self.tile.gemm.batch, 1)
        return min(at_once, self.tile.tiles) if self.persists else self.tile.tiles

    @property
    def wraps(self) -> bool:
        """Whether any stage is filled twice."""
        return self.groups < self.tile.tiles or self.stages * self.depth < self.tile.steps


def schedule(
    gemm: Gemm,
    dtype: str,
    tf32: bool,
    device: Device,
    BM: int,
    BN: int,
    GROUPS: int,
    STAGES: int,
    SPLIT: int,
    PERSIST: bool,
    TEAMS: int,
) -> HopperSchedule:
    tile = TensorCoreTile(gemm, dtype, tf32, BM, BN, 128, WARPGROUP * GROUPS, SPLIT, copiers=WARPGROUP)
    persists = PERSIST and SPLIT == 1
    return HopperSchedule(tile, STAGES, persists, TEAMS if persists else 1, device.compute_units)
