"""The cosines and sines that Rotary needs, for a run of positions."""

from typing import Any

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample


def shape(frequencies: Tensor, count: int) -> dict[str, Any]:
    return dict.fromkeys(("cosines", "sines"), (count, *frequencies.shape))


def _angles(frequencies: Array, start: int, count: int) -> Array:
    return np.multiply.outer(np.arange(start, start + count), frequencies)


def reference(frequencies: Array, start: int, count: int) -> Arrays:
    angles = _angles(frequencies, start, count)
    return {"cosines": np.cos(angles), "sines": np.sin(angles)}


def magnitude(frequencies: Array, start: int, count: int) -> Arrays:
    """An angle is rounded to float32."""
    return dict.fromkeys(("cosines", "sines"), 1 + np.abs(_angles(frequencies, start, count)) / 4)


def samples(pick: Picker) -> Sample:
    attrs = {"start": pick.choice("start", [0, 7, 4095]), "count": pick.size("count", most=9)}
    dtype = {"table_dtype": pick.choice("type", ["float32", "float16"])}
    return Sample({"frequencies": (pick.size("heads", most=3), pick.size("size", most=66))}, attrs | dtype)
