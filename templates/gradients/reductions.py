"""Gradients of reductions, softmaxes and normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.graph.builder import Builder, Value
from kreg.passes.gradients import pullback
from kreg.registry import Op

from ..lib import channels
from ..onnx.axes import along, combined


def _axes(x: Value, attrs: dict[str, Any]) -> list[int]:
    return sorted({int(axis) % x.rank for axis in np.ravel(attrs["axis"])})


def _kept(value: Value, x: Value, axes: Sequence[int]) -> Value:
    return value.reshape([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])


def total(g: Builder, op: Op, seed: Value, x: Value, attrs: dict[str, Any]) -> Value:
    share = seed * (seed.size / max(x.size, 1)) if op.name == "Mean" else seed
    return g.BroadcastTo(_kept(share, x, _axes(x, attrs)), x.shape)


def extreme(g: Builder, seed: Value, x: Value, y: Value, attrs: dict[str, Any]) -> Value:
    """Elements that tie share the gradient."""
    axes = _axes(x, attrs)
    wins = g.Equal(x, _kept(y, x, axes)).astype(x.dtype)
    return wins * (_kept(seed, x, axes) / g.Sum(wins, axes, keep_dims=True))


def product(g: Builder, seed: Value, x: Value, attrs: dict[str, Any]) -> Value:
    """The product of the others is that of those before times those after, which also holds at zeros."""
    axes = _axes(x, attrs)
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = x.transpose(order)
    rows = moved.reshape((seed.size, math.prod(x.shape[axis] for axis in axes)))
    others = g.Cumprod(rows, 1, exclusive=True) * g.Cumprod(rows, 1, exclusive=True, reverse=True)
    return (others * seed.reshape((seed.size, 1))).reshape(moved.shape).transpose(np.argsort(order).tolist())


def running_sum(g: Builder, seed: Value, attrs: dict[str, Any]) -> Value:
    return g.Cumsum(seed, **attrs | {"reverse": not attrs["reverse"]})


def bias_gradient(g: Builder, seed: Value, x: Value, data_format: str) -> Value:
    return g.BroadcastTo(seed.reshape(along(channels.axis(x.shape, data_format), x.rank)), x.shape)


def softmax(g: Builder, seed: Value, y: Value) -> Value:
    return (seed - g.Sum(seed * y, [-1], keep_dims=True)) * y


def log_softmax(g: Builder, seed: Value, y: Value) -> Value:
    return seed - g.Exp(y) * g.Sum(seed, [-1], keep_dims=True)


def _moments(g: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = g.Mean(x, axes, keep_dims=True)
    return mean, g.Mean(g.Square(x - mean), axes, keep_dims=True)


def layer_norm(g: Builder, seed: Value, x: Value, y: Value, attrs: dict[str, Any]) -> Value:
    axes = attrs["axes"]
    centred = seed - g.Mean(seed, axes, keep_dims=True) - y * g.Mean(seed * y, axes, keep_dims=True)
    return centred * g.Rsqrt(_moments(g, x, axes)[1] + attrs["epsilon"])


def batch_norm(
    g: Builder, op: Op, seeds: dict[str, Value | None], wanted: Sequence[str], **names: Any
) -> dict[str, Value]:
    """Spelled out in simpler ops, so that it can be differentiated again."""
    rank, axis = names["x"].rank, channels.axis(names["x"].shape, names["data_format"])
    count, share = names["x"].size // max(names["x"].shape[axis], 1), names["exponential_avg_factor"]

    def results(*varied: Value) -> list[Value]:
        given = {name: names[name] for name in op.inputs} | dict(zip(wanted, varied, strict=True))
        x, mean, variance = given["x"].astype("float32"), given["mean"], given["variance"]
        running = [mean, variance]
        if names["is_training"]:
            mean, variance = (each.reshape([-1]) for each in _moments(g, x, [a for a in range(rank) if a != axis]))
            fresh = [mean, variance * (count / max(count - 1, 1))]
            pairs = zip(running, fresh, strict=True)
            running = fresh if share == 1 else [old * (1 - share) + new * share for old, new in pairs]
        gain = given["scale"] * g.Rsqrt(variance + names["epsilon"])
        centre, gain, offset = (each.reshape(along(axis, rank)) for each in (mean, gain, given["offset"]))
        return [((x - centre) * gain + offset).astype(names["x"].dtype), *running, mean, variance][: len(seeds)]

    return dict(zip(wanted, pullback(g, results, [names[name] for name in wanted], [*seeds.values()]), strict=True))


def local_response(
    g: Builder, seed: Value, x: Value, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    near = np.arange(x.shape[3], dtype=np.int32)[:, None] + np.arange(-depth_radius, depth_radius + 1, dtype=np.int32)

    def result(x: Value) -> list[Value]:
        return [x * g.Pow(combined(g, "Sum", g.Square(x), 3, near) * alpha + bias, -beta)]

    return pullback(g, result, [x], [seed])[0]
