"""How the blocked and tiled integer products hold their operands: as 32-bit words of neighbours along k.

Words hold x as unsigned and w as signed values, and the zero points are taken off afterwards:

    sum((x - x0) (w - w0)) = sum(x w) - w0 sum(x) - x0 sum(w - w0)

The padding of an image holds x0, so it adds nothing. The matrices of a stack follow one another in every buffer.
"""

from typing import Any

from kreg.core.expr import cdiv, round_up

from ..gemm.view import Gemm
from .products import REDUCED_RANGE


def in_range(weights: str, reduced_range: bool) -> str:
    return f"clamp({weights}, {-REDUCED_RANGE}, {REDUCED_RANGE})" if reduced_range else weights


class Operands:
    """`per_word` is 4 for bytes and 2 for 16-bit terms. The weights are packed in panels of `panel` columns."""

    def __init__(self, plan: Any, gemm: Gemm, per_word: int, panel: int) -> None:
        self.x, self.w, self.x_zero, self.w_zero = (plan.tensors.get(key) for key in ("x", "w", "x_zero", "w_zero"))
        self.per_word, self.panel, self.steps = per_word, panel, cdiv(gemm.k, per_word)
        self.x_type, self.w_type = ("uchar", "char") if per_word == 4 else ("short", "short")
        self.x_shift, self.w_shift = 128 * (self.x.dtype == "int8"), -128 * (self.w.dtype == "uint8")
        self.in_place = gemm.dense and per_word == 4 and not self.x_shift and gemm.k % 4 == 0
        self.gemm, self.all_rows, self.padded_n = gemm, gemm.batch * gemm.m, round_up(gemm.n, panel)
        self.rows = self.x if self.in_place else plan.scratch("rows", self.all_rows * self.steps, "int32")
        self.columns = plan.packed("columns", gemm.batch * self.steps * self.padded_n, "int32")
        # For each column: its bias, w0, and sum(w - w0).
        self.terms = [plan.packed(name, gemm.batch * self.padded_n, "int32") for name in ("biases", "zeros", "totals")]
        self.row_totals = plan.scratch("row_totals", self.all_rows, "int32") if self.w_zero or self.w_shift else None
        self.read_by_finish = [self.x_zero, *self.terms, *([self.row_totals] if self.row_totals else [])]

    def finished(self, sums: str, m: str, n: str, width: int) -> str:
        """The true sums of row `m`, from column `n` on, in the matrix that the C variable `batch` names."""
        if self.gemm.is_batched:
            m, n = f"batch * {self.gemm.m} + {m}", f"batch * {self.padded_n} + {n}"
        bias, zeros, totals = (each.load(n, width, aligned=True) for each in self.terms)
        of_row = f" - {zeros} * row_totals[{m}]" if self.row_totals else ""
        return f"{sums} + {bias} - ({self.x_zero.load(0)} + {self.x_shift}) * {totals}{of_row}"
