"""y = a b. A thread takes ROWS rows of y, and adds DEPTH rows of b to them while those are in the cache."""

import numba


@numba.njit(parallel=True, fastmath={"contract"})
def matmul(a, b, y, M, N, K, ROWS, DEPTH):
    for block in numba.prange((M + ROWS - 1) // ROWS):
        first, last = block * ROWS, min(block * ROWS + ROWS, M)
        y[first:last] = 0
        for start in range(0, K, DEPTH):
            for m in range(first, last):
                for k in range(start, min(start + DEPTH, K)):
                    scale = a[m, k]
                    for n in range(N):  # contiguous, so it is vectorised
                        y[m, n] += scale * b[k, n]
