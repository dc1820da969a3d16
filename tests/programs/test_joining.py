"""Many layers run in one launch, and a call like the last one takes a short way."""

import math
from dataclasses import replace

import numpy as np
import pytest

import kreg
from kreg.codegen.joining import COUNTERS, BoundLaunch, Pointer, can_join, join
from kreg.core.errors import KregError
from kreg.core.plan import Launch, Program, Scalar
from kreg.runtime import joining, resizing
from kreg.runtime.calls import to_device
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session

# Both programs declare the same names, with other meanings.
STEP = """
#define FACTOR {factor}
typedef uint word;
__constant word extra[2] = {{{factor}, 7}};
static word scaled(word x) {{ return x * FACTOR + extra[x & 1]; }}
__attribute__((vec_type_hint(float4))) __kernel void mix_up(__global const word *x, __global word *y, int n) {{
    const size_t row = get_group_id(2) * get_global_size(1) + get_global_id(1);
    const size_t i = row * get_global_size(0) + get_global_id(0);
    if (i < n) y[i] = scaled(x[n - 1 - i]) + get_local_id(0) * get_num_groups(1);
}}
"""
NETWORK = """
g (float[3,8] x) => (float[3,8] y) {
    a = MatMul(x, w)
    b = Softmax(a)
    c = MatMul(b, w)
    d = Softmax(c)
    y = MatMul(d, w)
}
"""


@pytest.mark.parametrize("cores", [1, 7])
def test_joined_launches_do_what_they_do_apart(cpu_devices, cores):
    rng, count = np.random.default_rng(cores), 1000
    x, launches = rng.integers(0, 2**32, count, np.uint32), []
    expected = x
    for step in range(30):
        factor, width, rows = 3 + 2 * (step % 2), int(rng.choice([1, 4])), int(rng.integers(1, 9))
        items = (-(-count // (3 * rows * width)) * width, rows, 3)
        launch = Launch(0, "mix_up", ("x", "y", Scalar("int32", count)), items, (width, 1, 1))
        source, places = STEP.format(factor=factor), [Pointer("arena", 4096 * (at % 2)) for at in (step, step + 1)]
        assert can_join(Program(source), launch, cpu_devices[0])
        launches.append(BoundLaunch(source, launch, (*places, launch.args[2])))
        back = expected[::-1]
        expected = (back * factor + np.where(back & 1, 7, factor) + np.arange(count) % width * rows).astype(np.uint32)
    for device in cpu_devices:
        session = Session.open(device)
        arena, plan = session.allocate(8192), join(launches, replace(device, compute_units=cores))
        executable = Executable(session, plan, {"arena": arena})
        session.upload(executable.buffers[COUNTERS], np.zeros(plan.buffers[0].size, np.uint32))
        for _ in range(5):
            session.upload(arena, x)
            executable.enqueue()
            assert np.array_equal(session.download(arena, "uint32", (count,)), expected), device


@pytest.mark.parametrize(
    "text",
    [
        "__kernel void k() { barrier(CLK_GLOBAL_MEM_FENCE); }",
        "__kernel void k() { local int shared; }",
        "__kernel void k() { get_work_dim(); }",
        "int own() { return get_global_id(0); }\n__kernel void k() { own(); }",
        "#pragma OPENCL FP_CONTRACT OFF\n__kernel void k() {}",
        "#define NAME(x) my_##x\n__kernel void k() {}",
    ],
)
def test_a_kernel_that_needs_its_own_launch_keeps_it(text, cpu_devices):
    launch = Launch(0, "k", (), (4,), (1,))
    assert can_join(Program("__kernel void k() {}"), launch, cpu_devices[0])
    assert not can_join(Program(text), launch, cpu_devices[0])


SWAP = """
__kernel void swap(__global const uint *restrict x, __global uint *restrict y, int n) {
    __local uint own[256];
    own[get_local_id(0)] = x[(get_global_id(0) * 7 + 1) % n];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = own[get_local_size(0) - 1 - get_local_id(0)] * 3 + get_group_id(0);
}
"""


@pytest.mark.parametrize("count", [256, 256 * 40, 256 * 600])
def test_nvidia_joins_work_groups_that_share_local_memory(device, count):
    if not device.sm:
        pytest.skip("it needs an NVIDIA GPU")
    rng, launches, index = np.random.default_rng(count), [], np.arange(count, dtype=np.uint32)
    x = expected = rng.integers(0, 2**32, count, np.uint32)
    for step, size in enumerate(rng.choice([32, 64, 128, 256], 30).tolist()):
        launch = Launch(0, "swap", ("x", "y", Scalar("int32", count)), (count,), (size,))
        places = [Pointer("arena", 4 * count * (at % 2)) for at in (step, step + 1)]
        launches.append(BoundLaunch(SWAP, launch, (*places, launch.args[2])))
        expected = expected[(index * 7 + 1) % count].reshape(-1, size)[:, ::-1].ravel() * 3 + index // size
    session, plan = Session.open(device), join(launches, device)
    executable = Executable(session, plan, {"arena": (arena := session.allocate(8 * count))})
    session.upload(executable.buffers[COUNTERS], np.zeros(plan.buffers[0].size, np.uint32))
    for _ in range(300):
        session.upload(arena, x)
        executable.enqueue()
        assert np.array_equal(session.download(arena, "uint32", (count,)), expected)


@pytest.mark.parametrize(
    ("old", "new", "items", "size"),
    [
        ("    barrier", "    if (n < 0) return;\n    barrier", 256, 64),
        ("uint own[256]", "uint own[sizeof(long) * 32]", 256, 64),
        ("uint own[256]", "uint own[12000]", 256, 64),
        ("barrier(CLK_LOCAL_MEM_FENCE)", 'asm volatile("bar.sync 0;")', 256, 64),
        ("", "", 240, 48),
        ("", "", 512, 512),
        ("", "", 1 << 20, 64),
    ],
)
def test_nvidia_leaves_apart_what_could_hang_or_is_large(cpu_devices, old, new, items, size):
    gpu, small = replace(cpu_devices[0], kind="gpu", sm=90, compute_units=132), Launch(0, "swap", (), (256,), (64,))
    assert can_join(Program(SWAP), small, gpu)
    assert not can_join(Program(SWAP.replace(old, new)), replace(small, items=(items,), local=(size,)), gpu)


@pytest.fixture
def network(onnx_file, device):
    if device.kind != "cpu" and not device.sm:
        pytest.skip("launches are joined only on CPUs and NVIDIA's GPUs")
    path = onnx_file(NETWORK, w=np.random.default_rng(0).standard_normal((8, 8), np.float32))
    return path, kreg.load(path)


def is_joined(model):
    return model._runner.engine.find(model._runner._latest.key).call._pipeline.is_joined


def test_later_calls_are_joined_and_stay_right(network, by_runtime):
    path, model = network
    xs = np.random.default_rng(1).standard_normal((5, 8, 3), np.float32).swapaxes(1, 2)
    ys = [model(x)["y"] for x in xs]
    assert is_joined(model)
    assert np.allclose(ys, [by_runtime(path, x=np.ascontiguousarray(x))["y"] for x in xs], atol=1e-5)
    assert np.array_equal(model(x=xs[0].astype(np.float64))["y"], ys[0])
    with pytest.raises(KregError, match="shape"):
        model(xs[0].T)


def test_arrays_on_the_device_are_joined_too(network, device, by_runtime):
    (path, model), queue = network, Session.open(device).queue
    xs = np.random.default_rng(3).standard_normal((6, 3, 8), np.float32)
    ys = [model(to_device(queue, x))["y"] for x in xs]
    assert model._runner.engine.find(model._runner._latest.key).call.is_joined
    assert np.allclose([y.get() for y in ys], [by_runtime(path, x=x)["y"] for x in xs], atol=1e-5)
    assert np.allclose(model(xs[0])["y"], ys[0].get(), atol=1e-6)
    with pytest.raises(KregError, match="float64"):
        model(to_device(queue, xs[0].astype(np.float64)))


def test_one_joined_kernel_serves_every_size(network, device, onnx_file, by_runtime, monkeypatch):
    if device.kind != "cpu":
        pytest.skip("only a CPU joins launches that have open sizes")
    outcomes, draw = [], np.random.default_rng(2)
    monkeypatch.setattr(resizing, "_SECONDS_WORTH_JOINING", math.inf)
    monkeypatch.setattr(resizing, "try_joining", lambda *args: outcomes.append(joining.try_joining(*args)))
    path = onnx_file(NETWORK.replace("[3,8]", "[N,8]"), w=draw.standard_normal((8, 8), np.float32))
    model = kreg.load(path)
    for rows in (9, 11, 10, 300, 17, 2000, 12):
        x = draw.standard_normal((rows, 8), np.float32)
        assert np.allclose(model(x)["y"], by_runtime(path, x=x)["y"], atol=1e-5)
    assert outcomes == [True]


@pytest.mark.parametrize("source", ["__kernel void joined(@) {}", "no C at all"])
def test_a_join_that_is_wrong_or_does_not_build_is_dropped(network, monkeypatch, source):
    def faulty(launches, device):
        plan = join(launches, device)
        parameters = ", ".join(f"__global char *{buffer.name}" for buffer in plan.buffers)
        return replace(plan, programs=(Program(source.replace("@", parameters)),))

    monkeypatch.setattr(joining, "join", faulty)
    model, x = network[1], np.ones((3, 8), np.float32)
    first, *later = (model(x)["y"] for _ in range(4))
    assert not is_joined(model)
    assert all(np.array_equal(y, first) for y in later)
