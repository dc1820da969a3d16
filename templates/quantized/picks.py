"""Draws quantisation for test problems, so that outputs spread over their range rather than saturate."""

from typing import Any

import numpy as np

from kreg.core.problem import Quant, Shape, Tensor
from kreg.core.sample import Picker


def quant(pick: Picker, scale: float, offset: int = 0, dtype: str = "") -> Quant:
    """`offset` is the zero point's distance from the middle of the type's range."""
    middle = 128 if (dtype or pick.dtype) == "uint8" else 0
    return Quant((float(np.float32(scale)),), (middle + offset,))


def activations(pick: Picker, name: str, shape: Shape) -> Tensor:
    # A power of two makes results that lie exactly between two steps common.
    scale = pick.choice(f"{name}_scale", [0.0431, 2.0**-5, 0.0117])
    return Tensor(tuple(shape), pick.dtype, quant=quant(pick, scale, pick.choice(f"{name}_zero", [0, -128, 37])))


def output(pick: Picker, scale: float) -> Quant:
    scale = scale or 1.0  # an empty sum has no scale of its own
    scale = 2.0 ** round(np.log2(scale)) if pick.choice("y_scale", ["any", "power of two"]) != "any" else scale
    return quant(pick, scale, pick.choice("y_zero", [0, -128, 19]))


def rounding(pick: Picker) -> dict[str, Any]:
    return {"rounding": pick.choice("rounding", ["twice", "once", "twice", "float64"])}


def activation(pick: Picker) -> dict[str, Any]:
    return {"activation": pick.choice("activation", ["NONE", "RELU", "NONE", "RELU6", "RELU_N1_TO_1"])}


def any_shape(pick: Picker) -> Shape:
    outer = [pick.size(f"axis{axis}", most=5) for axis in range(pick.choice("rank", [1, 0, 2, 3]))]
    return (*outer, pick.size("last", most=300))
