import numpy as np
import pytest


@pytest.fixture
def onnx_file(tmp_path):
    """Saves a model that is written in ONNX's text form, and gives its path."""
    onnx = pytest.importorskip("onnx")

    def save(text, name="model.onnx", opset=18, **arrays):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>{text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), key) for key, x in arrays.items())
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def by_runtime():
    runtime = pytest.importorskip("onnxruntime")

    def run(path, **feeds):
        options = runtime.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
        session = runtime.InferenceSession(path, options)
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))

    return run
