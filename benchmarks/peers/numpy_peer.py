"""NumPy's BLAS, on every core, writing into an existing array."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from contest import Entrant
from threadpoolctl import threadpool_info

from kreg.core.case import Arrays
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch

_AVX2 = ("Haswell", "Zen")


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    # OpenBLAS does not recognise every recent processor, and then runs at half speed.
    if session.device.arch == "avx512" and any(blas.get("architecture") in _AVX2 for blas in threadpool_info()):
        raise SystemExit(
            "OpenBLAS has chosen its AVX2 kernels on this AVX-512 processor; set OPENBLAS_CORETYPE=SkylakeX"
        )
    for setting, b in (("row-major b", inputs["b"]), ("column-major b", np.asfortranarray(inputs["b"]))):
        y = inputs["a"] @ b
        yield Entrant("numpy", setting, y, Stopwatch(lambda b=b, y=y: np.matmul(inputs["a"], b, out=y), lambda: None))
