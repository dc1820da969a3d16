"""ONNX Runtime on the CPU: batch norm folded, every graph optimisation on, the input already in its own layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from contest import Entrant
from onnx import TensorProto, helper, numpy_helper
from resnet.model import Conv, ResNet50

from kreg.core.case import Array
from kreg.core.device import Device
from kreg.runtime.timing import Stopwatch


class _Ops:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _node(self, op: str, *inputs: str | Array, **attrs: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attrs))
        return self.nodes[-1].output[0]

    def _constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x: str, conv: Conv, relu: bool, residual: str | None = None) -> str:
        weights, bias = conv.folded()
        y = self._node("Conv", x, weights.transpose(3, 2, 0, 1), bias, strides=[conv.stride] * 2, pads=[conv.pad] * 4)
        y = self._node("Add", y, residual) if residual else y
        return self._node("Relu", y) if relu else y

    def pool(self, x: str) -> str:
        return self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def classify(self, x: str, weights: Array, bias: Array) -> str:
        return self._node("Gemm", self._node("Flatten", self._node("GlobalAveragePool", x)), weights, bias)


def entrants(model: ResNet50, images: Array, device: Device, precision: str) -> Iterator[Entrant]:
    ops, feed = _Ops(), {"x": np.ascontiguousarray(images.transpose(0, 3, 1, 2))}
    logits = helper.make_tensor_value_info(model(ops, "x"), TensorProto.FLOAT, (len(images), 1000))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, feed["x"].shape)
    graph = helper.make_graph(ops.nodes, "resnet50", [x], [logits], ops.constants)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = device.compute_units
    runtime = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    watch = Stopwatch(lambda: runtime.run(None, feed), lambda: None)
    yield Entrant("onnxruntime", "all optimisations", runtime.run(None, feed)[0], watch)
