"""How gemm.cl.mako holds its operands."""

from dataclasses import dataclass

from kreg.core.expr import cdiv

from ..gemm.view import Gemm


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
    count: int


def panels(gemm: Gemm, dtypes: tuple[str, str], zeros: tuple[int, int], terms: int, width: int) -> Panels:
    """Pairs hold values less their zero points. Bytes hold unsigned inputs and signed weights."""
    if terms == 2:
        ctypes, shifts = ("short", "short"), zeros
    else:
        ctypes, shifts = ("uchar", "char"), (-128 * (dtypes[0] == "int8"), 128 * (dtypes[1] == "uint8"))
    x, w = (Operand(ctype, shift, zero - shift) for ctype, shift, zero in zip(ctypes, shifts, zeros, strict=True))
    return Panels(x, w, terms, cdiv(gemm.k, terms), width, cdiv(gemm.n, width))
