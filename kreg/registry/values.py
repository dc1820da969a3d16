"""Checks on the values that ops and kernels share."""

import math
import re
from collections.abc import Collection, Iterable

from kreg.core.dtypes import DTYPE_GROUPS, DTYPES
from kreg.core.errors import KregError, suggestion
from kreg.core.expr import Expr
from kreg.registry.schema import KernelError, OpError

WORD = re.compile(r"\b[A-Za-z_]\w*")


def expand_dtypes(names: Iterable[str], where: str) -> tuple[str, ...]:
    known = [*DTYPES, *DTYPE_GROUPS]
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or f"; the types are {', '.join(known)}"
            raise KregError(f'{where}.dtypes: unknown type "{name}"{hint}')
    if not names:
        raise KregError(f"{where}.dtypes: lists no type")
    return tuple(dict.fromkeys(dtype for name in names for dtype in DTYPE_GROUPS.get(name, (name,))))


def expressions(texts: str | Iterable[str], where: str) -> tuple[Expr, ...]:
    return tuple(Expr(text, where) for text in ([texts] if isinstance(texts, str) else texts))


def check_names(names: Iterable[str], known: Collection[str], where: str, what: str) -> None:
    for name in names:
        if name not in known:
            raise KregError(f'{where}: "{name}" is not {what}{suggestion(name, known)}')


def check_tolerances(error: OpError | KernelError, where: str) -> None:
    for key, least in {"factor": 1, "ulps": 0, "rtol": 0, "atol": 0}.items():
        value = getattr(error, key, None)
        if value is not None and not least <= value < math.inf:
            raise KregError(f"{where}.error.{key}: must be a finite number, {least} or more")
