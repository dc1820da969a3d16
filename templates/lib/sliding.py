"""What pooling and depthwise convolution share: windows over each channel alone, in either data format."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape
from kreg.core.sample import Sample
from kreg.core.window import Window

from . import channels, windows

_LINE = 128  # bytes in a GPU's cache line


def geometry(
    shape: Shape,
    taps: Sequence[int],
    data_format: str,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (1, 1, 1, 1),
    multiplier: int = 1,
) -> dict[str, Any]:
    """As `windows.geometry`, with the output's shape, its K channels, and whether channels are `planar` (NCHW)."""
    if data_format not in ("NHWC", "NCHW"):
        raise KregError(f'data_format is "{data_format}"; it must be NHWC or NCHW')
    shape, strides, dilations = (channels.to_nhwc(values, data_format) for values in (shape, strides, dilations))
    pads = channels.to_nhwc(explicit_paddings, data_format, per_axis=2)
    sizes = windows.geometry(shape, taps, strides, padding, pads, dilations)
    count = sizes["C"] * multiplier
    y = channels.from_nhwc((sizes["N"], sizes["P"], sizes["Q"], count), data_format)
    return sizes | {"y": y, "K": count, "planar": channels.first(data_format)}


def as_nhwc(x: Array, planar: bool) -> Array:
    return x.transpose(0, 2, 3, 1) if planar else x


def as_stored(y: Array, planar: bool) -> Array:
    return y.transpose(0, 3, 1, 2) if planar else y


def in_format(sample: Sample, data_format: str) -> Sample:
    """Restates an NHWC sample."""
    attrs = dict(sample.attrs, data_format=data_format)
    for name in attrs.keys() & {"ksize", "strides", "dilations", "explicit_paddings"}:
        attrs[name] = channels.from_nhwc(attrs[name], data_format, per_axis=len(attrs[name]) // 4)
    x: Any = sample.inputs["x"]
    return replace(sample, inputs={**sample.inputs, "x": channels.from_nhwc(x, data_format)}, attrs=attrs)


def patch(window: Window, outputs: int) -> dict[int, list[tuple[int, int]]]:
    """For each input that `outputs` adjacent windows read, in order, the (output, tap) pairs that read it."""
    readers: dict[int, list[tuple[int, int]]] = {}
    for output in range(outputs):
        for tap in range(window.taps):
            readers.setdefault(output * window.stride + tap * window.dilation, []).append((output, tap))
    return dict(sorted(readers.items()))


def may_be_outside(window: Window, offset: int, tile: int, tiles: int) -> bool:
    """Whether the input at `offset` in the patch of any of the `tiles` lies in the padding."""
    return offset < window.before or (tiles - 1) * tile * window.stride + offset - window.before >= window.size


def lanes(vectors: int, vector_bytes: int) -> int:
    """How many of a pixel's vectors go side by side: a divisor of their number that spans one or two cache lines.

    Where none spans whole lines, one that ends on a half or a quarter of a line is next best.
    """
    spans = [span for span in range(2 * _LINE, _LINE - 1, -vector_bytes) if vectors * vector_bytes % span == 0]
    best = max(spans, key=lambda span: math.gcd(span, _LINE), default=vectors * vector_bytes)
    return best // vector_bytes
