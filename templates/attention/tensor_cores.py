"""The sizes of the tensor-core Attention kernels, and their rough times."""

from dataclasses import dataclass

from kreg.core.device import Device
from kreg.core.expr import cdiv, round_up


@dataclass(frozen=True)
class AttentionTile:
    """Shared memory holds the queries, two blocks of keys and two of values, each as panels of 64 columns."""

    groups: int
    keys: int
    head_size: int
    value_size: int

    @property
    def threads(self) -> int:
        return 128 * self.groups

    @property
    def rows(self) -> int:
        return 64 * self.groups

    @property
    def depth(self) -> int:
        return round_up(self.head_size, 16)

    @property
    def width(self) -> int:
        return round_up(self.value_size, 16)

    @property
    def query_bytes(self) -> int:
        return self.rows * 2 * round_up(self.depth, 64)

    @property
    def key_bytes(self) -> int:
        return self.keys * 2 * round_up(self.depth, 64)

    @property
    def value_bytes(self) -> int:
        return self.keys * 2 * round_up(self.width, 64)

    @property
    def shared_bytes(self) -> int:
        return self.query_bytes + 2 * (self.key_bytes + self.value_bytes)

    @property
    def resident(self) -> int:
        """Work-groups that fit one of Hopper's multiprocessors."""
        registers = self.keys * 3 // 4 + self.width // 2 + 44
        return max(min(228 * 1024 // (self.shared_bytes + 1024), 65536 // (registers * self.threads)), 1)


def cycles(heads: int, T: int, S: int, D: int, E: int, causal: bool, device: Device, GROUPS: int, BN: int) -> float:
    tile = AttentionTile(GROUPS, BN, D, E)
    steps = cdiv(S, BN) if not causal else (cdiv(min(T, S), BN) + cdiv(tile.rows, BN)) / 2
    each = cdiv(heads * cdiv(T, tile.rows), device.compute_units)
    together = min(each, tile.resident)
    multiplying, softmax = BN * (tile.depth + tile.width) / 32, 4 * BN + tile.width / 2 + 100
    busy = max(GROUPS * max(multiplying, softmax), (tile.key_bytes + tile.value_bytes) / 56)
    # The warpgroups of one work-group move in step, so only other work-groups can fill what they wait for.
    waiting = (GROUPS * min(multiplying, softmax) * 0.6 + 250) / together
    return each * (steps * (busy + waiting) + 3000 * GROUPS / together)
