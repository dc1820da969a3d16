"""LiteRT operators that TensorFlow spells with other inputs, or as several ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value
from kreg.importers.tflite.binding import DeclaredResult, NodeAdder

from ..tensorflow.signals import as_complex, pairs_of


def _reshaped(x: Value, shape: Any) -> Value:
    if x.dtype == "complex64":
        return as_complex(x.builder, pairs_of(x.builder, x).reshape((*shape, 2)))
    return x.reshape(shape)


def reshape(x: Value, inputs: list[Value], new_shape: Sequence[int] | None = None) -> Value:
    """Old models give the shape as an option, in which [0] stands for a scalar."""
    if len(inputs) > 1 and inputs[1] and inputs[1].rank == 1 and inputs[1].dtype == "int32":
        return _reshaped(x, inputs[1].array)
    return _reshaped(x, () if new_shape in (None, (0,)) else new_shape or ())


def squeeze(x: Value, squeeze_dims: Sequence[int] | None = None) -> Value:
    gone = [axis % x.rank for axis in squeeze_dims] if squeeze_dims else range(x.rank)
    return _reshaped(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in gone])


def expand_dims(x: Value, inputs: list[Value]) -> Value:
    axis = int(inputs[1].array.item()) % (x.rank + 1)
    return _reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def dequantize(g: Builder, x: Value) -> Value:
    return g.Dequantize(x) if x.quant else x.astype("float32")


def divide(graph: NodeAdder, inputs: list[Value], y: DeclaredResult, fused: dict[str, str]) -> None:
    op = "RealDiv" if "float" in y.dtype or y.quant else "TruncateDiv"
    graph.node(op, {"x": inputs[0], "y": inputs[1]}, fused, y)


def count(g: Builder, inputs: list[Value]) -> Value:
    start, limit, delta = (x.array.item() for x in inputs)
    return g.constant(np.arange(start, limit, delta), inputs[0].dtype)


def _plain(x: Value) -> Value:
    if x.quant:
        raise Unsupported("it has no quantised form")
    return x


def relu_n1_to_1(g: Builder, x: Value) -> Value:
    return g.Minimum(g.Maximum(_plain(x), -1), 1)


def relu_0_to_1(g: Builder, x: Value) -> Value:
    return g.Minimum(g.Maximum(_plain(x), 0), 1)


def hard_swish(g: Builder, x: Value, y: DeclaredResult) -> Value:
    return g.HardSwish(x, output_quant=y.quant) if x.quant else x * g.Relu6(x + 3) / 6


def prelu(g: Builder, x: Value, inputs: list[Value], y: DeclaredResult) -> Value:
    return g.Prelu(x, inputs[1], output_quant=y.quant) if x.quant else g.Relu(x) + g.Minimum(x, 0) * inputs[1]


def softmax(g: Builder, x: Value, y: DeclaredResult, beta: float) -> Value:
    if x.quant:
        return g.Softmax(x, beta=beta, output_quant=y.quant)
    # Scaling the differences from the greatest value, as LiteRT does, keeps its rounding.
    return g.Softmax(x if beta == 1 else (x - g.Max(x, [-1], keep_dims=True)) * beta)


def l2_normalization(g: Builder, x: Value) -> Value:
    return x / g.Maximum(g.Sqrt(g.Sum(g.Square(_plain(x)), [-1], keep_dims=True)), 1e-6)


def arg_max(g: Builder, inputs: list[Value], y: DeclaredResult) -> Value:
    return g.ArgMax(inputs[0], inputs[1].array.item(), output_type=y.dtype)


def arg_min(g: Builder, inputs: list[Value], y: DeclaredResult) -> Value:
    return g.ArgMin(inputs[0], inputs[1].array.item(), output_type=y.dtype)


def strided_slice(graph: NodeAdder, inputs: list[Value], y: DeclaredResult, **op: Any) -> None:
    x, begin, end, strides = inputs
    if op["offset"]:
        end = graph.constant(begin.array + end.array)
    masks = {name: value for name, value in op.items() if name.endswith("_mask")}
    graph.node("StridedSlice", {"input": x, "begin": begin, "end": end, "strides": strides}, masks, y)


def space_to_batch(g: Builder, inputs: list[Value]) -> Value:
    x, block, paddings = inputs[0], inputs[1].array, inputs[2].array
    if not x.quant:
        return g.SpaceToBatchND(x, block, paddings)
    # Quantised padding is the zero point, so it is done apart from the shuffle.
    pads = np.zeros((x.rank, 2), np.int32)
    pads[1 : 1 + len(paddings)] = paddings
    padded = g.Pad(x, pads, output_quant=x.quant)
    split = [size for extent, step in zip(padded.shape[1:], block, strict=False) for size in (extent // step, step)]
    rest, inner = x.shape[1 + len(block) :], len(split) + 1
    blocks = padded.reshape((x.shape[0], *split, *rest))
    shuffled = g.dense(blocks.transpose([*range(2, inner, 2), 0, *range(1, inner, 2), *range(inner, blocks.rank)]))
    return shuffled.reshape((-1, *split[::2], *rest))
