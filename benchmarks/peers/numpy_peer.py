"""NumPy's BLAS, on every core, writing into an existing array."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from contest import Entrant

from kreg.core.case import Arrays
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    for setting, b in (("row-major b", inputs["b"]), ("column-major b", np.asfortranarray(inputs["b"]))):
        y = inputs["a"] @ b
        yield Entrant("numpy", setting, y, Stopwatch(lambda b=b, y=y: np.matmul(inputs["a"], b, out=y), lambda: None))
