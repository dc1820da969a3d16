"""RoiAlign. A region is x1, y1, x2, y2; each of its `size` bins pools a grid of bilinear samples."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import integers

MOST_SAMPLES = 1024  # along a side of a bin, so that a wild region still ends


def shape(x: Tensor, regions: Tensor, images: Tensor, size: Shape, sampling_ratio: int, mode: str) -> dict[str, Any]:
    if x.rank != 4 or not all(x.shape[1:3]) or images.rank != 1 or regions.shape != (*images.shape, 4):
        raise KregError(f"it needs an NHWC input, R x 4 regions and R image numbers, not {x}, {regions} and {images}")
    if mode not in ("avg", "max") or sampling_ratio < 0:
        raise KregError(f"mode must be avg or max, and sampling_ratio not negative; not {mode} and {sampling_ratio}")
    y = (*images.shape, *integers(size, "size", 2, least=1), x.shape[3])
    return {"y": y, "C": x.shape[3], "most_samples": MOST_SAMPLES}


def _samples(ends: Array, bins: int, extent: int, op: dict[str, Any]) -> tuple[Array, Array, Array]:
    """Along one axis, by bin and sample: two pixels, their weights, and whether it is in the image. In float32."""
    start, end = ends.astype(np.float32) * np.float32(op["scale"]) - np.float32(0.5 * op["half_pixel"])
    step = (end - start if op["half_pixel"] else np.fmax(end - start, 1)) / np.float32(bins)
    count = op["sampling_ratio"] or int(np.fmin(np.fmax(np.ceil(step), 0), MOST_SAMPLES))
    within = (np.arange(count, dtype=np.float32) + 0.5) * step / np.float32(max(count, 1))
    place = start + np.arange(bins, dtype=np.float32)[:, None] * step + within
    clamped = np.fmin(np.fmax(place, 0), extent - 1)
    low = clamped.astype(int)
    pixels, part = np.stack([low, np.minimum(low + 1, extent - 1)], -1), clamped - low
    return pixels, np.stack([1 - part, part], -1), (place >= -1) & (place <= extent)


def reference(x: Array, regions: Array, images: Array, size: Shape, mode: str, **op: Any) -> Array:
    """`max` takes the largest weighted pixel, as ONNX defines it. An image number outside the batch gives zeros."""
    y = np.zeros((len(regions), *size, x.shape[3]))
    for index in np.flatnonzero((images >= 0) & (images < len(x))):
        rows, down, row_inside = _samples(regions[index, 1::2], size[0], x.shape[1], op)
        cols, across, col_inside = _samples(regions[index, ::2], size[1], x.shape[2], op)
        terms = x[images[index]][rows][:, :, :, cols] * np.multiply.outer(down, across)[..., None]
        terms = np.where(np.logical_and.outer(row_inside[..., None], col_inside[..., None])[..., None], terms, 0)
        if terms.size:
            y[index] = terms.max(axis=(1, 2, 4, 5)) if mode == "max" else 4 * terms.mean(axis=(1, 2, 4, 5))
    return y


def magnitude(x: Array, **op: Any) -> Array:
    return reference(np.abs(x), **op)


def samples(pick: Picker) -> Sample:
    count = pick.size("regions", most=9)
    x = (pick.size("batch", most=2), pick.size("height", most=9), pick.size("width", most=18), pick.size("C", most=34))
    attrs = {
        "size": pick.choice("size", [(2, 3), (1, 1), (7, 7)]),
        "scale": pick.choice("scale", [1.0, 0.3]),
        "sampling_ratio": pick.choice("sampling_ratio", [0, 2, 3]),
        "half_pixel": pick.choice("half_pixel", [True, False]),
        "mode": pick.choice("mode", ["avg", "max"]),
    }
    images = Tensor((count,), pick.choice("index_type", ["int32", "int64"]))
    return Sample({"x": x, "regions": (count, 4), "images": images}, attrs)
