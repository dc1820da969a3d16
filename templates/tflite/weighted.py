"""LiteRT's convolutions and matrix products, whose weights are laid out differently from TensorFlow's."""

from typing import Any

from kreg.core.errors import Unsupported
from kreg.core.problem import Shape
from kreg.graph.builder import Builder, Value
from kreg.importers.tflite.binding import DeclaredResult, NodeAdder

from ..tensorflow import images
from .shared import floats


def _relaid(g: Builder, weights: Value, axes: tuple[int, ...], shape: Shape | None = None) -> Value:
    """Transposes the weights, then reshapes them. Stored integers are moved, so that fusion can still find them."""
    if weights.op == "Dequantize" and weights.const:
        return g.Dequantize(_relaid(g, weights.inputs["x"], axes, shape))
    moved = g.dense(weights.transpose(axes))
    return moved.reshape(shape or moved.shape)


def _window(op: dict[str, Any]) -> dict[str, Any]:
    dilations = (1, op.get("dilation_hfactor", 1), op.get("dilation_wfactor", 1), 1)
    strides = (1, op["stride_h"], op["stride_w"], 1)
    return {"strides": strides, "dilations": dilations, "padding": op["padding"]} | op["fused"]


def conv(graph: NodeAdder, x: Value, inputs: list[Value], bias: Value | None, y: DeclaredResult, **op: Any) -> None:
    weights = _relaid(graph.g, inputs[1], (1, 2, 3, 0))
    graph.node("Conv2D", {"input": x, "filter": weights, "bias": bias}, _window(op), y)


def _volume_window(op: dict[str, Any]) -> dict[str, Any]:
    strides = (1, *(op[f"stride_{axis}"] for axis in "dhw"), 1)
    dilations = (1, *(op[f"dilation_{axis}factor"] for axis in "dhw"), 1)
    return {"strides": strides, "dilations": dilations, "padding": op["padding"]}


def conv_3d(g: Builder, inputs: list[Value], **op: Any) -> Value:
    return g.Conv3D(*floats(inputs)[:2], **_volume_window(op))


def transposed_3d(g: Builder, inputs: list[Value], **op: Any) -> Value:
    return images.transposed_3d(g, *floats(inputs)[:3], **_volume_window(op))


def depthwise(
    graph: NodeAdder, x: Value, inputs: list[Value], bias: Value | None, y: DeclaredResult, **op: Any
) -> None:
    (_, rows, cols, filters), channels = inputs[1].shape, x.shape[3]
    weights = _relaid(graph.g, inputs[1], (1, 2, 3, 0), (rows, cols, channels, filters // channels))
    graph.node("DepthwiseConv2dNative", {"input": x, "filter": weights, "bias": bias}, _window(op), y)


def transposed(graph: NodeAdder, inputs: list[Value], bias: Value | None, y: DeclaredResult, **op: Any) -> None:
    weights = _relaid(graph.g, inputs[1], (1, 2, 0, 3))
    arguments = {"input_sizes": inputs[0], "filter": weights, "out_backprop": inputs[2], "bias": bias}
    graph.node("Conv2DBackpropInput", arguments, _window(op), y)


def fully_connected(
    g: Builder, x: Value, inputs: list[Value], bias: Value | None, y: DeclaredResult, **op: Any
) -> Value:
    if op.get("weights_format"):
        raise Unsupported("its weights are in a shuffled format")
    units, depth = inputs[1].shape
    weights, keeps_axes = _relaid(g, inputs[1], (1, 0)), op.get("keep_num_dims") and x.rank != 2
    if keeps_axes and x.rank > 2 and not y.quant:
        return g.BatchMatMulV2(x, weights)
    # Unlike its convolutions, LiteRT's fully connected operator rescales in floating point.
    attrs = {"rounding": "float64"} if y.quant else {}
    arguments = {"a": x.reshape((x.size // depth, depth)), "b": weights, "bias": bias}
    product = op["graph"].node("MatMul", arguments, attrs | op["fused"], DeclaredResult((), y.dtype, y.quant))
    return product.reshape((*x.shape[:-1], units)) if keeps_axes else product
