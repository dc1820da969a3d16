"""Holds tunables to the values that --set gives."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kreg.core.errors import KregError
from kreg.registry.entries import Kernel


def pinned_tunables(kernel: Kernel, values: Mapping[str, Sequence[str]]) -> dict[str, tuple[Any, ...]]:
    return {
        name: tuple(dict.fromkeys(_typed(kernel, name, text) for text in values[name])) if name in values else own
        for name, own in kernel.tunables.items()
    }


def pin(kernels: Iterable[Kernel], values: Mapping[str, Sequence[str]]) -> None:
    """Narrows the kernels in place."""
    for kernel in kernels if values else ():
        kernel.tunables = pinned_tunables(kernel, values)


def _typed(kernel: Kernel, name: str, text: str) -> Any:
    """A listed value, or a number or word of the same type as the listed ones."""
    listed = kernel.table.tune[name]
    for spell in (str, str.lower):
        for value in listed:
            if spell(str(value)) == spell(text):
                return value
    kinds = {type(value) for value in listed}
    if bool in kinds and text.lower() in ("true", "false", "1", "0"):
        return text.lower() in ("true", "1")
    if int in kinds and re.fullmatch(r"-?\d{1,9}", text):
        if int(text) >= min(1, *(value for value in listed if isinstance(value, int))):
            return int(text)
    elif float in kinds and re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", text) and math.isfinite(float(text)):
        return float(text)
    elif str in kinds and text.isidentifier():
        return text
    raise KregError(f"--set {name}={text}: {kernel} takes values such as {', '.join(map(str, listed[:8]))}")
