"""ONNX's Fourier transforms. A signal's last axis holds a real number, or a complex one's two parts."""

import numpy as np

from kreg.core.errors import KregError
from kreg.graph.builder import Builder, Value

from .axes import axis_of, padded, sliced


def resized(g: Builder, x: Value, length: int) -> Value:
    """Cut or padded with zeros along the axis before the last."""
    return padded(g, x, [*[(0, 0)] * (x.rank - 2), (0, length - x.shape[-2]), (0, 0)])


def real_inverse(g: Builder, bins: Value, length: int) -> Value:
    """The real signal with this half of a spectrum. Each bin but the first and the middle stands for its mirror too."""
    weights = np.where(2 * np.arange(length // 2 + 1) % length == 0, 1, 2)[:, None]
    y = g.Fourier(resized(g, resized(g, bins, len(weights)) * weights, length), inverse=True)
    return sliced(g, y, [*map(range, y.shape[:-1]), range(1)])


def dft(
    g: Builder,
    x: Value,
    length: Value | None = None,
    which: Value | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Value:
    axis = axis_of(which.array.item() if which else axis, x.rank)
    if axis == x.rank - 1:
        raise KregError("the last axis holds the parts of each number, and cannot be transformed")
    rows, extent = x.moveaxis(axis, -2), x.shape[axis]
    if inverse and onesided:
        return real_inverse(g, rows, length.array.item() if length else 2 * (extent - 1)).moveaxis(-2, axis)
    rows = resized(g, rows, length.array.item() if length else extent)
    return g.Fourier(rows, inverse=bool(inverse), onesided=bool(onesided)).moveaxis(-2, axis)


def frames_of(g: Builder, x: Value, axis: int, length: int, step: int) -> Value:
    """The axis becomes two: the whole frames that fit, and their samples."""
    return g.GatherV2(x, np.arange(0, x.shape[axis] - length + 1, step)[:, None] + np.arange(length), axis)


def stft(
    g: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int
) -> Value:
    size = length.array.item() if length else window.size if window else x.shape[1]
    frames = frames_of(g, x if x.rank == 3 else x.reshape((*x.shape, 1)), 1, size, step.array.item())
    return g.Fourier(frames * window.reshape((size, 1)) if window else frames, onesided=bool(onesided))


def mel_weights(g: Builder, *settings: Value, output_datatype: int) -> Value:
    """Triangles over a spectrum's bins, with their corners evenly spaced in mels."""
    from kreg.frameworks.onnx_model import type_name  # other formats use this file without the onnx package

    count, length, rate, *edges = (each.array.item() for each in settings)
    low, high = np.log1p(np.array(edges) / 700)
    hertz = 700 * np.expm1(low + np.arange(count + 2) * (high - low) / (count + 2))
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return g.constant(weights, type_name(output_datatype))
