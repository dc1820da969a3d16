"""Captures an ONNX model, with the values of ONNX Runtime."""

import numpy as np

from kreg.capture.recording import record
from kreg.core.errors import Unsupported
from kreg.frameworks import onnx_model
from kreg.frameworks.request import Request
from kreg.importers.examples import example_inputs
from kreg.importers.onnx import import_onnx
from kreg.registry import Registry
from kreg.store.pack import PackWriter


def capture(request: Request, registry: Registry, writer: PackWriter) -> None:
    proto = onnx_model.load(request.model)
    model = import_onnx(proto, registry, request.outputs)
    fed = example_inputs(registry, model, request)
    computed = [name for node in proto.graph.node if node.op_type != "Constant" for name in node.output if name]
    writer.graph.notes += fed.notes
    try:
        results = onnx_model.run(proto, fed.arrays, computed) if computed else {}
    except Unsupported as error:
        writer.graph.notes.append(f"{error}; the values are those of ONNX's reference evaluator")
        results = onnx_model.evaluate(onnx_model.load(request.model), fed.arrays, computed)
    record(registry, model, fed.arrays, {name: x for name, x in results.items() if isinstance(x, np.ndarray)}, writer)
