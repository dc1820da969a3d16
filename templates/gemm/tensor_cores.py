"""The data layout that the two NVIDIA tensor-core kernels share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kreg.core.dtypes import DTYPES
from kreg.core.expr import cdiv, round_up

from .view import Gemm

CHUNK = 16  # bytes: the unit of copying, of swizzling, and of a row of ldmatrix
OPERANDS = {"float32": "tf32", "float16": "f16", "bfloat16": "bf16"}  # what PTX calls each type
_GATHERED_BYTES = 128


@dataclass(frozen=True)
class ProductBuffers:
    """The accessors of a product. The last two have one each if work-groups share k, and else none."""

    a: Any
    b: Any
    staged: Any  # A, or a copy that can be read in aligned chunks
    panels: Any  # B, as shared memory holds it
    arrivals: list[Any]  # for each tile, how many splits have saved their sums
    partial: list[Any]  # those sums


@dataclass(frozen=True)
class TensorCoreTile:
    """A work-group's `bm` x `bn` part of the output, and a stage of shared memory, which holds one slab of k:

                 <------ row_bytes of k ------>
                 | chunk | chunk | ... | chunk |   bm rows of A
                 | chunk | chunk | ... | chunk |   bn columns of B, one to a row
                 | chunk | chunk | ... | chunk |   with split_tf32, the low parts of the same columns

    A row's chunks are in swizzled order.
    """

    source: Gemm
    dtype: str
    tf32: bool
    bm: int
    bn: int
    row_bytes: int
    threads: int  # that multiply
    splits: int
    copiers: int  # threads that copy A

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def split_tf32(self) -> bool:
        """fp32 accuracy from three tf32 products: x = high + low, and low x low is too small to matter."""
        return self.dtype == "float32" and not self.tf32

    @property
    def planes(self) -> int:
        return 2 if self.split_tf32 else 1

    @property
    def operand(self) -> str:
        return OPERANDS[self.dtype]

    @property
    def per_chunk(self) -> int:
        return CHUNK // self.itemsize

    @property
    def gathers(self) -> bool:
        """Whether A is read element by element. For short rows, that costs less than a launch that aligns them."""
        source = self.source
        is_ragged = source.addressable and source.dense and source.run % self.per_chunk != 0
        return is_ragged and source.k * self.itemsize <= _GATHERED_BYTES

    @cached_property
    def gemm(self) -> Gemm:
        """The product as the kernel sees it. Any other A that cannot be read in aligned chunks is copied first."""
        if self.gathers or (self.source.addressable and self.source.run % self.per_chunk == 0):
            return self.source
        # Half a chunk is enough for the 3 channels of a first layer.
        return self.source.restaged(4 if self.source.channels <= 4 else round_up(self.source.channels, self.per_chunk))

    @property
    def copy_bytes(self) -> int:
        return CHUNK if self.gathers else min(self.gemm.run * self.itemsize, CHUNK)

    @property
    def bk(self) -> int:
        return self.row_bytes // self.itemsize

    @property
    def steps(self) -> int:
        """Slabs of k that one work-group multiplies."""
        return cdiv(cdiv(self.gemm.k, self.bk), self.splits)

    @property
    def tiles_across(self) -> int:
        return cdiv(self.gemm.n, self.bn)

    @property
    def tiles(self) -> int:
        return cdiv(self.gemm.m, self.bm) * self.tiles_across

    def row_of(self, tile: str) -> str:
        """Tiles that follow one another share the larger operand's part, which is thus read from memory once."""
        down = self.tiles // self.tiles_across
        return f"{tile} % {down}" if self.gemm.n > self.gemm.m else f"{tile} / {self.tiles_across}"

    def column_of(self, tile: str) -> str:
        down = self.tiles // self.tiles_across
        return f"{tile} / {down}" if self.gemm.n > self.gemm.m else f"{tile} % {self.tiles_across}"

    def buffers(self, plan: Any, a: Any, b: Any) -> ProductBuffers:
        """Declares them in a template's `plan`."""
        gemm, shared = self.gemm, self.splits > 1
        staged = a if gemm is self.source else plan.scratch("staged", gemm.batch * gemm.pixels * gemm.channels, a.dtype)
        slabs, tiles = gemm.batch * self.tiles_across * self.steps * self.splits, gemm.batch * self.tiles
        panels = plan.packed("panels", slabs * self.b_bytes // self.itemsize, b.dtype)
        arrivals = [plan.packed("arrivals", tiles, "uint32")] if shared else []
        partial = [plan.scratch("partial", tiles * self.splits * self.bm * self.bn)] if shared else []
        return ProductBuffers(a, b, staged, panels, arrivals, partial)

    @property
    def a_bytes(self) -> int:
        return self.bm * self.row_bytes

    @property
    def b_bytes(self) -> int:
        return self.planes * self.bn * self.row_bytes

    @property
    def stage_bytes(self) -> int:
        return self.a_bytes + self.b_bytes

    @property
    def tray_bytes(self) -> int:
        """Rows that cannot be written in aligned vectors pass through a tray for each warp."""
        return 32 * self.threads if self.gemm.n % self.per_chunk and self.gemm.n > 16 else 0

    def swizzle(self, row: str) -> str:
        """What a row's chunk numbers are XORed with, so that 8 rows of one chunk fall in different banks."""
        return f"(({row}) / {128 // self.row_bytes} % {self.row_bytes // CHUNK})"

    @property
    def lanes(self) -> int:
        """Threads that copy one row of A."""
        return self.row_bytes // self.copy_bytes

    @property
    def rows_copied(self) -> int:
        """By each thread. Rows that no tile has are left unfilled; their sums are never stored."""
        return cdiv(min(self.bm, self.gemm.m) * self.lanes, self.copiers)

    def first_copy(self, thread: str, piece: str) -> str:
        """Where in a stage a thread puts its piece of its first row of A."""
        row = f"{thread} / {self.lanes}"
        return f"{row} * {self.row_bytes} + ({piece} ^ {self.swizzle(row)} * {CHUNK})"

    def later_copy(self, first: str, turn: str) -> str:
        """The same for its later rows. The swizzle repeats every 8 rows, so only a shorter step changes it."""
        step = self.copiers // self.lanes
        start = f"({first} ^ {self.swizzle(f'{turn} * {step}')} * {CHUNK})" if step % 8 else first
        return f"{start} + {turn} * {step * self.row_bytes}"
