"""LiteRT's convolutions and matrix products, whose weights are laid out differently from TensorFlow's."""

from dataclasses import replace
from typing import Any

from kreg.core.errors import Unsupported
from kreg.core.problem import Shape
from kreg.frameworks.tflite.emitter import Emitter, Value

from .composed import reshaped


def _relaid(graph: Emitter, weights: Value, axes: tuple[int, ...], shape: Shape | None = None) -> Value:
    """Transposes the weights, then reshapes them; at once, where they are constant."""
    array, quant = weights.array.transpose(axes), weights.quant
    if quant and quant.axis is not None:
        quant = replace(quant, axis=axes.index(quant.axis))
    final = array.reshape(shape or array.shape)
    if weights.const:
        return graph.value("weights", final, quant, const=True)
    if weights.op == "Dequantize" and weights.inputs["input"].const:
        stored = _relaid(graph, weights.inputs["input"], axes, shape)
        return graph.node("Dequantize", {"input": stored}, into=graph.value("weights", final))
    transposed = graph.value("weights", array, quant)
    graph.node("Transpose", {"x": weights, "perm": graph.constant(axes)}, into=transposed)
    return reshaped(graph, transposed, final.shape)


def _window(op: dict[str, Any]) -> dict[str, Any]:
    dilations = (1, op.get("dilation_hfactor", 1), op.get("dilation_wfactor", 1), 1)
    strides = (1, op["stride_h"], op["stride_w"], 1)
    return {"strides": strides, "dilations": dilations, "padding": op["padding"]} | op["fused"]


def conv(graph: Emitter, x: Value, inputs: list[Value], bias: Value | None, y: Value, **op: Any) -> None:
    weights = _relaid(graph, inputs[1], (1, 2, 3, 0))
    graph.node("Conv2D", {"input": x, "filter": weights, "bias": bias}, _window(op), y)


def depthwise(graph: Emitter, x: Value, inputs: list[Value], bias: Value | None, y: Value, **op: Any) -> None:
    (_, rows, cols, filters), channels = inputs[1].shape, x.shape[3]
    weights = _relaid(graph, inputs[1], (1, 2, 3, 0), (rows, cols, channels, filters // channels))
    graph.node("DepthwiseConv2dNative", {"input": x, "filter": weights, "bias": bias}, _window(op), y)


def transposed(graph: Emitter, inputs: list[Value], bias: Value | None, y: Value, **op: Any) -> None:
    weights = _relaid(graph, inputs[1], (1, 2, 0, 3))
    arguments = {"input_sizes": graph.constant(y.shape), "filter": weights, "out_backprop": inputs[2], "bias": bias}
    graph.node("Conv2DBackpropInput", arguments, _window(op), y)


def fully_connected(graph: Emitter, x: Value, inputs: list[Value], bias: Value | None, y: Value, **op: Any) -> None:
    if op.get("weights_format"):
        raise Unsupported("its weights are in a shuffled format")
    units, depth = inputs[1].shape
    weights, rows = _relaid(graph, inputs[1], (1, 0)), x.array.size // depth
    if len(y.shape) > 2 and not y.quant:
        graph.node("BatchMatMulV2", {"x": x, "y": weights}, into=y)
        return
    product = y if len(y.shape) == 2 else graph.value("product", y.array.reshape(rows, units), y.quant)
    # Unlike its convolutions, LiteRT's fully connected operator rescales in floating point.
    attrs = {"rounding": "float64"} if y.quant else {}
    arguments = {"a": reshaped(graph, x, (rows, depth)), "b": weights, "bias": bias}
    graph.node("MatMul", arguments, attrs | op["fused"], product)
    if product is not y:
        reshaped(graph, product, y.shape, y)
