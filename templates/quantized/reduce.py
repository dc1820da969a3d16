"""Quantised pooling, sums and means."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..lib import windows
from . import picks
from .fixedpoint import Requantizer, Rescaling, grid


def pool_shape(x: Tensor, ksize: Sequence[int], strides: Sequence[int], padding: str, **op: Any) -> dict[str, Any]:
    """Pools work on stored values, whatever the two scales are."""
    sizes = windows.geometry(x.shape, windows.spatial(ksize, "ksize"), strides, padding)
    shape = (sizes["N"], sizes["P"], sizes["Q"], sizes["C"])
    grid(x, "the input")
    target = grid(Tensor(shape, x.dtype, quant=op["output_quant"]), "the output")
    return sizes | {"y": shape, "limits": target.limits(op["activation"])}


def avg_pool(x: Array, rows: Window, cols: Window, limits: tuple[int, int]) -> Array:
    total, count = (
        np.sum([tap for _, _, tap in windows.taps(values, rows, cols)], axis=0, dtype=np.int64)
        for values in (x, np.ones_like(x[:1, :, :, :1]))
    )
    return np.clip(np.sign(total) * ((np.abs(total) + count // 2) // count), *limits)


def max_pool(x: Array, rows: Window, cols: Window, limits: tuple[int, int]) -> Array:
    taps = [tap for _, _, tap in windows.taps(x, rows, cols, np.iinfo(x.dtype).min)]
    return np.clip(np.max(taps, axis=0), *limits)


def pool_samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick, dilated=False, explicit=False)
    x = picks.activations(pick, "x", (pick.size("batch", most=2), *extents, pick.size("channels", most=66)))
    return Sample({"x": x}, attrs | {"ksize": (1, *taps, 1)} | picks.activation(pick), x.quant)


def sum_shape(x: Tensor, axes: int | Sequence[int], keep_dims: bool, **op: Any) -> dict[str, Any]:
    if not all(-x.rank <= axis < x.rank for axis in np.ravel(axes)):
        raise KregError(f"the axes {axes} do not fit the input {x}")
    reduced = tuple(sorted({int(axis) % x.rank for axis in np.ravel(axes)}))
    extents = [1 if axis in reduced else extent for axis, extent in enumerate(x.shape)]
    shape = tuple(extent for axis, extent in enumerate(extents) if keep_dims or axis not in reduced)
    source, target = grid(x, "the input"), grid(Tensor(shape, x.dtype, quant=op["output_quant"]), "the output")
    requant = Requantizer.onto(target, source.in_steps_of(target), op["rounding"])
    count = math.prod(x.shape[axis] for axis in reduced)
    return {"y": shape, "reduced": reduced, "count": count, "x_zero": source.zero, "requant": requant}


def mean_shape(**op: Any) -> dict[str, Any]:
    """The division by the count goes into the multiplier."""
    names = sum_shape(**op)
    requant, count = names["requant"], max(names["count"], 1)
    (multiplier,), (shift,) = requant.rescaling.multipliers, requant.rescaling.shifts
    bits = min(count.bit_length() - 1, 31 + shift)
    rescaling = Rescaling(((multiplier << bits) // count,), (shift - bits,), op["rounding"])
    return names | {"requant": Requantizer(rescaling, requant.zero, requant.low, requant.high)}


def total(x: Array, y: Tensor, reduced: tuple[int, ...], x_zero: int, requant: Requantizer) -> Array:
    return requant((x.astype(np.int64) - x_zero).sum(reduced)).reshape(y.shape)


def _reduction(pick: Picker, scale_power: float) -> Sample:
    shape = (pick.size("batch", most=3), pick.size("height", 9), pick.size("width", 18), pick.size("channels", 66))
    axes = pick.choice("axes", [(1, 2), (-1,), (0, 2), (2, 1, 3), (0,)])
    x = picks.activations(pick, "x", shape)
    attrs = {"axes": axes, "keep_dims": pick.choice("keep_dims", [False, True])}
    scale = 0.037 * math.prod(shape[axis] for axis in axes) ** scale_power
    return Sample({"x": x}, attrs | {"rounding": pick.choice("rounding", ["twice", "once"])}, picks.output(pick, scale))


def mean_samples(pick: Picker) -> Sample:
    return _reduction(pick, -0.1)


def sum_samples(pick: Picker) -> Sample:
    return _reduction(pick, 0.9)
