"""The imports and calls that the documentation of release 0.1 shows. It ran on that release."""

import numpy as np
import onnx
import onnx.parser
import pytest

import kreg
import kreg.onnx
from kreg.authoring.reference import reference
from kreg.core.sample import Sample
from kreg.mokt import TestData, TestEnvironment, test_kernel_from_file

x, w = np.arange(-6, 6, dtype=np.float32).reshape(1, 2, 2, 3), np.ones((1, 1, 3, 4), np.float32)
sums = x.sum(axis=3, keepdims=True).repeat(4, axis=3)


def names():
    assert issubclass(kreg.Unsupported, kreg.KregError) and isinstance(kreg.__version__, str)
    assert callable(reference) and Sample({"x": (1,)}, {"gain": 2}).attrs == {"gain": 2}
    with pytest.raises(kreg.KregError):
        kreg.ops.Relu(np.zeros(3, np.float64))


def ops():
    y = kreg.ops.Conv2D(input=x, filter=kreg.constant(w), strides=[1, 1, 1, 1], padding="SAME")
    left, right = kreg.ops.Split(axis=3, value=y, num_split=2)
    assert np.array_equal(kreg.ops.mul(kreg.ops.ConcatV2(values=[right, left], axis=3), 0.5), sums / 2)
    half = kreg.ops.using(registry="registry.toml", device=None, precision="fp16").Relu(features=x)
    assert half.dtype == np.float32 and np.array_equal(half, x.clip(0))


def device_arrays():
    kreg.ops.Relu(x)
    import pyopencl as cl
    import pyopencl.array

    context = TestEnvironment().context
    queue = cl.CommandQueue(context)
    assert np.array_equal(kreg.ops.Relu(features=cl.array.to_device(queue, x)).get(), x.clip(0))


def fused():
    @kreg.fuse
    def both(a):
        assert a.size == np.prod(a.shape) and np.dtype(a.dtype) == np.float32
        return {"y": kreg.ops.Relu(a), "squares": [kreg.ops.Pow(a, 2.0)]}

    found = both(x)
    assert np.array_equal(found["y"], x.clip(0)) and np.allclose(found["squares"][0], x * x)


def models():
    model = kreg.load("model.onnx", memory="64M", fuse=False, inputs={"x": "2x3"}, outputs=["y"], allow_code=False)
    ((name, spec),) = model.inputs.items()
    assert (name, tuple(spec.shape), tuple(model.outputs["y"].shape)) == ("x", (2, 3), (2, 4))
    rows = x.reshape(4, 3).astype(spec.dtype)
    for outputs in (model(rows), model(x=rows), model({"x": rows})):
        assert np.allclose(outputs["y"], sums.reshape(4, 4).clip(0))


def onnx_backend():
    text = '<ir_version: 8, opset_import: ["" : 17, "own" : 1]> g (float[12] x) => (float[12] y)'
    model = onnx.parser.parse_model(text + "{ y = own.ScaledTanh<gain = 2.0>(x) }")
    prepared = kreg.onnx.prepare(model, device="CPU", registry="registry.toml", precision="fp32", fuse=True)
    assert isinstance(prepared, kreg.onnx.PreparedModel) and issubclass(kreg.onnx.Backend, onnx.backend.base.Backend)
    assert np.allclose(prepared.run(x.ravel())["y"], 2 * np.tanh(x.ravel()), atol=1e-5)
    assert kreg.onnx.supports_device("CPU") and kreg.onnx.is_compatible("model.onnx")
    assert np.allclose(kreg.onnx.run_model("model.onnx", [x.reshape(4, 3)])[0], sums.reshape(4, 4).clip(0))
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    assert np.array_equal(kreg.onnx.run_node(node, [x], opset_version=17)[0], x.clip(0))


def mokt():
    @TestData(tf_checkpoint_dir="tensorflow.pack", tf_values={"input": "x:0"})
    def copies(test_data):
        flat = test_data["input"].flatten()
        sizes = {"global_size": flat.shape, "local_size": None}
        test_kernel_from_file("copy.cl", "copy", inputs=[flat], expected_outputs=[flat], **sizes, rtol=0, atol=0)
        environment = TestEnvironment()
        kernel, outputs = environment.kernel_from_file("copy.cl", "copy"), environment.output_defs([flat])
        _, (copy,) = environment.run_kernel(kernel, [flat], outputs, flat.shape, None)
        assert np.array_equal(copy, flat) and environment.cmd_queue and callable(environment.copy_outputs)

    copies()


PARTS = (names, ops, device_arrays, fused, models, onnx_backend, mokt)

if __name__ == "__main__":
    for part in PARTS:
        part()
