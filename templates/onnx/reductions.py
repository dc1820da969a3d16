"""ONNX's reductions, softmaxes and normalisations."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kreg.core.dtypes import FLOATS
from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value

from .axes import along, axes_of, axis_of, combined, reduced
from .movement import flatten

_OF_BOOLEANS = {"Max": "Any", "Min": "All"}


def reduction(
    g: Builder,
    x: Value,
    given: Value | None = None,
    *,
    keepdims: int,
    op: str,
    axes: Sequence[int] | None = None,
    noop_with_empty_axes: int = 0,
    before: str = "",
    after: str = "",
) -> Value:
    """`before` and `after` name elementwise ops."""
    dtype, chosen = x.dtype, axes_of(given or axes, x.rank)
    if dtype in FLOATS and (before or after):
        x = x.astype("float32")
    x = g.call(before, x) if before else x
    if chosen or not noop_with_empty_axes:
        op = _OF_BOOLEANS.get(op, op) if dtype == "bool" else op
        x = reduced(g, op, x, chosen or range(x.rank), bool(keepdims))
    return (g.call(after, x) if after else x).astype(dtype)


def log_sum_exp(
    g: Builder,
    x: Value,
    given: Value | None = None,
    *,
    keepdims: int,
    axes: Sequence[int] | None = None,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = axes_of(given or axes, x.rank)
    if noop_with_empty_axes and not chosen:
        return x
    if x.dtype not in FLOATS:
        raise Unsupported(f"it is not supported for {x.dtype}")
    wide, over = x.astype("float32"), chosen or range(x.rank)
    largest = reduced(g, "Max", wide, over)
    shift = g.SelectV2(g.IsFinite(largest), largest, 0)
    total = reduced(g, "Sum", g.Exp(wide - shift), over, bool(keepdims))
    return (g.Log(total) + shift.reshape(total.shape)).astype(x.dtype)


def scan(g: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int, op: str) -> Value:
    at = x.perm[axis_of(axis.array.item(), x.rank)]
    return g.call(op, x.stored, at, exclusive=bool(exclusive), reverse=bool(reverse)).transpose(x.perm)


def global_pool(g: Builder, x: Value, *, op: str) -> Value:
    return reduced(g, op, x, range(2, x.rank))


def global_norm(g: Builder, x: Value, *, p: float) -> Value:
    return g.Pow(global_pool(g, g.Pow(g.Abs(x.astype("float32")), p), op="Sum"), 1 / p).astype(x.dtype)


def arg_extreme(g: Builder, x: Value, *, axis: int, keepdims: int, op: str, select_last_index: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    at = x.perm[axis]
    index = g.call(op, g.ReverseV2(x.stored, [at]) if select_last_index else x.stored, at, output_type="int64")
    if select_last_index:
        index = g.Sub(x.shape[axis] - 1, index)
    index = index.transpose([stored - (stored > at) for stored in x.perm if stored != at])
    return index.reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])) if keepdims else index


def _over_axis(g: Builder, x: Value, axis: int, opset: int, on_last: Callable[[Value], Value]) -> Value:
    """Before opset 13, everything from the axis on counts as one row."""
    axis = axis_of(axis, x.rank)
    if opset < 13 and axis < x.rank - 1:
        return on_last(flatten(g, x, axis=axis)).reshape(x.shape)
    return on_last(x.stored.moveaxis(x.perm[axis], -1)).moveaxis(-1, x.perm[axis]).transpose(x.perm)


def softmax(g: Builder, x: Value, *, axis: int, opset: int) -> Value:
    def stepwise(rows: Value) -> Value:
        """ONNX defines it by steps that each round to float16, which the fused op's result is too far from."""
        powers = g.Exp(rows - reduced(g, "Max", rows, [-1]))
        return powers / reduced(g, "Sum", powers, [-1])

    return _over_axis(g, x, axis, opset, stepwise if x.dtype == "float16" else g.Softmax)


def _log_total(g: Builder, shifted: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """log(sum(exp(shifted))) where the largest is 0. The ones are summed apart, so that tiny terms still count."""
    powers = g.Exp(shifted.astype("float32"))
    ones = g.Floor(powers)
    rest = reduced(g, "Sum", powers - ones, axes, keep) + (reduced(g, "Sum", ones, axes, keep) - 1)
    return g.Log1p(rest).astype(shifted.dtype)


def log_softmax(g: Builder, x: Value, *, axis: int, opset: int) -> Value:
    """ONNX asks for relative accuracy near 0, where the registry's LogSoftmax, like TensorFlow's, gives 0."""

    def on_last(rows: Value) -> Value:
        shifted = rows - reduced(g, "Max", rows, [-1])
        return shifted - _log_total(g, shifted, [-1])

    return _over_axis(g, x, axis, opset, on_last)


def log(g: Builder, x: Value) -> Value:
    """A LogSoftmax that an exporter has spelled out gets the same accuracy."""
    if (total := x.made_by("Sum")) and (power := total.inputs[0].made_by("Exp")):
        shifted = power.inputs[0]
        difference = shifted.made_by("Sub")
        largest = difference and difference.inputs[1].made_by("Max")
        same = difference and largest and largest.inputs[0].name == difference.inputs[0].name
        if largest and same and largest.attrs == total.attrs | {"keep_dims": True}:
            return _log_total(g, shifted, total.attrs["axis"], total.attrs["keep_dims"]).transpose(x.perm)
    return g.Log(x)


def hardmax(g: Builder, x: Value, *, axis: int, opset: int) -> Value:
    on, off = g.constant(1, x.dtype), g.constant(0, x.dtype)
    return _over_axis(g, x, axis, opset, lambda rows: g.OneHot(g.ArgMax(rows, -1), on, off, rows.shape[-1]))


def _standardized(g: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return g.LayerNorm(x.stored, axes=sorted(x.perm[axis] for axis in axes), epsilon=epsilon).transpose(x.perm)


def _moments(g: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    x = x.astype("float32")
    mean = reduced(g, "Mean", x, axes)
    return mean, reduced(g, "Mean", g.SquaredDifference(x, mean), axes)


def layer_norm(
    g: Builder, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, outputs: int
) -> list[Value]:
    axes = range(axis_of(axis, x.rank), x.rank)
    y = _standardized(g, x, axes, epsilon) * scale
    y = y + bias if bias else y
    if outputs == 1:
        return [y]
    mean, variance = _moments(g, x, axes)
    return [y, mean, g.Rsqrt(variance + epsilon)]


def _per_channel(x: Value, scale: Value, bias: Value) -> Value:
    return x * scale.astype(x.dtype).reshape(along(1, x.rank)) + bias.astype(x.dtype).reshape(along(1, x.rank))


def instance_norm(g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return _per_channel(_standardized(g, x, range(2, x.rank), epsilon), scale, bias)


def group_norm(
    g: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float, opset: int
) -> Value:
    grouped = x.reshape((x.shape[0], num_groups, -1, *x.shape[2:]))
    y = _standardized(g, grouped, range(2, grouped.rank), epsilon)
    return (
        _per_channel(y, scale, bias).reshape(x.shape) if opset < 21 else _per_channel(y.reshape(x.shape), scale, bias)
    )


def batch_norm(
    g: Builder, x: Value, *vectors: Value, epsilon: float, momentum: float, training_mode: int = 0, spatial: int = 1
) -> list[Value]:
    scale, bias, mean, variance = (vector.astype("float32") for vector in vectors)
    if not spatial:
        return [((x.astype("float32") - mean) * g.Rsqrt(variance + epsilon) * scale + bias).astype(x.dtype)]
    running = []
    if training_mode:
        new = [moment.reshape([-1]) for moment in _moments(g, x, [0, *range(2, x.rank)])]
        running = [old * momentum + each * (1 - momentum) for old, each in zip((mean, variance), new, strict=True)]
        mean, variance = new
    image = x if x.rank == 4 else x.reshape((x.shape[0], scale.size, 1, math.prod(x.shape[2:])))
    y = g.FusedBatchNormV3(image.moveaxis(1, 3), scale, bias, mean, variance, epsilon=epsilon, is_training=False)
    y = y[0] if isinstance(y, list) else y
    return [y.moveaxis(3, 1).reshape(x.shape), *(each.astype(vectors[2].dtype) for each in running)]


def lp_normalize(g: Builder, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise Unsupported(f"p must be 1 or 2, not {p}")
    steps = {"before": "Abs"} if p == 1 else {"before": "Square", "after": "Sqrt"}
    return g.DivNoNan(x, reduction(g, x, keepdims=1, op="Sum", axes=[axis], **steps))  # type: ignore[arg-type]


def local_response(g: Builder, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    if size % 2 and x.rank == 4:
        y = g.LRN(x.moveaxis(1, 3), depth_radius=size // 2, alpha=alpha / size, beta=beta, bias=bias)
        return y.moveaxis(3, 1)
    positions = np.arange(x.shape[1])[:, None] + np.arange(size) - (size - 1) // 2
    total = combined(g, "Sum", g.Square(x), 1, positions)  # a position outside the axis reads as zero
    return x / g.Pow(total * (alpha / size) + bias, beta)
