"""ONNX Runtime's CPU convolution, fully optimised, with constant weights and bound buffers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from contest import Entrant
from onnx import TensorProto, helper, numpy_helper

from kreg.core.case import Arrays
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    x = np.ascontiguousarray(inputs["x"].transpose(0, 3, 1, 2))
    y = np.empty([scope[size] for size in "NKPQ"], np.float32)
    top, bottom, left, right = scope["pads"]
    window = {"strides": scope["stride"], "pads": (top, left, bottom, right), "dilations": scope["dilation"]}
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], group=scope["groups"], **window)],
        "conv",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, y.shape)],
        [numpy_helper.from_array(np.ascontiguousarray(inputs["w"].transpose(3, 2, 0, 1)), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    levels = onnxruntime.GraphOptimizationLevel
    # The blocked layout has the faster kernels, but a lone convolution pays for reordering into and out of it.
    for setting, level in (("blocked layout", levels.ORT_ENABLE_ALL), ("NCHW", levels.ORT_ENABLE_EXTENDED)):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = level, session.device.compute_units
        runtime = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        binding = runtime.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        runtime.run_with_iobinding(binding)
        watch = Stopwatch(lambda r=runtime, b=binding, keep=(x, y): r.run_with_iobinding(b), lambda: None)
        yield Entrant("onnxruntime", setting, y.transpose(0, 2, 3, 1).copy(), watch)
