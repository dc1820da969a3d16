import itertools
import random
import shutil
import subprocess

import numpy as np
import pytest

from kreg.compile.layouts import Format
from kreg.compile.memory import Life, assign_images
from kreg.compile.planner import Options, plan_graph
from kreg.core.plan import Image
from kreg.export.subject import DeviceSelector
from kreg.graph.builder import Builder
from kreg.model_check.expectations import Expectations
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.profiles import read_target
from kreg.runtime.session import Session
from kreg.store.results import Results, Winner
from kreg.tune.selection import Selector

SAME = {"strides": (1, 1, 1, 1), "padding": "SAME"}


@pytest.fixture(scope="module")
def phone(registry):
    return Selector(registry, read_target("adreno_650"))


def weights(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32) / shape[-2]


def kernels(schedule):
    return [f"{stage.problem.op}.{stage.kernel}" for stage in schedule.stages]


def test_a_network_stays_in_images_up_to_its_last_pool(registry, phone):
    g = Builder(registry)
    x = g.Relu6(g.Conv2D(g.input("x", (1, 56, 56, 3)), weights(3, 3, 3, 24), **SAME))
    for _ in range(3):
        wide = g.DepthwiseConv2dNative(g.Conv2D(x, weights(1, 1, 24, 96), **SAME), weights(3, 3, 96, 1), **SAME)
        x = g.AddV2(x, g.Conv2D(wide, weights(1, 1, 96, 24), **SAME))
    graph = g.finish({"y": g.MatMul(g.Mean(x, (1, 2)), weights(24, 10))})
    schedule = plan_graph(DeviceSelector(registry, phone.device), graph).schedule  # as an export plans it
    block = ["Conv2D.slices_1x1", "DepthwiseConv2dNative.slices", "Conv2D.slices_1x1"]
    assert kernels(schedule)[:-1] == ["Relayout.plain", "Conv2D.slices_3x3", *block * 3, "Mean.slices_to_dense"]
    assert len(schedule.images) == 4  # two wide tensors, a residual and its sum


def test_a_lone_light_layer_is_not_worth_its_conversions(registry, phone):
    g = Builder(registry)
    graph = g.finish({"y": g.Relu(g.input("x", (1, 64, 64, 32)))})
    assert phone.choose(graph.layers[0].problem).kernel.name == "slices"
    assert kernels(plan_graph(phone, graph).schedule) == ["Relu.plain"]
    assert len(plan_graph(phone, graph, Options(kernel="slices")).schedule.stages) == 3


@pytest.mark.parametrize(("dense_us", "expected"), [(101, "plain"), (5000, "slices_1x1")])
def test_a_tuned_kernel_must_save_more_than_its_conversions_cost(registry, device, home, dense_us, expected):
    g = Builder(registry)
    graph = g.finish({"y": g.Conv2D(g.input("x", (1, 16, 16, 8)), weights(1, 1, 8, 8), **SAME)})
    problem, results, winners = graph.layers[0].problem, Results(), []
    for name, us in (("slices_1x1", 100), ("plain", dense_us)):
        choice = Selector(registry, device).choose(problem, name)
        winners.append(Winner(problem, name, choice.config, choice.plan.key, us, best=us == 100))
    results.set_winners(device, winners)
    assert f"Conv2D.{expected}" in kernels(plan_graph(Selector(registry, device, results), graph).schedule)


def random_graph(registry, rng):
    g = Builder(registry)
    values = [g.input("x", (1, 16, 8, 12))]
    for _ in range(12):
        x = rng.choice(values[-3:])
        _, height, width, channels = x.shape
        alike = [other for other in values if other.shape == x.shape]
        steps = [
            lambda x: g.Conv2D(x, weights(3, 3, x.shape[3], rng.choice([6, 12])), **SAME),
            lambda x, alike=alike: g.Mul(x, rng.choice(alike)),
            lambda x, shape=(1, width, height, channels): g.Reshape(x, shape),
            g.Softmax,
            g.Identity,
        ]
        values.append(rng.choice(steps[:1] + steps)(x))
    return g.finish({"y": values[-1], "z": rng.choice(values)})


@pytest.mark.parametrize("seed", range(8))
def test_every_tensor_is_read_as_it_was_written(registry, phone, seed):
    options = Options(kernel="slices*" if seed % 2 else "*")
    schedule = plan_graph(phone, random_graph(registry, random.Random(seed)), options).schedule
    written = {schedule.inputs["x"].location: Format()}
    for stage in schedule.stages:
        for spec in stage.plan.buffers:
            if spec.role == "output":
                written[stage.buffers[spec.name]] = Format.in_buffer(spec)
            elif spec.role == "input" and not isinstance(stage.buffers[spec.name], str):
                assert written[stage.buffers[spec.name]] == Format.in_buffer(spec)
    assert [written[port.location] for port in schedule.outputs.values()] == [Format()] * 2


def test_images_that_live_together_are_apart():
    for rng in map(random.Random, range(30)):
        lives = []
        for first in range(20):
            image = Image(rng.choice(["float32", "float16"]), rng.choice([8, 9, 64]), rng.choice([2, 8, 9]))
            lives.append(Life(image.nbytes, first, first + rng.randrange(4), image, exact=rng.random() < 0.3))
        places, images = assign_images(lives, 1 << 20)
        assert len(images) < len(lives)
        for life, place in zip(lives, places, strict=True):
            given, own = images[place.arena], life.image
            assert given.dtype == own.dtype and given.width >= own.width and given.height >= own.height
            assert given == own or not life.exact
        for (a, at), (b, bt) in itertools.combinations(zip(lives, places, strict=True), 2):
            assert at.arena != bt.arena or a.last < b.first or b.last < a.first


def test_a_model_with_a_kernel_of_one_s_own_is_right(own, device):
    entry = '[kernel.Conv2D.slices_mine]\nsource = "conv.mako"\npriority = 20\nwhen = ["R == S == 1"]\n'
    entry += 'layouts = { x = "slices_in_rows", w = "filter_image", y = "slices" }'
    template = """${kernel("conv", x, w, y, items=[Q, P, cdiv(K, 4)])} {
        const int q = get_global_id(0), p = get_global_id(1), k = get_global_id(2) * 4;
        float4 sum = get_image_height(y) - ${P};
        for (int c = 0; c < ${C}; c++) sum += ${x.load((0, "p", "q", "c"))} * ${w.load((0, 0, "c", "k"), 4, True)};
        ${y.store((0, "p", "q", "k"), "sum", 4, True)};
    }"""
    registry = own(entry, {"conv.mako": template})
    g = Builder(registry)
    first = g.Conv2D(g.input("x", (1, 6, 4, 5)), weights(3, 3, 5, 7), **SAME)
    second = g.Conv2D(g.Reshape(first, (1, 4, 6, 7)), weights(1, 1, 7, 6), **SAME)
    graph = g.finish({"first": first, "y": g.Reshape(second, (24, 6))})
    schedule = plan_graph(Selector(registry, device), graph, Options(kernel="slices*")).schedule
    assert "Conv2D.slices_mine" in kernels(schedule)
    x = weights(1, 6, 4, 5)
    outputs, meaning = Pipeline(Session.open(device), schedule)({"x": x}), Expectations(registry, graph, {"x": x}.get)
    for key, name in graph.outputs.items():
        np.testing.assert_allclose(outputs[key], meaning.value(name).reshape(graph.tensors[name].shape), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "half"])
def test_a_model_in_images_holds_layer_by_layer(kreg_cli, test_data, precision):
    model = test_data / "models/mlperf_tiny/pretrainedResnet.tflite"
    report = kreg_cli("run", model, "--check", "--target", "adreno_650", "--precision", precision, "--json").json
    assert report["ok"] and report["conversions"] == 2
    assert all(layer["layouts"] for layer in report["layers"] if layer["op"].startswith("Conv2D"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_an_export_with_images_passes_its_self_test(kreg_cli, test_data, tmp_path):
    kreg_cli("export", test_data / "models/mlperf_tiny/pretrainedResnet.tflite", "--target", "adreno_650", "-o", "out")
    assert any("image2d_t" in path.read_text() for path in (tmp_path / "out").rglob("*.cl"))
    for command in (["cmake", "-B", "build"], ["cmake", "--build", "build"], ["build/selftest", "--runs", "1"]):
        done = subprocess.run(command, cwd=tmp_path / "out", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("PASS\n")
