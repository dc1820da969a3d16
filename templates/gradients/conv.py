"""Gradients of Conv2D and of depthwise convolution, which is Conv2D with one group for each channel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window

from ..conv import op as conv
from ..depthwise import op as depthwise
from ..gemm.view import Gemm
from ..lib import sliding, windows
from ..movement.axes import integers, one_type
from .spreading import spread

Names = dict[str, Any]
_WINDOW = ("strides", "padding", "explicit_paddings", "dilations")


@dataclass(frozen=True)
class Flipped(Gemm):
    """The input gradient at stride 1: a convolution of dy with the filter turned half round and transposed."""

    def b_index(self, k: str, n: str, batch: str = "0") -> str:
        tap = f"({self.taps - 1} - ({k}) / {self.channels})"
        return f"({tap} * {self.n} + ({n})) * {self.channels} + ({k}) % {self.channels}"


def _sizes(image: Shape, weights: Shape, names: Names, is_depthwise: bool) -> Names:
    """The forward convolution's named sizes. The filter is seen as R x S x depth x K."""
    if len(weights) != 4 or not all(weights):
        raise KregError(f"the filter must have 4 axes, none empty, not the shape {weights}")
    sizes = sliding.geometry(image, weights[:2], names["data_format"], *(names[name] for name in _WINDOW))
    depth, filters = (1, weights[2] * weights[3]) if is_depthwise else weights[2:]
    groups, left_over = divmod(sizes["C"], depth)
    if left_over or not groups or filters % groups or (is_depthwise and groups != weights[2]):
        raise KregError(f"an input of {sizes['C']} channels does not fit the filter {weights}")
    n, p, q = (sizes[letter] for letter in "NPQ")
    forward = (n, filters, p, q) if sizes["planar"] else (n, p, q, filters)
    if names["dy"].shape != forward:
        raise KregError(f"out_backprop has the shape {names['dy'].shape}, and the convolution gives {forward}")
    return sizes | {"K": filters, "depth": depth, "groups": groups}


def _input_gemm(N: int, C: int, K: int, rows: Window, cols: Window, **_: Any) -> Gemm:
    """At other strides the product gives each tap's share of each pixel, and a second pass adds them up."""
    turned = [
        Window(axis.out, axis.taps, 1, axis.dilation, axis.span - 1 - axis.before, axis.span - 1 - axis.after)
        for axis in (rows, cols)
    ]
    if rows.stride == cols.stride == 1 and all(min(axis.before, axis.after) >= 0 for axis in turned):
        return Flipped("dy", "w", N, K, C, turned[0], turned[1], K, b_strides=(0, 0))
    product = Gemm.of_matrices(N * rows.out * cols.out, rows.taps * cols.taps * C, K, False, True)
    return replace(product, a="dy", b="w")


def _is_product(sizes: Names) -> bool:
    return sizes["groups"] == 1 and not sizes["planar"] and sizes["N"] * sizes["P"] * sizes["Q"] > 0


def _input_shape(names: Names, is_depthwise: bool) -> Names:
    w, dy, image = names["w"], names["dy"], integers(names["input_sizes"], "input_sizes", least=0)
    one_type(w, dy)
    if len(image) == 2 and w.rank == dy.rank == 4:
        planar = names["data_format"] == "NCHW"
        image = (dy.shape[0], w.shape[2], *image) if planar else (dy.shape[0], *image, w.shape[2])
    sizes = _sizes(image, w.shape, names, is_depthwise)
    gemm = _input_gemm(**sizes) if _is_product(sizes) else None
    staged = gemm.m * gemm.n if gemm and not isinstance(gemm, Flipped) else 0
    return sizes | {"y": image, "gemm": gemm, "staged": staged}


def _filter_shape(names: Names, is_depthwise: bool) -> Names:
    one_type(names["x"], names["dy"])
    weights = integers(names["filter_sizes"], "filter_sizes")
    sizes = _sizes(names["x"].shape, weights, names, is_depthwise)
    patch, positions = weights[0] * weights[1] * sizes["C"], sizes["N"] * sizes["P"] * sizes["Q"]
    gemm = replace(Gemm.of_matrices(patch, sizes["K"], positions, False, False), a="patches", b="dy")
    return sizes | {"y": weights, "gemm": gemm if _is_product(sizes) else None, "staged": patch * positions}


def input_shape(**names: Any) -> Names:
    return _input_shape(names, is_depthwise=False)


def depthwise_input_shape(**names: Any) -> Names:
    return _input_shape(names, is_depthwise=True)


def filter_shape(**names: Any) -> Names:
    return _filter_shape(names, is_depthwise=False)


def depthwise_filter_shape(**names: Any) -> Names:
    return _filter_shape(names, is_depthwise=True)


def _by_group(values: Array, groups: int) -> Array:
    """As groups x everything else x channels of the group."""
    return values.reshape(values.size // values.shape[-1], groups, values.shape[-1] // groups).swapaxes(0, 1)


def input_gradient(w: Array, dy: Array, C: int, K: int, groups: int, rows: Window, cols: Window, planar: bool) -> Array:
    dy, w = sliding.as_nhwc(dy, planar), w.reshape(rows.taps, cols.taps, C // groups, K)
    grouped = _by_group(dy, groups)

    def shares() -> Iterator[Array]:
        for r, s in np.ndindex(rows.taps, cols.taps):
            product = grouped @ _by_group(w[r, s], groups).swapaxes(1, 2)
            yield product.swapaxes(0, 1).reshape(*dy.shape[:3], C)

    return sliding.as_stored(spread(shares(), len(dy), C, rows, cols), planar)


def filter_gradient(x: Array, dy: Array, y: Tensor, groups: int, rows: Window, cols: Window, planar: bool) -> Array:
    grouped = _by_group(sliding.as_nhwc(dy, planar), groups)
    met = (_by_group(tap, groups) for _, _, tap in windows.taps(sliding.as_nhwc(x, planar), rows, cols))
    return np.stack([(tap.swapaxes(1, 2) @ grouped).swapaxes(0, 1) for tap in met]).reshape(y.shape)


def _backward(forward: Sample, shape: Callable[..., Names], of_input: bool) -> Sample:
    """The gradient of a forward sample."""
    inputs: Any = forward.inputs
    x, w = (getattr(inputs[name], "shape", inputs[name]) for name in "xw")
    attrs = {"dilations": (1, 1, 1, 1), "explicit_paddings": (), **forward.attrs}
    dy = shape(Tensor(tuple(x)), Tensor(tuple(w)), **attrs)["y"]
    if of_input:
        return Sample({"w": inputs["w"], "dy": dy}, attrs | {"input_sizes": x})
    return Sample({"x": x, "dy": dy}, attrs | {"filter_sizes": w})


def input_samples(pick: Picker) -> Sample:
    return _backward(conv.samples(pick), conv.shape, of_input=True)


def filter_samples(pick: Picker) -> Sample:
    return _backward(conv.samples(pick), conv.shape, of_input=False)


def depthwise_input_samples(pick: Picker) -> Sample:
    return _backward(depthwise.samples(pick), depthwise.shape, of_input=True)


def depthwise_filter_samples(pick: Picker) -> Sample:
    return _backward(depthwise.samples(pick), depthwise.shape, of_input=False)


def _table(forward: Any, of_input: bool) -> Callable[..., Sample]:
    """A gradient takes the columns of its forward op's tables."""

    @wraps(forward.from_row)
    def from_row(**row: int) -> Sample:
        return _backward(forward.from_row(**row), forward.shape, of_input)

    return from_row


input_row, filter_row = _table(conv, of_input=True), _table(conv, of_input=False)
depthwise_input_row, depthwise_filter_row = _table(depthwise, of_input=True), _table(depthwise, of_input=False)
