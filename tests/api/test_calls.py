import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cachetools import LRUCache

import kreg
from kreg.capture.models import DEFAULT_PACK
from kreg.compile import engine
from kreg.runtime.calls import DeviceArray
from kreg.runtime.drivers import cl
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.store.pack import Pack

rng = np.random.default_rng(0)
A, B = rng.standard_normal((2, 16, 16), np.float32)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    assert actual.shape == np.shape(expected)


@pytest.fixture(scope="module")
def ops():
    return kreg.ops.using()


@pytest.fixture(scope="module")
def queue(device):
    session = Session.open(device)
    yield session.queue


def resident(queue, array):
    result = DeviceArray(queue, array.shape, array.dtype)
    result.set(array)
    return result


def test_tensorflows_keywords_in_any_order_and_by_position(ops):
    for _ in range(2):
        close(ops.Sub(x=A, y=B, name="difference"), A - B)
        close(ops.Sub(y=A, x=B), B - A)
        close(ops.sub(A, y=B), A - B)
        close(ops.MatMul(a=A.T, b=B[::-1], transpose_b=True), A.T @ B[::-1].T)
        close(ops.Mean(input=A, axis=np.array([0]), keep_dims=True), A.mean(0, keepdims=True))
        close(ops.Mean(input=A, reduction_indices=1), A.mean(1))
        close(ops.Squeeze(input=A[None], axis=[0]), A)


def test_lists_numbers_and_several_outputs(ops):
    close(ops.ConcatV2(values=[A, B], axis=0), np.concatenate([A, B]))
    close(np.stack(ops.Split(axis=0, value=A, num_split=2)), A.reshape(2, 8, 16))
    for factor in (2, 3.0, 2):
        close(ops.Mul(x=A, y=factor), A * factor)
    for values in ([-1.0, 2.0], [3.0, -4.0]):
        close(ops.Relu(features=values), np.maximum(values, 0))
    assert ops.AddV2(x=1, y=2).dtype == np.int32
    assert ops.Cast(x=A, DstT=np.int32).tolist() == A.astype(np.int32).tolist()
    assert ops.Relu(features=A[:0]).shape == (0, 16)
    close(ops.Relu(features=A.astype(">f4")), np.maximum(A, 0))


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda ops: ops.Relu(features=A.astype(float)), r"features is float64.*astype\(np.float32\)"),
        (lambda ops: ops.Relu(feature=A), 'no argument "feature" .did you mean "features"'),
        (lambda ops: ops.Relu(A, B), "takes 1 argument"),
        (lambda ops: ops.Relu(A, features=A), "twice"),
        (lambda ops: ops.Relu(features="text"), "has the type"),
        (lambda ops: ops.Relu(features=[[1.0], [2.0, 3.0]]), "is not an array"),
        (lambda ops: ops.MatMul(a=A), "needs the input b"),
        (lambda ops: ops.MatMul(a=A, b=B[:3]), "inner sizes"),
        (lambda ops: ops.AddV2(x=A.astype(np.int32), y=0.5), "int32 cannot hold"),
        (lambda ops: ops.ConcatV2(values=A, axis=0), "must be a list"),
        (lambda ops: ops.using(precision="fp8"), "fp32, tf32, fp16, bf16"),
        (lambda ops: ops.using(device="abacus").Relu(A), 'no device matches "abacus"'),
        (lambda ops: ops.using(registry="absent.toml"), "absent.toml"),
        (lambda ops: kreg.fuse(lambda x: 1)(A), "must return results of kreg.ops"),
        (lambda ops: kreg.fuse(lambda x: np.tanh(x))(A), "not known until the graph runs"),
    ],
)
def test_bad_calls_say_what_is_wrong(ops, call, complaint):
    with pytest.raises(kreg.KregError, match=complaint):
        call(ops)


def test_an_unknown_op_is_an_attribute_error(ops):
    with pytest.raises(AttributeError, match='did you mean "Conv2D"'):
        _ = ops.Conv2


def test_weights_that_change_are_packed_again_and_constants_are_not(ops, monkeypatch):
    x, w = rng.standard_normal((64, 64), np.float32), rng.standard_normal((64, 64), np.float32) / 8
    frozen, before = kreg.constant(w), x @ w
    close(ops.MatMul(x, w), before)
    close(ops.MatMul(x, frozen), before)
    w *= 2
    close(ops.MatMul(x, w), 2 * before)
    monkeypatch.setattr(Executable, "pack", None)
    close(ops.MatMul(-x, frozen), -before)


def test_a_registry_in_the_current_folder_is_used(tmp_path, monkeypatch):
    (tmp_path / "registry.toml").write_text('[op.Triple]\nexpr = "3 * x"\nattrs = {}')
    monkeypatch.chdir(tmp_path)
    close(kreg.ops.using().Triple(x=A), 3 * A)


def test_a_narrower_precision_keeps_the_callers_type():
    y = kreg.ops.using(precision="fp16").Relu(A)
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, np.maximum(A, 0).astype(np.float16))


def test_threads_do_not_see_each_others_data(ops):
    def work(seed):
        x = np.full((4 + seed % 3, 16), seed, np.float32)
        return all(np.array_equal(ops.AddV2(x, x), 2 * x) for _ in range(20))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(18)))


def test_the_cache_is_bounded(ops, monkeypatch):
    monkeypatch.setattr(engine.engine_for(), "calls", LRUCache(4))
    for size in (*range(1, 9), 1):
        close(ops.Relu(A[:size]), np.maximum(A[:size], 0))
    assert len(engine.engine_for().calls) == 4


def test_device_arrays_stay_on_the_callers_queue(ops, queue):
    a, b = resident(queue, A), resident(queue, B)
    first, second = ops.MatMul(a=a, b=b), ops.MatMul(a=b, b=a)
    assert isinstance(first, DeviceArray) and first.queue == queue and first.events
    close(ops.Sub(first, second).get(), A @ B - B @ A)
    close(ops.Sub(a, B).get(), A - B)
    close(ops.MatMul(a, kreg.constant(b)).get(), A @ B)
    close(ops.Relu(a[4:8]).get(), np.maximum(A[4:8], 0))
    close(ops.Relu(a[:4]).get(), np.maximum(A[:4], 0))
    close(ops.Sub(a, b.with_queue(cl.CommandQueue(queue.context))).get(), A - B)
    reshaped = ops.Reshape(a, [256])
    a.set(B)
    close(reshaped.get(), A.reshape(256))


def test_device_arrays_that_cannot_be_used_are_refused(ops, queue, device):
    a = resident(queue, A)
    ops.Relu(a)
    with pytest.raises(kreg.KregError, match="not contiguous"):
        ops.Relu(a.T)
    with pytest.raises(kreg.KregError, match="no queue"):
        ops.Relu(a.with_queue(None))
    other = Session.open(device)
    with pytest.raises(kreg.KregError, match="different contexts"):
        ops.Sub(a, resident(other.queue, B))


def test_a_fused_function_is_one_layer_and_is_traced_once_for_each_size(queue):
    traced = []

    @kreg.fuse
    def layer(a, b, gain=1.0):
        traced.append(a.shape)
        return kreg.ops.relu(kreg.ops.Mul(kreg.ops.matmul(a, b), gain))

    for a in (A, A[:5], B):
        close(layer(a, B), np.maximum(a @ B, 0))
    assert traced == [(16, 16), (5, 16)]
    call = next(reversed(list(engine.engine_for().calls.values()))).call
    assert len(call._pipeline.schedule.stages) == 1
    close(layer(A, b=kreg.constant(B), gain=-2), np.maximum(-2 * A @ B, 0))
    close(layer(resident(queue, A), resident(queue, B)).get(), np.maximum(A @ B, 0))


def test_a_fused_function_has_several_outputs(queue):
    rectify = kreg.fuse(lambda x: kreg.ops.Relu(x))

    @kreg.fuse
    def several(pair, unused):
        total = kreg.ops.AddV2(*pair)
        return {"sum": total, "more": (rectify(total), total, pair[0])}

    for put, get in ((lambda x: x, lambda x: x), (lambda x: resident(queue, x), lambda x: x.get())):
        result = several([put(A), put(B)], put(A))
        for actual, expected in zip(
            [result["sum"], *result["more"]], [A + B, np.maximum(A + B, 0), A + B, A], strict=True
        ):
            close(get(actual), expected)


def test_a_loaded_model_takes_any_number_of_samples():
    pack, model = Pack(DEFAULT_PACK), kreg.load(DEFAULT_PACK, memory="64M")
    ((key, name),) = pack.graph.inputs.items()
    image = pack.array(name)[:1]
    single, double = model(image.astype(np.float64)), model({key: np.concatenate([image * 0, image])})
    assert single.keys() == model.outputs.keys() == pack.graph.outputs.keys()
    for output, tensor in pack.graph.outputs.items():
        close(single[output], pack.array(tensor)[:1])
        close(double[output][1:], pack.array(tensor)[:1])
    for bad, complaint in (
        ((image[0],), "was captured with .N,"),
        ((), "needs the input"),
        (({"z": image},), "no input"),
    ):
        with pytest.raises(kreg.KregError, match=complaint):
            model(*bad)


WITH_TENSORFLOW = """
import inspect, numpy as np, tensorflow as tf, kreg
from kreg.graph.arguments import keyword_names
from kreg.registry import load_registry

x, w = tf.random.stateless_normal((1, 6, 6, 3), (0, 0)), tf.Variable(tf.random.stateless_normal((3, 3, 3, 4), (0, 1)))
keywords = dict(input=x, filter=w, strides=[1, 1, 1, 1], padding="SAME", use_cudnn_on_gpu=True)
for _ in range(2):
    np.testing.assert_allclose(kreg.ops.Conv2D(**keywords), tf.raw_ops.Conv2D(**keywords), atol=1e-5)
assert kreg.ops.ArgMax(input=x, dimension=tf.constant(3), output_type=tf.int32).dtype == np.int32
for op in load_registry().ops.values():
    for theirs in inspect.signature(getattr(tf.raw_ops, op.name, lambda: 0)).parameters.values():
        known = theirs.name in (*keyword_names(op, {}), *op.table.ignore)
        assert known or theirs.default is not theirs.empty, f"{op.name} does not take {theirs.name}"
"""


def test_ops_work_beside_tensorflow_and_take_its_keywords():
    if not importlib.util.find_spec("tensorflow"):
        pytest.skip("TensorFlow is not installed")
    done = subprocess.run([sys.executable, "-c", WITH_TENSORFLOW], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
