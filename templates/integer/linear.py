"""Between floats and integers: real = scale * (stored - zero). Quotients are float32's, since they decide ties."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import pick_shape


def quantize(x: Array, scale: Array, zero: Array, low: float, high: float) -> Array:
    """NaN gives `low`."""
    steps = np.rint(x.astype(np.float32) / scale.astype(np.float32)) + zero.astype(np.float32)
    return np.trunc(np.fmin(np.fmax(steps, low), high))


def quantize_samples(pick: Picker) -> Sample:
    shape, limits = pick_shape(pick, (2, 1, 4)), np.iinfo(pick.choice("out_type", ["uint8", "int8", "int16"]))
    grid = pick.choice("grid", [(), shape[-1:]])
    attrs = {"out_type": limits.dtype.name, "low": float(limits.min), "high": float(limits.max)}
    return Sample({"x": shape, "scale": grid, "zero": grid}, attrs)


def dequantize(x: Array, scale: Array, zero: Array) -> Array:
    return (x - zero) * scale


def dynamic_shape(x: Tensor) -> dict[str, Any]:
    return {"y": Tensor(x.shape, "uint8"), "scale": Tensor((), "float32"), "zero": Tensor((), "uint8")}


def dynamic(x: Array) -> dict[str, Array]:
    """The grid that spans the values and 0. If all are 0 its scale is 1, as in ONNX Runtime."""
    low, high = np.float32(x.min(initial=0)), np.float32(x.max(initial=0))
    scale = np.asarray((high - low) / np.float32(255) if high > low else np.float32(1))
    zero = quantize(np.asarray(-low), scale, np.zeros(()), 0, 255)
    return {"y": quantize(x, scale, zero, 0, 255), "scale": scale, "zero": zero}
