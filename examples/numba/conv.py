"""Direct convolution. A thread takes one row of the output, PIXELS pixels at a time, which share each tap's weights."""

import numba


@numba.njit(fastmath={"contract"})
def add_tap(pixel, weights, sums):
    for c in range(weights.shape[0]):
        scale = pixel[c]
        for k in range(weights.shape[1]):  # contiguous, so it is vectorised
            sums[k] += scale * weights[c, k]


@numba.njit(parallel=True)
def conv(x, w, y, N, H, W, R, S, P, Q, stride, dilation, pads, PIXELS):
    for line in numba.prange(N * P):
        n, p = numba.int64(line) // P, numba.int64(line) % P
        y[n, p] = 0
        for first in range(0, Q, PIXELS):
            for tap in range(R * S):
                r, s = tap // S, tap % S
                row = p * stride[0] + r * dilation[0] - pads[0]
                for q in range(first, min(first + PIXELS, Q)):
                    col = q * stride[1] + s * dilation[1] - pads[2]
                    if 0 <= row < H and 0 <= col < W:
                        add_tap(x[n, row, col], w[r, s], y[n, p, q])
