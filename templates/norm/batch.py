"""FusedBatchNormV3."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..lib import channels
from ..reduce.view import Reduction

_STATISTICS = ("batch_mean", "batch_variance", "saved_mean", "saved_variance")


def shape(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
) -> dict[str, Any]:
    if x.rank not in (4, 5):
        raise KregError(f"x must have 4 or 5 axes, not the shape {x.shape}")
    axis = channels.axis(x.shape, data_format)
    count = x.shape[axis]
    vectors = {"scale": scale, "offset": offset, "mean": mean, "variance": variance}
    unread = ("mean", "variance") if is_training and exponential_avg_factor == 1 else ()
    for name, tensor in vectors.items():
        if tensor.dtype != "float32":
            raise KregError(f"{name} must be float32 whatever the type of x, not {tensor.dtype}")
        if tensor.shape != (count,) and not (name in unread and tensor.shape == (0,)):
            raise KregError(f"{name} must be a vector of {count} values, one for each channel, not {tensor}")
    axes = tuple(other for other in range(x.rank) if other != axis)
    sizes = {"y": x.shape, "C": count, "axes": axes, "reduction": Reduction.over(x.shape, axes)}
    sizes["channel_view"] = channels.vector_shape(x.shape, axis)
    return sizes | dict.fromkeys(_STATISTICS if is_training else (), Tensor((count,)))


def _moments(x: Array, axes: Shape, count: int) -> tuple[Array, Array]:
    mean = x.sum(axes, keepdims=True) / count
    return mean.ravel(), np.square(x - mean).sum(axes) / count


def _running(old: Array, new: Array, factor: float) -> Array:
    return new if factor == 1 else (1 - factor) * old + factor * new


def reference(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    is_training: bool,
    exponential_avg_factor: float,
    axes: Shape,
    reduction: Reduction,
    channel_view: Shape,
) -> dict[str, Array]:
    count, statistics = reduction.length, {}
    if is_training:
        new_mean, new_variance = _moments(x, axes, count)
        running_mean = _running(mean, new_mean, exponential_avg_factor)
        running_variance = _running(variance, new_variance * count / max(count - 1, 1), exponential_avg_factor)
        mean, variance = new_mean, new_variance
        statistics = dict(zip(_STATISTICS, (running_mean, running_variance, mean, variance), strict=True))
    gain = scale / np.sqrt(variance + epsilon)
    y = (x - mean.reshape(channel_view)) * gain.reshape(channel_view) + offset.reshape(channel_view)
    return {"y": y} | statistics


def magnitude(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    is_training: bool,
    exponential_avg_factor: float,
    axes: Shape,
    reduction: Reduction,
    channel_view: Shape,
) -> dict[str, Array]:
    """Allows for folding the mean into the offset, but not for a variance taken as E[x^2] - E[x]^2."""
    count, statistics = reduction.length, {}
    if is_training:
        size, (_, new_variance) = np.abs(x).sum(axes) / count, _moments(x, axes, count)
        spread = new_variance + 2.0**-24 * count**0.5 * np.square(size)  # the mean's error, squared, adds to it
        running_mean = _running(np.abs(mean), size, exponential_avg_factor)
        running_variance = _running(np.abs(variance), spread * count / max(count - 1, 1), exponential_avg_factor)
        mean, variance = size, new_variance
        statistics = dict(zip(_STATISTICS, (running_mean, running_variance, size, spread), strict=True))
    gain = np.abs(scale) / np.sqrt(variance + epsilon)
    shift = np.abs(mean) * gain + np.abs(offset)
    return {"y": np.abs(x) * gain.reshape(channel_view) + shift.reshape(channel_view)} | statistics


def samples(pick: Picker) -> Sample:
    extents, count, data_format = channels.pick_tensor(pick, ranks=[4, 4, 4, 5])
    if len(extents) == 5:
        data_format = data_format.replace("HW", "DHW")
    attrs = {"data_format": data_format, "epsilon": pick.choice("epsilon", [0.001, 1.001e-5])}
    vector = running = Tensor((count,), const=pick.choice("const", [True, True, False]))
    attrs["is_training"] = pick.choice("is_training", [False, True])
    if attrs["is_training"]:
        attrs["exponential_avg_factor"], length = pick.choice("average", [(1.0, count), (0.125, count), (1.0, 0)])
        running = Tensor((length,))
    return Sample({"x": extents, "scale": vector, "offset": vector, "mean": running, "variance": running}, attrs)


def from_row(height: int, width: int, channels: int, batch: int, training: bool = False) -> Sample:
    inputs = dict.fromkeys(("scale", "offset", "mean", "variance"), (channels,))
    return Sample({"x": (batch, height, width, channels), **inputs}, {"epsilon": 0.001, "is_training": training})
