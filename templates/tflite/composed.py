"""LiteRT operators that TensorFlow spells with other inputs, or as several ops."""

from typing import Any

import numpy as np

from kreg.core.errors import Unsupported
from kreg.core.problem import Shape
from kreg.frameworks.tflite.emitter import Emitter, Value


def reshaped(graph: Emitter, x: Value, shape: Shape, y: Value | None = None) -> Value:
    if y is None and x.shape == shape:
        return x
    y = y or graph.value("reshaped", x.array.reshape(shape), x.quant)
    return graph.node("Reshape", {"tensor": x, "shape": graph.constant(shape)}, into=y)


def _binary(graph: Emitter, op: str, a: Value, b: Value | float, y: Value | None = None) -> Value:
    return graph.node(op, {"x": a, "y": b if isinstance(b, Value) else graph.constant(b, a.dtype)}, into=y)


def reshape(graph: Emitter, x: Value, y: Value) -> None:
    reshaped(graph, x, y.shape, y)


def _clamp(graph: Emitter, x: Value, y: Value, low: float, high: float) -> None:
    if x.quant:
        raise Unsupported("it has no quantised form")
    _binary(graph, "Minimum", _binary(graph, "Maximum", x, low), high, y)


def relu_n1_to_1(graph: Emitter, x: Value, y: Value) -> None:
    _clamp(graph, x, y, -1, 1)


def relu_0_to_1(graph: Emitter, x: Value, y: Value) -> None:
    _clamp(graph, x, y, 0, 1)


def hard_swish(graph: Emitter, x: Value, y: Value) -> None:
    if x.quant:
        graph.node("HardSwish", {"x": x}, into=y)
        return
    gate = graph.node("Relu6", {"features": _binary(graph, "AddV2", x, 3)})
    _binary(graph, "RealDiv", _binary(graph, "Mul", x, gate), 6, y)


def prelu(graph: Emitter, x: Value, inputs: list[Value], y: Value) -> None:
    if x.quant:
        graph.node("Prelu", {"input": x, "alpha": inputs[1]}, into=y)
        return
    below = _binary(graph, "Mul", _binary(graph, "Minimum", x, 0), inputs[1])
    _binary(graph, "AddV2", graph.node("Relu", {"features": x}), below, y)


def softmax(graph: Emitter, x: Value, y: Value, beta: float) -> None:
    if x.quant:
        graph.node("Softmax", {"logits": x}, {"beta": beta}, y)
        return
    if beta != 1:
        # Scaling the differences from the greatest value, as LiteRT does, keeps its rounding.
        greatest = graph.node("Max", {"input": x, "reduction_indices": graph.constant([-1])}, {"keep_dims": True})
        x = _binary(graph, "Mul", _binary(graph, "Sub", x, greatest), beta)
    graph.node("Softmax", {"logits": x}, into=y)


def l2_normalization(graph: Emitter, x: Value, y: Value) -> None:
    if x.quant:
        raise Unsupported("it has no quantised form")
    squares = {"input": graph.node("Square", {"x": x}), "reduction_indices": graph.constant([-1])}
    norm = graph.node("Sqrt", {"x": graph.node("Sum", squares, {"keep_dims": True})})
    _binary(graph, "RealDiv", x, _binary(graph, "Maximum", norm, 1e-6), y)


def _arg(graph: Emitter, op: str, inputs: list[Value], y: Value) -> None:
    axis = graph.constant(inputs[1].array.reshape(()))  # LiteRT also takes a vector of one axis
    graph.node(op, {"input": inputs[0], "dimension": axis}, {"output_type": y.dtype}, y)


def arg_max(graph: Emitter, inputs: list[Value], y: Value) -> None:
    _arg(graph, "ArgMax", inputs, y)


def arg_min(graph: Emitter, inputs: list[Value], y: Value) -> None:
    _arg(graph, "ArgMin", inputs, y)


def strided_slice(graph: Emitter, inputs: list[Value], y: Value, **op: Any) -> None:
    x, begin, end, strides = inputs
    if op["offset"]:
        end = graph.constant(begin.array + end.array)
    masks = {name: value for name, value in op.items() if name.endswith("_mask")}
    graph.node("StridedSlice", {"input": x, "begin": begin, "end": end, "strides": strides}, masks, y)


def space_to_batch(graph: Emitter, inputs: list[Value], y: Value) -> None:
    x, block, paddings = inputs
    if not x.quant:
        graph.node("SpaceToBatchND", {"input": x, "block_shape": block, "paddings": paddings}, into=y)
        return
    # Quantised padding is the zero point, so it is done apart from the shuffle.
    pads = np.zeros((len(x.shape), 2), np.int32)
    pads[1 : 1 + len(paddings.array)] = paddings.array
    padded = graph.value("padded", np.pad(x.array, pads, constant_values=x.quant.zero_point[0]), x.quant)
    graph.node("Pad", {"input": x, "paddings": graph.constant(pads)}, into=padded)
    split = [
        size for extent, step in zip(padded.shape[1:], block.array, strict=False) for size in (extent // step, step)
    ]
    blocks = reshaped(graph, padded, (x.shape[0], *split, *x.shape[1 + len(block.array) :]))
    inner = len(split) + 1
    axes = [*range(2, inner, 2), 0, *range(1, inner, 2), *range(inner, len(blocks.shape))]
    shuffled = graph.value("shuffled", blocks.array.transpose(axes), x.quant)
    reshaped(graph, graph.node("Transpose", {"x": blocks, "perm": graph.constant(axes)}, into=shuffled), y.shape, y)
