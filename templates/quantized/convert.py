"""Quantize and Dequantize."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import Unsupported
from kreg.core.problem import Quant, Shape, Tensor
from kreg.core.sample import Picker, Sample

from . import picks, unary
from .fixedpoint import Requantizer, grid, round_away, scales


def _channels(tensor: Tensor, name: str) -> dict[str, Any]:
    """Element i of the tensor has the scale and zero point at i / inner % len(scales)."""
    values = scales(tensor, name)
    assert tensor.quant
    axis = tensor.quant.axis
    if values.size > 1 and (axis is None or tensor.shape[axis : axis + 1] != values.shape):
        raise Unsupported(f"{name} has {values.size} scales, which do not fit axis {axis} of {tensor}")
    zeros = np.resize(tensor.quant.zero_point, values.size).tolist()
    inner = math.prod(tensor.shape[(axis or 0) + 1 :]) if values.size > 1 else 1
    return {"scales": values.tolist(), "zeros": zeros, "inner": inner}


def _along_axis(values: list[Any], inner: int, shape: Shape) -> Array:
    return np.resize(np.repeat(values, inner), shape)


def quantize_shape(x: Tensor, output_quant: Quant | None, out_type: str, rounding: str) -> dict[str, Any]:
    y = Tensor(x.shape, out_type, quant=output_quant)
    if not x.quant:
        return {"y": y, "results": None} | _channels(y, "the output")
    source, target = grid(x, "the input"), grid(y, "the output")
    requant = Requantizer.onto(target, source.in_steps_of(target), rounding)
    return {"y": y, "results": requant(source.codes - source.zero).tolist(), "lowest": source.low}


def quantize(x: Array, y: Tensor, **op: Any) -> Array:
    """NaN gives the lowest stored value."""
    if op["results"]:
        return unary.look_up(x, op["results"], op["lowest"])
    scale, zero = (_along_axis(op[name], op["inner"], x.shape) for name in ("scales", "zeros"))
    steps = round_away(x.astype(np.float32) / scale.astype(np.float32))
    return np.fmin(np.fmax(steps + zero, np.iinfo(y.dtype).min), np.iinfo(y.dtype).max)


def dequantize_shape(x: Tensor) -> dict[str, Any]:
    return {"y": Tensor(x.shape)} | _channels(x, "the input")


def dequantize(x: Array, scales: list[float], zeros: list[int], inner: int) -> Array:
    steps = x - _along_axis(zeros, inner, x.shape)
    return (steps * _along_axis(scales, inner, x.shape)).astype(np.float32)


def _any_quant(pick: Picker, shape: Shape, dtype: str) -> Quant:
    # A scale of 2 puts whole-numbered inputs exactly between two steps.
    one = picks.quant(pick, pick.choice("scale", [0.0173, 2.0, 0.4]), pick.choice("zero", [0, -128, 19]), dtype)
    axis = pick.choice("axis", [None, None, 0, len(shape) - 1])
    if axis is None:
        return one
    factors = np.float32(one.scale[0]) * np.resize(np.array([1, 0.37, 1.9], np.float32), shape[axis])
    return Quant(tuple(factors.tolist()), tuple(one.zero_point[0] + index % 3 for index in range(shape[axis])), axis)


def quantize_samples(pick: Picker) -> Sample:
    shape, out_type = picks.any_shape(pick), pick.choice("out_type", ["int8", "uint8"])
    if pick.dtype not in ("int8", "uint8"):
        return Sample({"x": shape}, {"out_type": out_type}, _any_quant(pick, shape, out_type))
    target = picks.quant(pick, pick.choice("scale", [0.0173, 2.0**-4]), pick.choice("zero", [0, -128, 19]), out_type)
    return Sample({"x": picks.activations(pick, "x", shape)}, {"out_type": out_type} | picks.rounding(pick), target)


def dequantize_samples(pick: Picker) -> Sample:
    shape = picks.any_shape(pick)
    return Sample({"x": Tensor(shape, pick.dtype, quant=_any_quant(pick, shape, pick.dtype))})
