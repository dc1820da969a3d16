"""The discrete Fourier transform of any length, along the axis before the last.

The last axis holds a real number, or a complex one's two parts. `onesided` keeps the first length // 2 + 1 bins.
"""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample


def shape(x: Tensor, onesided: bool) -> dict[str, Any]:
    if x.rank < 2 or x.shape[-1] not in (1, 2) or not x.shape[-2]:
        raise KregError(f"the input must end in a length of 1 or more, and then 1 or 2 parts; it is {x}")
    length = x.shape[-2]
    bins = length // 2 + 1 if onesided else length
    return {"y": (*x.shape[:-2], bins, 2), "rows": math.prod(x.shape[:-2]), "length": length, "bins": bins}


def radices(length: int, largest: int) -> list[int]:
    """Factors of `length`: each the greatest up to `largest`, or else what no smaller number divides."""
    found = []
    while length > 1:
        small = next((factor for factor in range(largest, 1, -1) if length % factor == 0), None)
        found.append(small or next(factor for factor in range(largest, length + 1) if length % factor == 0))
        length //= found[-1]
    return found or [1]


def reference(x: Array, inverse: bool, bins: int) -> Array:
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(signal)[..., :bins]
    return np.stack([spectrum.real, spectrum.imag], -1)


def magnitude(x: Array, y: Array, inverse: bool, length: int) -> Array:
    return np.broadcast_to(np.abs(x).sum(axis=(-2, -1), keepdims=True) / (length if inverse else 1), y.shape)


def samples(pick: Picker) -> Sample:
    length = pick.choice("kind", [pick.size("length", most=300, long=1024), 400])
    x = (*pick.choice("rows", [(3,), (), (2, 2)]), length, pick.choice("parts", [1, 2]))
    return Sample({"x": x}, {name: pick.choice(name, [False, True]) for name in ("inverse", "onesided")})
