"""The FakeQuantWithMinMax ops: floats rounded to the levels of an integer type."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from .op import pick_shape

_ROUNDOFF = 2.0**-24


@dataclass(frozen=True)
class FakeGrid:
    """The values that can come out: `step` times each whole number from `first` to `last`."""

    step: Array
    first: Array
    last: Array


def grid(bounds: tuple[Any, Any], levels: tuple[int, int]) -> FakeGrid:
    """Moves the range so that 0 is a level. That choice is often a tie, so it follows TensorFlow in float32."""
    low, high, (bottom, top) = np.float32(bounds[0]), np.float32(bounds[1]), levels
    step = (high - low) / np.float32(top - bottom)
    zero = np.floor(np.fmin(np.fmax(bottom - low / step, bottom), top).astype(np.float64) + 0.5)
    return FakeGrid(np.asarray(step, np.float64), bottom - zero, top - zero)


def _levels(num_bits: int, narrow_range: bool) -> tuple[int, int]:
    if not 2 <= num_bits <= 16:
        raise KregError(f"num_bits is {num_bits}; it must be from 2 to 16")
    return int(narrow_range), 2**num_bits - 1


def args_shape(x: Tensor, num_bits: int, narrow_range: bool, min: float, max: float) -> dict[str, Any]:
    if not min < max:
        raise KregError(f"min must be below max, and they are {min} and {max}")
    return {"y": x.shape, "levels": _levels(num_bits, narrow_range), "bounds": (min, max)}


def _vars_shape(x: Tensor, bounds: list[Tensor], per_channel: bool, levels: tuple[int, int]) -> dict[str, Any]:
    wanted = x.shape[-1:] if per_channel else ()
    if any((bound.shape, bound.dtype) != (wanted, "float32") for bound in bounds):
        found = " and ".join(f"{bound.dtype} {bound}" for bound in bounds)
        raise KregError(f"min and max must be float32 of the shape {wanted}, not {found}")
    return {"y": x.shape, "levels": levels, "bounds": None}


def vars_shape(x: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> dict[str, Any]:
    return _vars_shape(x, [low, high], False, _levels(num_bits, narrow_range))


def per_channel_shape(x: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> dict[str, Any]:
    return _vars_shape(x, [low, high], True, _levels(num_bits, narrow_range))


def _position(x: Array, steps: FakeGrid) -> Array:
    return np.where(steps.step == 0, 0, np.clip(x / steps.step, steps.first, steps.last))


def reference(x: Array, levels: tuple[int, int], bounds: Any, low: Any = None, high: Any = None) -> Array:
    steps = grid(bounds or (low, high), levels)
    return np.floor(_position(x, steps) + 0.5) * steps.step


def magnitude(x: Array, y: Array, levels: tuple[int, int], bounds: Any, low: Any = None, high: Any = None) -> Array:
    """An input within rounding of the middle between two levels may go to either."""
    steps = grid(bounds or (low, high), levels)
    undecided = np.abs(_position(x, steps) % 1 - 0.5) <= 8 * _ROUNDOFF * levels[1]
    return np.abs(y) + undecided * np.abs(steps.step) / (3 * _ROUNDOFF)


def _pick_levels(pick: Picker) -> dict[str, Any]:
    return {"num_bits": pick.choice("bits", [8, 4, 2, 16]), "narrow_range": pick.choice("narrow", [False, True])}


def args_samples(pick: Picker) -> Sample:
    low, high = pick.choice("range", [(-6.0, 6.0), (0.0, 6.0), (-1.0, 1.0), (-0.7, 1.9), (0.5, 2.0), (-3.0, -1.0)])
    return Sample({"x": pick_shape(pick)}, _pick_levels(pick) | {"min": low, "max": high})


def vars_samples(pick: Picker) -> Sample:
    return Sample({"x": pick_shape(pick), "low": (), "high": ()}, _pick_levels(pick))


def per_channel_samples(pick: Picker) -> Sample:
    shape = pick_shape(pick)
    return Sample({"x": shape, "low": shape[-1:], "high": shape[-1:]}, _pick_levels(pick))
