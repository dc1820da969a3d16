"""MatMul."""

from typing import Any

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..gemm.view import Gemm


def shape(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> dict[str, Any]:
    if a.rank != 2 or b.rank != 2 or a.dtype != b.dtype:
        raise KregError(f"a and b must be matrices of one type, not {a} {a.dtype} and {b} {b.dtype}")
    m, k = a.shape[::-1] if transpose_a else a.shape
    inner, n = b.shape[::-1] if transpose_b else b.shape
    if k != inner:
        raise KregError(f"the inner sizes of a ({a}) and b ({b}) are {k} and {inner}")
    return {"y": (m, n), "M": m, "N": n, "K": k, "gemm": Gemm.of_matrices(m, n, k, transpose_a, transpose_b)}


def reference(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    return (a.T if transpose_a else a) @ (b.T if transpose_b else b)


def samples(pick: Picker) -> Sample:
    m, n, k = pick.size("m", most=260, long=2100), pick.size("n", most=260, long=1100), pick.size("k", long=4100)
    transpose_a, transpose_b = (pick.choice(name, [False, True]) for name in ("transpose_a", "transpose_b"))
    b = Tensor((n, k) if transpose_b else (k, n), pick.dtype, const=pick.choice("const", [True, False]))
    attrs = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return Sample({"a": (k, m) if transpose_a else (m, k), "b": b}, attrs)


def from_row(m: int, n: int, k: int, batch: int) -> Sample:
    return Sample({"a": (m * batch, k), "b": (k, n)})
