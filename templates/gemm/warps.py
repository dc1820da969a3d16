"""How warps.cl.mako divides a product among its warps."""

from dataclasses import dataclass

from kreg.core.dtypes import DTYPES
from kreg.core.expr import cdiv
from kreg.core.size import common_factor

from .tensor_cores import CHUNK, OPERANDS
from .view import Gemm


@dataclass(frozen=True)
class WarpTile:
    gemm: Gemm
    dtype: str
    tf32: bool
    rows: int
    columns: int
    warps: int  # in a work-group
    splits: int  # of those, that share one tile
    most_depth: int

    @property
    def operand(self) -> str:
        return OPERANDS[self.dtype]

    @property
    def split_tf32(self) -> bool:
        return self.dtype == "float32" and not self.tf32

    @property
    def per_chunk(self) -> int:
        return CHUNK // DTYPES[self.dtype].itemsize

    @property
    def piece(self) -> int:
        """The elements of A in one load."""
        return min(self.gemm.run, self.per_chunk)

    @property
    def out_width(self) -> int:
        return common_factor(self.per_chunk, self.columns // 4)

    @property
    def steps(self) -> int:
        """Of one warp."""
        return cdiv(self.gemm.k, 4 * self.per_chunk * self.splits)

    @property
    def ragged(self) -> bool:
        return self.gemm.k % (4 * self.per_chunk * self.splits) > 0

    @property
    def depth(self) -> int:
        return min(self.most_depth, self.steps)

    @property
    def group_rows(self) -> int:
        return self.rows * self.warps // self.splits

    @property
    def down(self) -> int:
        return cdiv(self.gemm.m, self.group_rows)

    @property
    def across(self) -> int:
        return cdiv(self.gemm.n, self.columns)

    @property
    def groups(self) -> int:
        """For each batch."""
        return self.down * self.across
