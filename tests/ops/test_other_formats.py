"""TensorFlow's and LiteRT's detection, recurrent and signal ops, against their frameworks."""

import struct

import numpy as np
import pytest

import kreg

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
interpreter = pytest.importorskip("ai_edge_litert.interpreter")
flatbuffers = pytest.importorskip("flatbuffers")
flexbuffers = pytest.importorskip("flatbuffers.flexbuffers")
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def custom_model(path, name, options, inputs, constants, outputs):
    """A model of one custom operator, on float tensors. `inputs` and `outputs` are shapes by name."""
    model, graph, operator, code = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
    code.customCode, graph.tensors, model.buffers = name, [], [schema.BufferT()]
    for key, shape in (inputs | {key: x.shape for key, x in constants.items()} | outputs).items():
        graph.tensors.append(tensor := schema.TensorT())
        model.buffers.append(buffer := schema.BufferT())
        tensor.name, tensor.shape, tensor.buffer = key, list(shape), len(graph.tensors)
        buffer.data = np.frombuffer(constants[key].tobytes(), np.uint8) if key in constants else None
    first = len(inputs) + len(constants)
    graph.inputs, graph.outputs = list(range(len(inputs))), list(range(first, len(graph.tensors)))
    operator.inputs, operator.outputs, operator.customOptions = list(range(first)), graph.outputs, list(options)
    graph.operators, model.subgraphs, model.operatorCodes, model.version = [operator], [graph], [code], 3
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.parametrize("regular", [False, True])
def test_detection_post_processing_agrees_with_litert(tmp_path, regular):
    options = {"max_detections": 8, "max_classes_per_detection": 1, "detections_per_class": 3, "num_classes": 3}
    options |= {"use_regular_nms": regular, "nms_score_threshold": 0.5, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    feeds = {"offsets": normal(1, 40, 4), "logits": normal(1, 40, 4)}
    outputs = {"boxes": (1, 8, 4), "classes": (1, 8), "scores": (1, 8), "count": (1,)}
    inputs, anchors = {key: x.shape for key, x in feeds.items()}, {"anchors": RNG.random((40, 4), np.float32)}
    name, path = "TFLite_Detection_PostProcess", tmp_path / "ssd.tflite"
    custom_model(path, name, flexbuffers.Dumps(options), inputs, anchors, outputs)
    lite = interpreter.Interpreter(str(path))
    lite.allocate_tensors()
    for index, array in enumerate(feeds.values()):
        lite.set_tensor(index, array)
    lite.invoke()
    found = kreg.load(path)(feeds)
    assert found["count"] == 8
    for port in lite.get_output_details():
        np.testing.assert_allclose(found[port["name"]], lite.get_tensor(port["index"]), atol=1e-5)


def test_the_transposed_convolution_with_a_bias(tmp_path):
    x, w, bias, path = normal(1, 4, 3, 2), normal(5, 2, 2, 2), normal(5), tmp_path / "segmenter.tflite"
    options = struct.pack("<3i", 1, 2, 2)
    custom_model(path, "Convolution2DTransposeBias", options, {"x": x.shape}, {"w": w, "b": bias}, {"y": (1, 8, 6, 5)})
    want = np.einsum("nhwc,krsc->nhrwsk", x, w).reshape(1, 8, 6, 5) + bias
    np.testing.assert_allclose(kreg.load(path)({"x": x})["y"], want, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["saved", "tflite"])
def test_selections_and_spectra_agree_with_tensorflow(tmp_path, form):
    tf, filters = pytest.importorskip("tensorflow"), normal(3, 2, 3, 3, 2)

    @tf.function(input_signature=[tf.TensorSpec((16, 4), name="x")])
    def model(x):
        places = tf.where(x > 0.5)
        results = {
            "chosen": tf.gather_nd(x, places),
            "spread": tf.scatter_nd(places, tf.gather_nd(x, places), tf.constant([16, 4], tf.int64)),
            "top": tf.math.top_k(x, 2).indices,
            "kept": tf.image.non_max_suppression(x, x[:, 0], 5, 0.1),
            "spectrum": tf.abs(tf.signal.stft(tf.reshape(x, [1, 64]), 16, 8)),
            "volume": tf.nn.conv3d_transpose(tf.reshape(x, [1, 2, 4, 4, 2]), filters, [1, 4, 7, 8, 3], 2),
        }
        for name in ("sum", "prod", "max", "min"):
            results[name] = getattr(tf.math, f"unsorted_segment_{name}")(x, [0, 3, -1, 1] * 4, 5)
        if form == "saved":
            results["at"] = tf.nn.max_pool_with_argmax(tf.reshape(x, [2, 4, 4, 2]), 3, 2, "SAME")[1]
            results["best"] = tf.image.combined_non_max_suppression(x[None, :, None], x[None], 3, 7, 0.2, 0.0)[0]
            for method, size in (("bilinear", (3, 5)), ("nearest", (1, 4))):
                boxes, images = x[:6] * 0.4 + 0.5, tf.reshape(x, [2, 4, 4, 2])
                results[method] = tf.image.crop_and_resize(images, boxes, [0, 1, 1, 0, 1, 0], size, method, 7.0)
        return results

    module, path, x = tf.Module(), tmp_path / "saved", normal(16, 4)
    tf.saved_model.save(module, str(path), model.get_concrete_function())
    if form == "tflite":
        converted = tf.lite.TFLiteConverter.from_saved_model(str(path)).convert()
        (path := tmp_path / "model.tflite").write_bytes(converted)
    found = kreg.load(path)({"x": x})
    for name, want in model(x).items():
        np.testing.assert_allclose(found[name], want, atol=1e-5, strict=True, err_msg=name)
