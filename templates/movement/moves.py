"""Data movement seen as strided copies, so that one set of kernels serves every such op.

An op's shape function returns `moves`. Each is a loop nest that reads one tensor and writes another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kreg.core.problem import Shape, Tensor
from kreg.core.size import common_factor, same


@dataclass(frozen=True)
class Edge:
    """A position that loops can take outside a tensor's axis, and what happens when they do.

    "fill", "reflect" and "symmetric" are on the tensor that is read; "crop" is on the one that is written.
    """

    rule: Literal["fill", "reflect", "symmetric", "crop"]
    start: int
    size: int
    stride: int


@dataclass(frozen=True)
class CopyLoop:
    """Each turn advances the read and write offsets, and the position of edge number `edge` by `step`."""

    extent: int
    read: int
    write: int
    edge: int | None = None
    step: int = 1


@dataclass(frozen=True)
class Move:
    source: str | None  # a tensor's name; None writes the fill value
    target: str
    loops: tuple[CopyLoop, ...]
    read_start: int = 0
    write_start: int = 0
    edges: tuple[Edge, ...] = ()

    @staticmethod
    def of(
        source: str | None,
        target: str,
        loops: Sequence[CopyLoop],
        read_start: int = 0,
        write_start: int = 0,
        edges: Sequence[Edge] = (),
    ) -> "Move":
        """Joins neighbouring loops that walk as one."""
        joined: list[CopyLoop] = []
        for loop in loops:
            if same(loop.extent, 1):
                continue
            if joined and _continues(joined[-1], loop):
                loop = replace(loop, extent=joined.pop().extent * loop.extent)
            joined.append(loop)
        return Move(source, target, tuple(joined or [CopyLoop(1, 1, 1)]), read_start, write_start, tuple(edges))

    @property
    def size(self) -> int:
        return math.prod(loop.extent for loop in self.loops)

    def width(self, most: int, inner: CopyLoop | None = None, side: str = "both") -> int:
        """The widest aligned vector, up to `most`, along a loop (the innermost): for "read", "write" or both."""
        inner = inner or self.loops[-1]
        offsets = [inner.extent, *(edge.stride for edge in self.edges)]
        adjacent = inner.edge is None
        if side != "write":
            runs = same(inner.read, 1)
            adjacent &= runs or same(inner.read, 0)
            offsets += [self.read_start, *(loop.read for loop in self.loops if loop is not inner)] * runs
        if side != "read":
            adjacent &= same(inner.write, 1)
            offsets += [self.write_start, *(loop.write for loop in self.loops if loop is not inner)]
        return common_factor(most, *offsets) if adjacent else 1


@dataclass(frozen=True)
class Swap:
    """A move that reads along one loop and writes along another: a stack of matrix transposes."""

    across: CopyLoop  # adjacent in the source
    down: CopyLoop  # adjacent in the target
    outer: tuple[CopyLoop, ...]

    @staticmethod
    def of(move: Move) -> "Swap | None":
        *others, down = move.loops
        across = next((loop for loop in others if same(loop.read, 1)), None)
        return Swap(across, down, tuple(loop for loop in others if loop is not across)) if across else None

    @property
    def matrices(self) -> int:
        return math.prod(loop.extent for loop in self.outer)


def _continues(outer: CopyLoop, inner: CopyLoop) -> bool:
    in_step = same((outer.read, outer.write), (inner.extent * inner.read, inner.extent * inner.write))
    return in_step and outer.edge is None and inner.edge is None


def loops_over(extents: Sequence[int], reads: Sequence[int], writes: Sequence[int] | None = None) -> list[CopyLoop]:
    """Without `writes`, the target is written in order."""
    writes = dense(extents) if writes is None else writes
    return [CopyLoop(*loop) for loop in zip(extents, reads, writes, strict=True)]


def gathered(extents: Sequence[int], reads: Sequence[int], start: int = 0) -> list[Move]:
    """The whole of y, read from x through strides."""
    return [Move.of("x", "y", loops_over(extents, reads), start)]


def dense(extents: Sequence[int]) -> Shape:
    return Tensor(tuple(extents)).strides
