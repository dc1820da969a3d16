"""Image resizing and its gradients.

Which pixels an output takes, and their weights, come from float32 arithmetic in TensorFlow's own order.
They are part of each op's definition, so the references keep them in float32 too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import integers

_HALF = np.float32(0.5)


@dataclass(frozen=True)
class Scaling:
    """How one axis of `size` pixels becomes `out`."""

    size: int
    out: int
    align_corners: bool
    half_pixel: bool

    @property
    def scale(self) -> float:
        ends = int(self.align_corners and self.out > 1)
        return float(np.float32(self.size - ends) / np.float32(self.out - ends))

    def _scaled(self) -> Array:
        return (np.arange(self.out, dtype=np.float32) + _HALF * self.half_pixel) * np.float32(self.scale)

    def nearest(self) -> Array:
        rounded = np.floor(self._scaled().astype(np.float64) + (0.5 if self.align_corners else 0))
        return np.minimum(rounded, self.size - 1).astype(np.intp)

    def neighbours(self) -> tuple[Array, Array, Array]:
        """For each output: the pixels before and after it, and the share of the latter."""
        place = self._scaled() - _HALF * self.half_pixel
        before, after = (np.clip(side(place), 0, self.size - 1).astype(np.intp) for side in (np.floor, np.ceil))
        return before, after, (place - np.floor(place)).astype(np.float64)


def _sizes(image: Shape, size: Sequence[int], align_corners: bool, half_pixel: bool) -> dict[str, Any]:
    """Named sizes for an N x H x W x C image that becomes P x Q."""
    if len(image) != 4 or not all(image[1:]):
        raise KregError(f"the images must have 4 axes, none but the batch empty, not the shape {image}")
    if align_corners and half_pixel:
        raise KregError("align_corners and half_pixel_centers cannot both be set")
    height, width = integers(size, "size", 2, least=1)
    rows, cols = (Scaling(*pair, align_corners, half_pixel) for pair in ((image[1], height), (image[2], width)))
    return dict(zip("NHWCPQ", (*image, height, width), strict=True)) | {"rows": rows, "cols": cols}


def shape(x: Tensor, size: Sequence[int], align_corners: bool, half_pixel_centers: bool) -> dict[str, Any]:
    sizes = _sizes(x.shape, size, align_corners, half_pixel_centers)
    return sizes | {"y": tuple(sizes[letter] for letter in "NPQC")}


def bilinear(x: Array, y: Tensor, rows: Scaling, cols: Scaling) -> Array:
    x = x.astype(np.float64, copy=False)
    if x.shape == y.shape:
        return x
    left, right, share = cols.neighbours()
    wide = x[:, :, left] + (x[:, :, right] - x[:, :, left]) * share[:, None]
    top, bottom, share = rows.neighbours()
    return wide[:, top] + (wide[:, bottom] - wide[:, top]) * share[:, None, None]


def bilinear_magnitude(x: Array, rows: Scaling, cols: Scaling) -> Array:
    """The largest of the four pixels: their differences are rounded before they are weighted."""
    size = np.abs(x.astype(np.float64))
    for axis, scaling in ((2, cols), (1, rows)):
        before, after, _ = scaling.neighbours()
        size = np.maximum(size.take(before, axis), size.take(after, axis))
    return size


def nearest(x: Array, rows: Scaling, cols: Scaling) -> Array:
    return x[:, rows.nearest()][:, :, cols.nearest()]


def _gradient_sizes(dy: Tensor, size: Sequence[int], align_corners: bool, half_pixel: bool) -> dict[str, Any]:
    if dy.rank != 4:
        raise KregError(f"grads must have 4 axes, not the shape {dy.shape}")
    image = (dy.shape[0], *integers(size, "size", 2, least=1), dy.shape[3])
    sizes = _sizes(image, dy.shape[1:3], align_corners, half_pixel)
    reach = [min(2 * axis.out // axis.size + 3, axis.out) for axis in (sizes["rows"], sizes["cols"])]
    return sizes | {"y": image, "terms": reach[0] * reach[1]}


def bilinear_gradient_shape(dy: Tensor, x: Tensor, align_corners: bool, half_pixel_centers: bool) -> dict[str, Any]:
    sizes = _gradient_sizes(dy, x.shape[1:3], align_corners, half_pixel_centers)
    if sizes["y"] != x.shape:
        raise KregError(f"grads ({dy}) and original_image ({x}) must agree in batch and channels")
    return sizes


def nearest_gradient_shape(
    dy: Tensor, size: Sequence[int], align_corners: bool, half_pixel_centers: bool
) -> dict[str, Any]:
    return _gradient_sizes(dy, size, align_corners, half_pixel_centers)


def _scattered(values: Array, axis: int, targets: Array, extent: int, weights: Array | None = None) -> Array:
    slices = np.moveaxis(values, axis, 0)
    total = np.zeros((extent, *slices.shape[1:]), values.dtype)
    np.add.at(total, targets, slices if weights is None else slices * weights[:, None, None, None])
    return np.moveaxis(total, 0, axis)


def bilinear_gradient(dy: Array, rows: Scaling, cols: Scaling) -> Array:
    for axis, scaling in ((1, rows), (2, cols)):
        before, after, share = scaling.neighbours()
        dy = _scattered(dy, axis, before, scaling.size, 1 - share) + _scattered(dy, axis, after, scaling.size, share)
    return dy


def nearest_gradient(dy: Array, rows: Scaling, cols: Scaling) -> Array:
    return _scattered(_scattered(dy, 1, rows.nearest(), rows.size), 2, cols.nearest(), cols.size)


def _pick(pick: Picker) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes before and after, and the mode."""
    height, width = pick.size("height", most=18), pick.size("width", most=34, long=1080)
    channels, batch = pick.size("channels", most=3 if width > 34 else 18), pick.size("batch", most=3)
    free = (pick.size("out_height", most=34), pick.size("out_width", most=66, long=0 if channels > 3 else 800))
    size = pick.choice("size", [free, (2 * height, 2 * width), free, (-(-height // 2), -(-width // 3)), free])
    mode = pick.choice("mode", ["legacy", "align_corners", "half_pixel_centers"])
    attrs = {name: name == mode for name in ("align_corners", "half_pixel_centers")}
    return (batch, height, width, channels), (batch, *size, channels), attrs


def samples(pick: Picker) -> Sample:
    x, y, attrs = _pick(pick)
    return Sample({"x": x}, attrs | {"size": y[1:3]})


def bilinear_gradient_samples(pick: Picker) -> Sample:
    x, y, attrs = _pick(pick)
    return Sample({"dy": Tensor(y), "x": x}, attrs)


def nearest_gradient_samples(pick: Picker) -> Sample:
    x, y, attrs = _pick(pick)
    return Sample({"dy": y}, attrs | {"size": x[1:3]})


def from_row(
    height: int,
    width: int,
    in_channels: int,
    out_height: int,
    out_width: int,
    batch: int,
    align_corners: int = 0,
    half_pixel_centers: int = 0,
) -> Sample:
    attrs = {"align_corners": bool(align_corners), "half_pixel_centers": bool(half_pixel_centers)}
    return Sample({"x": (batch, height, width, in_channels)}, attrs | {"size": (out_height, out_width)})
