"""How gemm.cl.mako holds its operands, and how long it takes."""

from dataclasses import dataclass

from kreg.core.device import Device
from kreg.core.expr import cdiv

from ..gemm.estimates import imbalance, streaming_cycles
from ..gemm.view import Gemm

_NEAREST_CACHE = 28_000  # bytes


@dataclass(frozen=True)
class Operand:
    ctype: str
    shift: int  # taken off each stored value
    rest: int  # what then remains of the zero point, and is taken off the sums


@dataclass(frozen=True)
class Panels:
    x: Operand
    w: Operand
    terms: int  # in a 32-bit lane
    steps: int  # lanes along k
    width: int  # channels in a panel
    count: int  # for one matrix of weights
    matrices: int

    @property
    def words(self) -> int:
        """In a panel."""
        return (self.steps + 1) * self.width

    @property
    def pitch(self) -> int:
        """Terms from one patch to the next. Long ones take an odd number of cache lines, so as to use every set."""
        return self.terms * (self.steps if self.steps < 128 else (cdiv(self.steps, 16) | 1) * 16)

    @staticmethod
    def pieces(count: int) -> list[tuple[int, int]]:
        """The start and width of the vectors that make up fewer than 16 lanes."""
        return [(count & -2 * width, width) for width in (8, 4, 2, 1) if count & width]


def panels(gemm: Gemm, dtypes: tuple[str, str], zeros: tuple[int, int], terms: int, width: int) -> Panels:
    """Pairs hold weights less their zero point. Bytes hold unsigned inputs and signed weights."""
    if terms == 2:
        ctypes, shifts = ("short", "short"), (0, zeros[1])
    else:
        ctypes, shifts = ("uchar", "char"), (-128 * (dtypes[0] == "int8"), 128 * (dtypes[1] == "uint8"))
    x, w = (Operand(ctype, shift, zero - shift) for ctype, shift, zero in zip(ctypes, shifts, zeros, strict=True))
    matrices = gemm.batch if gemm.batch_strides[1] else 1
    return Panels(x, w, terms, cdiv(gemm.k, terms), width, cdiv(gemm.n, width), matrices)


def cycles(gemm: Gemm, device: Device, VEC: int, DOT: int, MR: int, NV: int, TILES: int, PANELS: int) -> float:
    """Of the busiest core. It only ranks configurations."""
    steps, tiles, count = cdiv(gemm.k, DOT), cdiv(gemm.m, MR), cdiv(gemm.n, NV * VEC)
    down, across = cdiv(tiles, TILES), cdiv(count, PANELS)
    # A pair takes a multiplication and an addition, and four bytes one instruction; a core does two in a cycle.
    step = max(MR * NV * 2 / DOT + (MR + 2 * NV + 4) / 8, 4 * (DOT == 4))
    panel, patches = 4 * steps * NV * VEC, 4 * steps * MR * cdiv(tiles, down)
    if panel + 4 * steps * MR > _NEAREST_CACHE:
        step += NV / 2
    if patches + min(panel, _NEAREST_CACHE // 2) > _NEAREST_CACHE:
        step += MR / 8
    work = tiles * count * (steps * step + NV * (7 * MR + 8) + 25)
    work += across * gemm.m * (gemm.k / 8 + 4 * gemm.rows.taps)
    work += streaming_cycles(count * panel, down, True) + down * count * panel / 64 + down * across * 150
    return work * gemm.batch * imbalance(down * across * gemm.batch, device)
