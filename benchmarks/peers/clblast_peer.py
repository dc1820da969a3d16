"""CLBlast as shipped (Debian's libclblast1, or the library that CLBLAST names), on kreg's own queue."""

import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from contest import Entrant

from kreg.core.case import Array, Arrays
from kreg.runtime.session import Session

_ROW_MAJOR, _PLAIN, _TRANSPOSED, _CROSS_CORRELATION = 101, 111, 112, 151
_library = ctypes.CDLL(os.environ.get("CLBLAST", "libclblast.so.1"))


def _sizes(*values: int) -> list[ctypes.c_size_t]:
    return [ctypes.c_size_t(value) for value in values]


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    gemm, queue = scope["gemm"], ctypes.c_void_p(session.queue.int_ptr)
    m, n, k = gemm.m, gemm.n, gemm.k

    def entrant(setting: str, operands: list[Array], routine: Callable[..., list[Any]], name: str) -> Entrant:
        buffers = [session.allocate(array.nbytes) for array in (*operands, np.empty(m * n, np.float32))]
        for buffer, array in zip(buffers, (*operands, np.zeros(m * n, np.float32)), strict=True):
            session.upload(buffer, array)
        arguments = [*routine(*(ctypes.c_void_p(buffer.int_ptr) for buffer in buffers)), ctypes.byref(queue), None]

        def call(keep: object = buffers) -> None:
            if status := getattr(_library, name)(*arguments):
                raise SystemExit(f"{name} returned {status}")

        call()
        return Entrant("clblast", setting, session.download(buffers[-1], "float32", (m * n,)), session.stopwatch(call))

    first, second = inputs.values()
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    for order, b_matrix in (
        ((_PLAIN, second.reshape(k, n)), (_TRANSPOSED, second.reshape(k, n).T)) if gemm.dense else ()
    ):

        def product(a: Any, b: Any, y: Any, order: int = order, pitch: int = b_matrix.shape[1]) -> list[Any]:
            operands = [a, *_sizes(0, k), b, *_sizes(0, pitch), zero, y, *_sizes(0, n)]
            return [_ROW_MAJOR, _PLAIN, order, *_sizes(m, n, k), one, *operands]

        yield entrant(f"gemm {order}", [first, b_matrix], product, "CLBlastSgemm")
    if m == 1:

        def vector_product(a: Any, b: Any, y: Any) -> list[Any]:
            return [
                _ROW_MAJOR,
                _TRANSPOSED,
                *_sizes(k, n),
                one,
                b,
                *_sizes(0, n),
                a,
                *_sizes(0, 1),
                zero,
                y,
                *_sizes(0, 1),
            ]

        yield entrant("gemv", [first, second], vector_product, "CLBlastSgemv")
    if scope["problem"].op == "Conv2D":
        window = [*(scope[size] for size in "CHWRS"), *scope["pads"][::2], *scope["stride"], *scope["dilation"]]

        def convolve(x: Any, w: Any, y: Any) -> list[Any]:
            return [_CROSS_CORRELATION, *_sizes(*window, n, scope["N"]), x, *_sizes(0), w, *_sizes(0), y, *_sizes(0)]

        direct = entrant(
            "convgemm", [first.transpose(0, 3, 1, 2), second.transpose(3, 2, 0, 1)], convolve, "CLBlastSconvgemm"
        )
        direct.output = direct.output.reshape(scope["N"], n, -1).transpose(0, 2, 1)
        yield direct
