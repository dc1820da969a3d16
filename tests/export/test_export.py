"""Exports libraries, builds them with CMake and runs them."""

import ctypes
import itertools
import json
import os
import shutil
import signal
import subprocess
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from kreg.cli.export import _interruptions_deferred
from kreg.compile.planner import Options, plan_graph
from kreg.core.errors import KregError
from kreg.core.problem import Quant
from kreg.export import folder, subject
from kreg.export.open_sizes import OpenAxes
from kreg.export.tables import ModelTables
from kreg.frameworks.inputs import Slot
from kreg.graph.builder import Builder
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.profiles import read_target
from kreg.runtime.session import Session

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
STRICT = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -pedantic -Werror -Wno-format-truncation"


def write(destination, exported, device):
    folder.write(destination, folder.render(ModelTables(exported), device, "net"))


def build(source):
    for command in (["-B", "build", STRICT, "-DCMAKE_BUILD_TYPE=Debug"], ["--build", "build"]):
        done = subprocess.run(["cmake", *command], cwd=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return source


def execute(program, *args, status=0, runtime="Intel"):
    """The system's loader may not read OCL_ICD_FILENAMES, by which kreg finds Intel's runtime."""
    listed = os.environ.get("OCL_ICD_FILENAMES", "").split(":")
    intel = next((path for path in listed if "libintelocl" in path), None)
    vendors = {"OCL_ICD_VENDORS": intel} if intel and runtime == "Intel" else {}
    done = subprocess.run([program, *map(str, args)], capture_output=True, text=True, env=os.environ | vendors)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def selftest(source, *args, **keywords):
    return execute(source / "build/selftest", "--runs", 2, *args, **keywords)


@pytest.fixture(scope="module")
def small(registry, device):
    """Packed weights, buffer reuse, and float and quantised outputs under awkward names."""
    rng, graph = np.random.default_rng(0), Builder(registry)
    x = graph.call(
        "Quantize", input=graph.input('x "*/??/\\é', (1, 5, 5, 3), "float32"), output_quant=Quant((0.02,), (0,))
    )
    w = graph.constant(rng.integers(-99, 99, (3, 3, 3, 8)).astype(np.int8), quant=Quant((0.004,), (0,)))
    y = graph.call("Conv2D", input=x, filter=w, padding="SAME", output_quant=Quant((0.05,), (-3,)))
    net = graph.finish({"steps": y, "real": graph.call("Dequantize", input=y)})
    schedule = plan_graph(subject.DeviceSelector(registry, device), net, Options(alignment=subject.ALIGNMENT)).schedule
    inputs = {name: rng.normal(size=(1, 5, 5, 3)).astype(np.float32) for name in schedule.inputs}
    expected = Pipeline(Session.open(device), schedule)(inputs)
    return subject.Subject.fixed(schedule, subject.SelfTestCase(inputs, expected, {"steps": 0, "real": 0}))


@pytest.fixture(scope="module")
def built(small, device, tmp_path_factory):
    source = tmp_path_factory.mktemp("export") / "with space"
    write(source, small, device)
    return build(source)


@pytest.fixture
def data(built, tmp_path):
    return shutil.copytree(built / "data", tmp_path / "data")


def test_a_model_builds_and_passes_its_self_test(kreg_cli, tmp_path):
    from kreg.capture.models import DEFAULT_PACK

    report = kreg_cli("export", DEFAULT_PACK, "-o", "out", "--json").json
    printed = selftest(build(tmp_path / "out"))
    assert printed.count(" us  ") == report["layers"] > 3 and "median" in printed and printed.endswith("PASS\n")


def test_an_op_in_half_precision_for_a_described_device(kreg_cli, built, tmp_path):
    (tmp_path / "device.json").write_text(selftest(built, "--describe"))
    report = kreg_cli("export", "MatMul", "-o", "out", "--precision", "fp16", "--target", "device.json", "--json").json
    assert json.loads((tmp_path / "device.json").read_text())["name"] in report["device"]
    assert "PASS" in selftest(build(tmp_path / "out"))


def test_a_portable_export_runs_on_the_system_s_own_runtime(kreg_cli, tmp_path):
    kreg_cli("export", "Relu", "-o", "out", "--target", "portable")
    assert "exact" in selftest(build(tmp_path / "out"), runtime="system")


def test_binaries_are_cached_and_a_damaged_cache_falls_back_to_source(built, data, tmp_path):
    cache = tmp_path / "cache"
    assert "3 programs compiled, 0 from" in selftest(built, "--cache", cache)
    assert "0 programs compiled, 3 from" in selftest(built, "--cache", cache)
    whole = cache.read_bytes()
    for damaged in (whole[:-1], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
        cache.write_bytes(damaged)
        assert "1 programs compiled, 2 from" in selftest(built, "--cache", cache)
    kernel = next(data.glob("kernels/*Dequantize*"))
    kernel.write_text(kernel.read_text().replace("scale * (", "2 * scale * ("))
    printed = selftest(built, "--cache", cache, "--data", data, status=1)
    assert "1 programs compiled" in printed and "FAIL  real" in printed and "pass  steps: exact" in printed


def test_set_up_errors_are_messages(built, data, tmp_path):
    assert "PASS" in selftest(built, "--cache", tmp_path / "no/such/folder")
    assert "name the exported data folder" in selftest(built, "--data", tmp_path, status=2)
    assert "no OpenCL device matches" in selftest(built, "--device", "abacus", status=2)
    assert "usage" in selftest(built, "--runs", "-1", status=2)
    (data / "weights.bin").write_bytes((data / "weights.bin").read_bytes()[::-1])
    assert "weights.bin: is damaged" in selftest(built, "--data", data, status=2)
    next(data.glob("kernels/000*")).write_text("nonsense")
    assert "does not build" in selftest(built, "--data", data, status=2)


def test_rewrites_are_applied_to_the_binary(small, device, built, tmp_path):
    def with_rewrite(old):
        *others, last = small.at_maxima.stages
        programs = tuple(replace(program, rewrites=((old, old),)) for program in last.plan.programs)
        stages = (*others, replace(last, plan=replace(last.plan, programs=programs)))
        rewriting = subject.Subject.fixed(replace(small.at_maxima, stages=stages), *small.tests)
        write(tmp_path / "out", rewriting, device)
        return build(tmp_path / "out")

    assert "PASS" in selftest(with_rewrite("convert"))
    assert 'has no "not there" to rewrite' in selftest(with_rewrite("not there"), status=2)


def test_the_documented_program_links_the_library(small, device, tmp_path):
    page = (folder._LIBRARY.parents[2] / "docs/export.md").read_text()
    for language, file in (("c", "main.c"), ("cmake", "CMakeLists.txt")):
        (tmp_path / file).write_text(page.split(f"```{language}\n")[1].split("```")[0])
    write(tmp_path / "out", small, device)
    printed = execute(build(tmp_path) / "build/app", tmp_path / "out/data", tmp_path / "cache")
    assert printed == "steps: 200 values\n"


CAMERA = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"

int main(int argc, char **argv) {
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    const kreg_options options = {argv[argc - 1], NULL, NULL};
    kreg_session *session = kreg_open_on(&net_model, &options, context, queue);
    const size_t bytes = net_model.inputs[0].bytes;
    float *x = malloc(bytes), *on_host = malloc(bytes), *on_device = malloc(bytes);
    for (size_t i = 0; i < bytes / 4; i++) x[i] = (float)i / 7 - 2;
    cl_mem frame = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, x, NULL);
    cl_mem result = clCreateBuffer(context, 0, bytes, NULL, NULL), small = clCreateBuffer(context, 0, 4, NULL, NULL);
    if (kreg_queue(session) != queue || kreg_enqueue(session, &frame, &result)) return 1;
    clEnqueueReadBuffer(queue, result, CL_TRUE, 0, bytes, on_device, 0, NULL, NULL);
    if (kreg_run(session, (const void *[]){x}, (void *[]){on_host}) || memcmp(on_host, on_device, bytes)) return 1;
    if (kreg_enqueue(session, &frame, &small)) printf("%.2f %s\\n", on_device[31], kreg_error(session));
    kreg_close(session);
    return clFinish(queue);
}
"""


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_caller_s_own_queue_and_buffers(registry, device, tmp_path, precision):
    graph = Builder(registry)
    net = graph.finish({"y": graph.call("Relu", features=graph.input("x", (4, 8), "float32"))})
    schedule = plan_graph(subject.DeviceSelector(registry, device), net, Options(precision)).schedule
    zeros = np.zeros((4, 8), np.float32)
    write(tmp_path, subject.Subject.fixed(schedule, subject.SelfTestCase({"x": zeros}, {"y": zeros}, {"y": 0})), device)
    (tmp_path / "src/selftest.c").write_text(CAMERA)
    subprocess.run("cc -Iinclude src/*.c -lOpenCL -ldl -o app", shell=True, check=True, cwd=tmp_path)
    value = "2.42" if precision == "bf16" else "2.43"
    assert execute(tmp_path / "app", tmp_path / "data").startswith(f"{value} y needs a buffer of 128 bytes")


OPEN_MODEL = """<ir_version: 10, opset_import: ["" : 18]>
net (float[batch, length, 16] x) => (float[batch, length, 16] y, float[batch, 16] mean) {
    product = MatMul(x, w)
    y = Softmax<axis = 1>(product)
    mean = ReduceMean<keepdims = 0>(product, axes)
}"""
EVERY_SIZE = """
#include <stdio.h>
#include "net.h"

int main(int argc, char **argv) {
    static float x[3 * 9 * 16], y[3 * 9 * 16 + 1], mean[3 * 16];
    kreg_session *session = kreg_open(&net_model, &(kreg_options){argv[argc - 1], "build/selftest.cache", NULL});
    FILE *results = fopen("results", "wb");
    for (int i = 0; i < 3 * 9 * 16; i++) x[i] = (float)(i % 23) / 8;
    if (kreg_inputs(session)[0].bytes != sizeof x || net_model.inputs[0].bytes != sizeof x) return 1;
    for (size_t batch = 0; batch <= 4; batch++) {
        for (size_t length = 1; length <= 9; length++) {
            y[batch * length * 16 % (3 * 9 * 16 + 1)] = -1;
            const int refused = kreg_set_sizes(session, (size_t[]){batch, length});
            if (kreg_run(session, (const void *[]){x}, (void *[]){y, mean}) != refused) return 1;
            if (refused && length == 1) puts(kreg_error(session));
            if (refused) continue;
            const kreg_tensor *outputs = kreg_outputs(session);
            if (outputs[0].shape[1] != length || y[outputs[0].count] != -1) return 1;
            fwrite(y, 1, outputs[0].bytes, results), fwrite(mean, 1, outputs[1].bytes, results);
        }
    }
    kreg_close(session);
    return fclose(results);
}
"""
WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)).astype("f") / 4


def onnx_model(path, text, **constants):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    onnx.save(model, path)
    return path


def test_open_sizes_serve_every_size_up_to_the_maxima(kreg_cli, tmp_path, monkeypatch):
    model = onnx_model(tmp_path / "open.onnx", OPEN_MODEL, w=WEIGHTS, axes=np.array([1]))
    report = kreg_cli("export", model, "-o", "out", "--open-size", "batch=3", "--open-size", "x@1=9", "--json").json
    monkeypatch.chdir(out := build(tmp_path / "out"))
    assert report["schedules"] == 4 and (out / "data/weights.bin").stat().st_size == WEIGHTS.nbytes
    assert {"batch=1 x@1=1", "batch=3 x@1=2", "batch=1 x@1=9", "PASS"} <= set(selftest(out).splitlines())
    (out / "main.c").write_text(EVERY_SIZE)
    subprocess.run("cc -Iinclude main.c build/libnet.a -ldl -o app", shell=True, check=True)
    assert execute(out / "app", "data").splitlines() == [f"batch is {n}; the export takes 1 to 3" for n in (0, 4)]
    expected = []
    for batch, length in itertools.product(range(1, 4), range(1, 10)):
        product = (np.arange(batch * length * 16) % 23 / 8).reshape(batch, length, 16) @ WEIGHTS
        expected += [np.exp(product) / np.exp(product).sum(1, keepdims=True), product.mean(1)]
    np.testing.assert_allclose(np.fromfile("results", "f"), np.concatenate(expected, None), rtol=1e-4, atol=1e-5)


def test_axes_that_cannot_be_open_are_refused():
    slots = [Slot("ids:0", (None, None), axes=("", "length")), Slot("mask", (None, None)), Slot("scale", (3,))]
    assert OpenAxes.parse("batch=4", slots).places == (("ids:0", 0), ("mask", 0))
    assert OpenAxes.parse("ids@1,mask@1=4", slots).places == (("ids:0", 1), ("mask", 1))
    causes = {"lenght=4": 'did you mean "length"', "scale@0=4": "no open axis", "batch=0": "largest size", "4": "as in"}
    for text, cause in causes.items():
        with pytest.raises(KregError, match=cause):
            OpenAxes.parse(text, slots)


@pytest.mark.slow
def test_ops_without_open_sizes_get_a_schedule_for_each_of_a_few(kreg_cli, tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 18]>
    net (float[1, 16, length] x) => (float[1, 16, rest] y) { y = Conv(x, w) }"""
    model = onnx_model(tmp_path / "conv.onnx", text, w=np.stack([WEIGHTS] * 3, axis=2))
    assert "length=64" in kreg_cli("export", model, "-o", "out", "--open-size", "length=99", status=2).err
    assert "refuse 2 of the 5 sizes" in kreg_cli("export", model, "-o", "out", "--open-size", "length=5").err
    assert selftest(build(tmp_path / "out")).count("pass  y") == 3


def test_an_op_on_images(kreg_cli, tmp_path, device):
    if not device.images:
        pytest.skip("the device has no images")
    kreg_cli("export", "Conv2D", "-o", "out", "--kernel", "slices", "--target", "adreno_650")
    assert any("image2d_t" in path.read_text() for path in tmp_path.glob("out/data/kernels/*"))
    assert "PASS" in selftest(build(tmp_path / "out"))


def test_an_interruption_waits_until_the_files_are_whole(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    steps = []
    with pytest.raises(KeyboardInterrupt), _interruptions_deferred():
        signal.raise_signal(signal.SIGINT)
        steps.append("written")
    assert steps


def test_the_library_starts_without_opencl(built, tmp_path):
    assert b"libOpenCL" not in subprocess.run(["ldd", built / "build/selftest"], capture_output=True).stdout
    nothing = {"OCL_ICD_VENDORS": str(tmp_path), "KREG_OPENCL": "/no/such.so"}
    done = subprocess.run([built / "build/selftest"], capture_output=True, text=True, env=nothing)
    assert done.returncode == 2 and "no OpenCL device (KREG_OPENCL: /no/such.so cannot be loaded)" in done.stderr


def test_the_self_test_describes_the_device_as_kreg_does(built, device, tmp_path):
    (tmp_path / "device.json").write_text(selftest(built, "--describe"))
    assert read_target(str(tmp_path / "device.json")) == device


def test_16_bit_floats_convert_as_numpy_s_do(built, tmp_path):
    command = ["cc", "-shared", "-fPIC", f"-I{built}/include", built / "src/floats.c", "-o", tmp_path / "support.so"]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(tmp_path / "support.so")
    library.kreg_widen.restype, library.kreg_narrow.restype = ctypes.c_float, ctypes.c_uint16
    for code, dtype in ((1, np.float16), (2, ml_dtypes.bfloat16)):
        with np.errstate(all="ignore"):
            exact = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
            halves = exact[:-1] / 2 + exact[1:] / 2
            values = np.concatenate([halves, np.nextafter(halves, np.float32(0))[::7], [65520, 1e9, np.inf]], dtype="f")
            narrow = np.array([library.kreg_narrow(ctypes.c_float(value), code) for value in values], np.uint16)
            np.testing.assert_array_equal(narrow.view(dtype).astype("f"), values.astype(dtype).astype("f"))
        np.testing.assert_array_equal([library.kreg_widen(bits, code) for bits in range(2**16)], exact)


def test_only_an_earlier_export_s_files_are_replaced(tmp_path):
    folder.write(tmp_path, {"a": b"1", "stale": b"2"})
    (tmp_path / "mine").write_text("kept")
    (tmp_path / ".a.x1y2.part").write_text("left by an export that was killed")
    folder.write(tmp_path, {"a": b"3"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "export.json", "mine"]
    with pytest.raises(KregError, match="no export wrote it"):
        folder.write(tmp_path, {"a": b"4", "mine": b""})
    assert (tmp_path / "mine").read_text() == "kept" and (tmp_path / "a").read_text() == "3"


@pytest.mark.parametrize("text", ["", "[]", '{"name": 1}', '{"format": 2}', '{"format": "x"}'])
def test_a_bad_target_is_refused(tmp_path, text):
    (tmp_path / "device.json").write_text(text)
    with pytest.raises(KregError, match=r"device\.json"):
        read_target(str(tmp_path / "device.json"))


def test_bad_requests_write_nothing(kreg_cli, tmp_path):
    assert 'did you mean "Conv2D"' in kreg_cli("export", "Conv2", "-o", "out", status=2).err
    assert "C identifier" in kreg_cli("export", "Relu", "-o", "out", "--name", "a-b", status=2).err
    assert not (tmp_path / "out").exists()
