"""The products' true results, and how far from them a right kernel can land."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kreg.core.case import Array

from ..attention.rotary import rotated, rotated_sizes
from ..lib import rounding
from .formats import CHUNK, BlockFormat, dequantized, reach

_SLAB = 1 << 20  # the bytes of blocks that are decoded at a time
_SLOPE = 1.1  # SiLU's steepest
_DOUBT = 2.0**-20  # what float32 arithmetic may move a value by before it is rounded, as a share of its range
_NORM_DOUBT = 2.0**-17  # the same where a long sum of squares scales it


def _times(x: Array, w: Array, block: BlockFormat, decode: Callable = dequantized) -> Array:
    step = max(_SLAB // w.shape[1], 1)
    return np.concatenate([x @ decode(w[n : n + step], block).T for n in range(0, max(len(w), 1), step)], axis=-1)


def _normed(x: Array, gain: Array | None, epsilon: float) -> Array:
    return x if gain is None else x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon) * gain


def _silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def _turned(turn: Callable[..., Array], y: Array, cosines: Array | None, sines: Array | None) -> Array:
    return y if cosines is None else turn(y, cosines, sines, interleaved=True)


def product(
    x: Array,
    w: Array,
    block: BlockFormat,
    gain: Array | None,
    up: Array | None,
    cosines: Array | None,
    sines: Array | None,
    epsilon: float = 0,
) -> Array:
    x = _normed(x, gain, epsilon)
    y = _times(x, w, block)
    return _turned(rotated, y, cosines, sines) if up is None else _silu(y) * _times(x, up, block)


def magnitude(
    x: Array,
    w: Array,
    block: BlockFormat,
    gain: Array | None,
    up: Array | None,
    cosines: Array | None,
    sines: Array | None,
    K: int,
    epsilon: float = 0,
) -> Array:
    x = _normed(x, gain, epsilon)
    sizes = np.abs(x).reshape(*x.shape[:-1], K // 16, 16).sum(axis=-1)
    if up is None:
        return _turned(rotated_sizes, _times(sizes, w, block, reach), cosines, sines)
    by_gate = _SLOPE * _times(sizes, w, block, reach) * np.abs(_times(x, up, block))
    return by_gate + np.abs(_silu(_times(x, w, block))) * _times(sizes, up, block, reach)


def _byte_steps(x: Array) -> Array:
    chunks = np.abs(x).reshape(*x.shape[:-1], x.shape[-1] // CHUNK, CHUNK)
    return np.repeat(chunks.max(axis=-1) / 127, CHUNK, axis=-1)


def rounding_margin(
    x: Array,
    w: Array,
    block: BlockFormat,
    gain: Array | None,
    up: Array | None,
    cosines: Array | None,
    sines: Array | None,
    activations: str,
    dtype: str,
    epsilon: float = 0,
) -> Array | None:
    """What the permitted roundings do to these very activations: to bytes, and of normalised rows to their type."""
    x, roundings = _normed(x, gain, epsilon), []
    if activations == "int8":
        roundings.append((steps := _byte_steps(x), 127 * _DOUBT * steps))
    if gain is not None and dtype != "float32":
        roundings.append((rounding.float_steps(x, dtype), _NORM_DOUBT * np.abs(x)))
    if not roundings:
        return None

    def moved(rows: Array) -> Array:
        times = partial(_times, w=rows, block=block)
        times_sizes = partial(times, decode=lambda *stored: np.abs(dequantized(*stored)))
        return np.max([rounding.moved(x, steps, doubt, times, times_sizes) for steps, doubt in roundings], axis=0)

    if up is None:
        return _turned(rotated_sizes, moved(w), cosines, sines)
    by_up = moved(up)
    return _SLOPE * moved(w) * (np.abs(_times(x, up, block)) + by_up) + np.abs(_silu(_times(x, w, block))) * by_up
