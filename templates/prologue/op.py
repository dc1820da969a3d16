"""Products that compute their left operand as they load it: ScaledMatMul and SeparableConv2D."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..depthwise import op as depthwise
from ..elementwise.unary import hard_swish, relu, relu6
from ..fusion.op import layer_norm, layer_norm_magnitude, rms_norm
from ..gemm.view import Gemm
from ..lib import rounding, windows
from ..movement.axes import one_type
from .feeds import ACTIVATIONS, DepthwiseFeed, ScaledFeed

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "none": np.asarray,
    "relu": relu,
    "relu6": relu6,
    "hard_swish": hard_swish,
}
_SLOPE = 1.5  # the steepest of them
_DOUBT = 2.0**-20  # what float32 arithmetic may move an operand by before it is rounded, as a share of its terms


@dataclass(frozen=True)
class _Operand:
    values: Array
    sizes: Array  # of the terms that each value was computed from


def _product(a: str, rows: Sequence[int], b: Tensor, feed: ScaledFeed | DepthwiseFeed) -> dict[str, Any]:
    if feed.activation not in ACTIVATIONS:
        raise KregError(f'activation is "{feed.activation}"; it must be one of {", ".join(ACTIVATIONS)}')
    (k, n), m = b.shape, math.prod(rows)
    gemm = replace(Gemm.of_matrices(m, n, k, False, False), a=a, feed=feed)
    return {"y": (*rows, n), "M": m, "gemm": gemm}


def scaled_shape(
    a: Tensor, b: Tensor, scale: Tensor, shift: Tensor | None, norm: str, epsilon: float, activation: str
) -> dict[str, Any]:
    one_type(a, b, scale, shift or scale)
    if a.rank < 2 or b.rank != 2 or a.shape[-1] != b.shape[0] or not b.shape[0]:
        raise KregError(f"a must be rows of one or more numbers, and b a matrix with a row for each, not {a} and {b}")
    shapes = (a.shape[-1:], (a.shape[0], *[1] * (a.rank - 2), a.shape[-1]))
    if scale.shape not in shapes or (shift or scale).shape != scale.shape:
        raise KregError(f"scale and shift must both have the shape {shapes[0]}, or both {shapes[1]}")
    feed = ScaledFeed(b.shape[0], math.prod(a.shape[1:-1]), norm, epsilon, activation)
    return _product("a", a.shape[:-1], b, feed)


def separable_shape(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    b: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    activation: str,
) -> dict[str, Any]:
    one_type(x, w, bias, b)
    sizes = depthwise.shape(x, w, strides, dilations, padding, explicit_paddings)
    if sizes["multiplier"] != 1 or b.rank != 2 or not bias.shape == b.shape[:1] == x.shape[3:] or not bias.size:
        raise KregError(f"needs an RxSxCx1 filter, C biases and a CxK matrix, not {w}, {bias} and {b}")
    feed = DepthwiseFeed(bias.size, sizes["rows"], sizes["cols"], activation)
    return sizes | _product("x", sizes["y"][:3], b, feed)


def _operand(given: dict[str, Any]) -> _Operand:
    feed = given["gemm"].feed
    if isinstance(feed, DepthwiseFeed):
        x, w, shift = given["x"], given["w"], given["bias"]
        geometry = len(x), feed.channels, feed.rows, feed.cols, False
        values, sizes = depthwise.reference(x, w, *geometry), depthwise.reference(np.abs(x), np.abs(w), *geometry)
    else:
        values, sizes, shift = given["a"], np.abs(given["a"]), 0 if given["shift"] is None else given["shift"]
        if feed.norm == "layer":
            values, sizes = (compute(values, (-1,), feed.epsilon) for compute in (layer_norm, layer_norm_magnitude))
        elif feed.norm == "rms":
            sizes = np.abs(values := rms_norm(values, (-1,), feed.epsilon))
        values, sizes = values * given["scale"], sizes * np.abs(given["scale"])
    slope = _SLOPE if feed.activation == "hard_swish" else 1
    return _Operand(_FUNCTIONS[feed.activation](values + shift), slope * (sizes + np.abs(shift)))


def reference(b: Array, **given: Any) -> Array:
    return _operand(given).values @ b


def magnitude(b: Array, **given: Any) -> Array:
    return _operand(given).sizes @ np.abs(b)


def margin(b: Array, dtype: str, **given: Any) -> Array | None:
    """A kernel may round the operand to a 16-bit type, as the separate ops would."""
    if dtype == "float32":
        return None
    operand = _operand(given)
    steps = rounding.float_steps(operand.values, dtype)
    return rounding.moved(operand.values, steps, _DOUBT * operand.sizes, lambda x: x @ b, lambda x: x @ np.abs(b))


def scaled_samples(pick: Picker) -> Sample:
    k, n = pick.size("k", long=1100), pick.size("n", most=130)
    a = (pick.size("images", most=3), *pick.choice("rank", [(), (1,)]), pick.size("rows", most=90, long=700), k)
    row = pick.choice("scale", [(k,), (a[0], *[1] * (len(a) - 2), k)])
    inputs: dict[str, Any] = {"a": a, "b": Tensor((k, n), pick.dtype, const=True), "scale": row}
    inputs |= {"shift": row} if pick.choice("shifted", [True, False]) else {}
    attrs = {
        "norm": pick.choice("norm", ["none", "rms", "layer"]),
        "activation": pick.choice("activation", ["none", "relu"]),
    }
    return Sample(inputs, attrs)


def separable_samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick, square_stride=True)
    channels, n = pick.size("channels", most=66, long=300), pick.size("n", most=70)
    weights = {"w": (*taps, channels, 1), "bias": (channels,), "b": (channels, n)}
    inputs = {name: Tensor(shape, pick.dtype, const=True) for name, shape in weights.items()}
    attrs["activation"] = pick.choice("activation", list(ACTIVATIONS))
    return Sample({"x": (pick.size("batch", most=3), *extents, channels), **inputs}, attrs)
