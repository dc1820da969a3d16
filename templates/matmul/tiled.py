"""MatMul through loopy: square tiles of both operands, staged in local memory."""

from typing import Any

import loopy as lp
import numpy as np


def build(M: int, N: int, K: int, transpose_a: bool, transpose_b: bool, TILE: int) -> Any:
    kernel = lp.make_kernel(
        f"{{[m, n, k]: 0 <= m < {M} and 0 <= n < {N} and 0 <= k < {K}}}",
        f"y[m, n] = sum(k, a[{'k, m' if transpose_a else 'm, k'}] * b[{'n, k' if transpose_b else 'k, n'}])",
        [
            lp.GlobalArg("a", np.float32, shape=(K, M) if transpose_a else (M, K)),
            lp.GlobalArg("b", np.float32, shape=(N, K) if transpose_b else (K, N)),
            lp.GlobalArg("y", np.float32, shape=(M, N)),
        ],
        name="matmul",
        target=lp.OpenCLTarget(),
        lang_version=(2018, 2),
    )
    kernel = lp.split_iname(kernel, "m", TILE, outer_tag="g.1", inner_tag="l.1")
    kernel = lp.split_iname(kernel, "n", TILE, outer_tag="g.0", inner_tag="l.0")
    if min(M, N, K) >= TILE:  # smaller operands have no whole tile to share
        kernel = lp.split_iname(kernel, "k", TILE)
        for operand, sweep in (("a", ["m_inner", "k_inner"]), ("b", ["k_inner", "n_inner"])):
            outer = "m_outer, n_outer, k_outer"
            kernel = lp.add_prefetch(kernel, operand, sweep, fetch_outer_inames=outer, default_tag="l.auto")
    return kernel
