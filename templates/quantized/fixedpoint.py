"""Integer rescaling, as LiteRT's reference kernels do it. fixedpoint.cl.mako is the same arithmetic in OpenCL C."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Tensor

TYPES = ("int8", "uint8")
ROUNDINGS = ("twice", "once", "float64")
ACTIVATIONS: dict[str, tuple[float, float]] = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
}


@dataclass(frozen=True)
class Grid:
    """The real values that an 8-bit tensor with one scale can hold. Scales are float32, as models store them."""

    scale: np.float32
    zero: int
    low: int
    high: int

    @property
    def codes(self) -> Array:
        return np.arange(self.low, self.high + 1)

    def in_steps_of(self, other: "Grid") -> float:
        """One step of this grid. LiteRT works out its factors in float64, and their last bits decide ties."""
        return float(self.scale) / float(other.scale)

    def limits(self, activation: str) -> tuple[int, int]:
        """The stored values that a fused activation lets through."""
        if activation not in ACTIVATIONS:
            raise Unsupported(f'activation is "{activation}"; it must be one of {", ".join(ACTIVATIONS)}')
        low, high = self.nearest(np.array(ACTIVATIONS[activation], np.float32) / self.scale)
        return int(low), int(high)

    def nearest(self, steps: Array) -> Array:
        """The stored values that lie `steps` from zero."""
        return np.clip(round_away(steps) + self.zero, self.low, self.high).astype(np.int64)


def scales(tensor: Tensor, name: str) -> Array:
    """Checks that the tensor is quantised to 8 bits."""
    if tensor.dtype not in TYPES or not tensor.quant:
        found = tensor.dtype if tensor.quant else f"{tensor.dtype} without a scale"
        raise Unsupported(f"{name} must be quantised to int8 or uint8, not {found}")
    values = np.array(tensor.quant.scale, np.float32)
    if not values.size or not np.all(np.isfinite(values) & (values > 0)):
        raise Unsupported(f"the scales of {name} must be positive and finite")
    limits = np.iinfo(tensor.dtype)
    if not all(limits.min <= zero <= limits.max for zero in tensor.quant.zero_point):
        raise Unsupported(f"the zero point of {name} must fit in {tensor.dtype}")
    return values


def grid(tensor: Tensor, name: str) -> Grid:
    values, limits = scales(tensor, name), np.iinfo(tensor.dtype)
    if values.size != 1:
        raise Unsupported(f"{name} must have one scale, not one for each channel")
    assert tensor.quant
    return Grid(values[0], tensor.quant.zero_point[0], limits.min, limits.max)


def round_away(values: Any) -> Array:
    """C's round(): halves go away from zero."""
    values = np.asarray(values, np.float64)
    whole = np.trunc(values)
    with np.errstate(invalid="ignore"):
        return whole + np.sign(values) * (np.abs(values - whole) >= 0.5)


def split_factor(factor: float, bits: int = 31) -> tuple[int, int]:
    """(multiplier, shift), where factor = multiplier * 2**(shift - bits)."""
    if not abs(factor) < 2**30:
        raise Unsupported(f"the scales give a rescaling by {factor:.3g}; the limit is 2**30")
    fraction, shift = math.frexp(factor)
    multiplier = int(round_away(fraction * 2**bits))
    if multiplier == 2**bits:
        multiplier, shift = multiplier // 2, shift + 1
    return (0, 0) if bits == 31 and shift < -31 else (multiplier, shift)


def high_product(a: Any, b: Any, bits: int = 31) -> Array:
    """a * b / 2**bits; halves go up."""
    return (np.asarray(a, np.int64) * b + (1 << (bits - 1))) >> bits


def shift_right(values: Any, bits: Any) -> Array:
    """values / 2**bits; halves go away from zero."""
    return np.sign(values) * ((np.abs(values) + (np.int64(1) << bits >> 1)) >> bits)


def rescale(values: Any, multiplier: Any, shift: Any, rounding: str = "twice") -> Array:
    values, shift = np.asarray(values, np.int64), np.asarray(shift, np.int64)
    if rounding == "twice":
        widened = (values << np.maximum(shift, 0)).astype(np.int32)
        return shift_right(high_product(widened, multiplier), np.maximum(-shift, 0))
    if rounding == "once":
        return (values * multiplier + (1 << (30 - shift))) >> (31 - shift)
    return round_away(values * np.ldexp(np.asarray(multiplier, np.float64), shift - 53)).astype(np.int64)


@dataclass(frozen=True)
class Rescaling:
    """Multiplies 32-bit integers by a real factor, or by one for each index of their last axis."""

    multipliers: tuple[int, ...]
    shifts: tuple[int, ...]
    rounding: str

    @staticmethod
    def by(factors: Sequence[float] | Any, rounding: str) -> "Rescaling":
        if rounding not in ROUNDINGS:
            raise KregError(f'rounding is "{rounding}"; it must be one of {", ".join(ROUNDINGS)}')
        bits = 53 if rounding == "float64" else 31
        multipliers, shifts = zip(*(split_factor(float(factor), bits) for factor in np.ravel(factors)), strict=True)
        return Rescaling(multipliers, shifts, rounding)

    @property
    def factor(self) -> float:
        """The first one."""
        return math.ldexp(self.multipliers[0], self.shifts[0] - (53 if self.rounding == "float64" else 31))

    @property
    def only_shrinks(self) -> bool:
        """Whether each result is the upper half of a 64-bit sum, shifted right."""
        below_half = (shift < 0 or not factor for factor, shift in zip(self.multipliers, self.shifts, strict=True))
        return self.rounding != "float64" and all(below_half)

    def __call__(self, values: Array) -> Array:
        rescaled = rescale(values, np.array(self.multipliers), np.array(self.shifts), self.rounding)
        return rescaled.reshape(np.shape(values))


@dataclass(frozen=True)
class Requantizer:
    """Takes accumulators to stored values: rescale, add the zero point, clamp."""

    rescaling: Rescaling
    zero: int
    low: int
    high: int

    @staticmethod
    def onto(output: Grid, factors: Any, rounding: str, activation: str = "NONE") -> "Requantizer":
        return Requantizer(Rescaling.by(factors, rounding), output.zero, *output.limits(activation))

    def __call__(self, sums: Array) -> Array:
        return np.clip(self.rescaling(sums) + self.zero, self.low, self.high)
