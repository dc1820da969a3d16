"""Conv3D, MaxPool3D and AvgPool3D, on NDHWC tensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.window import Window, window

from ..movement.axes import integers, one_type


def _spatial(values: Shape, name: str) -> Shape:
    if integers(values, name, 5)[::4] != (1, 1):
        raise Unsupported(f"{name} must be 1 over batch and channels, not {values}")
    return values[1:4]


def _walks(x: Tensor, taps: Shape, strides: Shape, dilations: Shape, padding: str, channels: int) -> dict[str, Any]:
    if x.rank != 5:
        raise KregError(f"the input must have 5 axes, not the shape {x.shape}")
    steps = zip(x.shape[1:4], taps, _spatial(strides, "strides"), _spatial(dilations, "dilations"), strict=True)
    walks = [window(*each, padding) for each in steps]
    return {"y": (x.shape[0], *(walk.out for walk in walks), channels), "walks": walks}


def _taps(x: Array, walks: Sequence[Window], fill: float = 0) -> Iterator[tuple[Shape, Array]]:
    """Each tap, and the inputs that it meets."""
    padded = np.pad(x, [(0, 0), *((walk.before, walk.after) for walk in walks), (0, 0)], constant_values=fill)
    for tap in np.ndindex(*(walk.taps for walk in walks)):
        starts = [index * walk.dilation for index, walk in zip(tap, walks, strict=True)]
        cuts = [slice(at, at + walk.out * walk.stride, walk.stride) for at, walk in zip(starts, walks, strict=True)]
        yield tap, padded[(slice(None), *cuts)]


def conv_shape(x: Tensor, w: Tensor, strides: Shape, dilations: Shape, padding: str) -> dict[str, Any]:
    one_type(x, w)
    if w.rank != 5 or not all(w.shape):
        raise KregError(f"the filter must have 5 axes, none empty, not the shape {w.shape}")
    sizes, (depth, filters) = _walks(x, w.shape[:3], strides, dilations, padding, w.shape[4]), w.shape[3:]
    groups = x.shape[4] // depth
    if not groups or x.shape[4] % depth or filters % groups:
        raise KregError(f"{x.shape[4]} input channels do not make whole groups for the filter {w}")
    return sizes | {"groups": groups, "depth": depth, "K": filters}


def conv(x: Array, w: Array, y: Tensor, walks: Sequence[Window], groups: int, depth: int) -> Array:
    total = np.zeros((groups, y.size // y.shape[4], y.shape[4] // groups))
    for tap, met in _taps(x, walks):
        total += met.reshape(-1, groups, depth).swapaxes(0, 1) @ w[tap].reshape(depth, groups, -1).swapaxes(0, 1)
    return total.swapaxes(0, 1).reshape(y.shape)


def pool_shape(x: Tensor, ksize: Shape, strides: Shape, padding: str) -> dict[str, Any]:
    return _walks(x, _spatial(ksize, "ksize"), strides, (1,) * 5, padding, x.shape[-1] if x.rank else 0)


def max_pool(x: Array, walks: Sequence[Window]) -> Array:
    return np.max([met for _, met in _taps(x, walks, -np.inf)], axis=0)


def average_pool(x: Array, walks: Sequence[Window]) -> Array:
    """The padding does not count."""
    total, count = (sum(met for _, met in _taps(each, walks)) for each in (x, np.ones_like(x)))
    return np.divide(total, count)


def _pick_walk(pick: Picker, dilation: Shape, channels: int) -> tuple[Shape, Shape, dict[str, Any]]:
    taps = pick.choice("window", [(2, 2, 2), (3, 3, 3), (1, 1, 1), (3, 1, 2)])
    stride, padding = pick.choice("stride", [(1, 1, 1), (2, 2, 2), (1, 2, 3)]), pick.choice("pad", ["VALID", "SAME"])
    spans = [(count - 1) * step * (padding == "VALID") for count, step in zip(taps, dilation, strict=True)]
    extents = [pick.size(f"axis{axis}", most=9 if axis == 2 else 5) + span for axis, span in enumerate(spans)]
    return (pick.size("batch", most=2), *extents, channels), taps, {"strides": (1, *stride, 1), "padding": padding}


def conv_samples(pick: Picker) -> Sample:
    groups, depth = pick.choice("groups", [1, 1, 2]), pick.size("channels", most=9)
    dilation = pick.choice("dilation", [(1, 1, 1), (1, 1, 1), (2, 1, 3)])
    x, taps, attrs = _pick_walk(pick, dilation, groups * depth)
    w = (*taps, depth, groups * pick.size("filters", most=66))
    return Sample({"x": x, "w": w}, attrs | {"dilations": (1, *dilation, 1)})


def pool_samples(pick: Picker) -> Sample:
    x, taps, attrs = _pick_walk(pick, (1, 1, 1), pick.size("channels", most=34))
    return Sample({"x": x}, attrs | {"ksize": (1, *taps, 1)})


def epilogue_examples(g: Any, activation: Callable, weights: Callable) -> Iterator[Any]:
    yield g.Relu(g.BiasAdd(g.Conv3D(activation((1, 4, 5, 5, 3)), weights((2, 3, 3, 3, 8))), weights((8,))))
