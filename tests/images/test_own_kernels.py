import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kreg.cases.edge import Edges
from kreg.cases.fills import random_inputs
from kreg.check.tester import Test, Tester
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.errors import BuildError, KregError
from kreg.core.problem import Step, Tensor
from kreg.registry import load_registry
from kreg.tune.selection import Selector

ROOT = Path(__file__).parents[2]
FAULTS = ROOT / "tests/faults/layouts.toml"
RELU = """
[kernel.Relu.mine]
source = "relu.cl"
launch = [{ entry = "relu", args = ["x", "y"], items = ["x.shape[2] * cdiv(x.shape[3], 4)", "prod(x.shape[:2])"] }]
"""
RELU_CL = """
__kernel void relu(__read_only image2d_t x, __write_only image2d_t y) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(y, at, fmax(read_imagef(x, at), 0.0f));
}
"""
SLICES = 'layouts = { x = "slices", y = "slices" }'


@pytest.fixture(scope="module")
def verdict(runner):
    def run(registry, problem, kernel="mine", **config):
        case = Case(problem, "edge", lambda: random_inputs(registry, problem))
        test = Test(problem.op, registry.kernel(problem.op, kernel), case, config or None)
        return Tester(registry, runner, Selector(registry, runner.device)).run(test).trial

    return run


def with_bias_and_residual(registry, problem):
    shape = problem.outputs["y"].shape
    steps = [Step("AddV2", ("$0", "bias")), Step("Mul", ("$1", "residual")), Step("Maximum", ("$2", "bias"))]
    return registry.with_epilogue(problem, steps, {"bias": Tensor(shape[-1:], const=True), "residual": Tensor(shape)})


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("good", None),
        ("bad_dirty_padding", r"padding not zero: .* the first is y\[0, 0, 0, \d+\], where c has"),
        ("bad_last_slice", r"output not written.* cluster on axis 3"),
        ("bad_other_order", r"wrong values: .* the kernel must index x as"),
    ],
)
def test_planted_faults_are_named(verdict, kernel, cause):
    registry = load_registry([FAULTS])
    trial = verdict(
        registry, registry.problem("Conv2D", {"x": Tensor((2, 3, 5, 6)), "w": Tensor((1, 1, 6, 7))}), kernel
    )
    assert re.search(cause, trial.message) if cause else trial.passed


@pytest.mark.slow
def test_generated_cases_find_the_planted_faults(kreg_cli):
    rows = kreg_cli("test", "Conv2D", "--registry", FAULTS, "--kernel", "[bg][ao][do]*", "--json", status=1).json[
        "results"
    ]
    failed = {row["kernel"] for row in rows if row["status"] == "fail"}
    assert failed == {"bad_dirty_padding", "bad_last_slice", "bad_other_order"}
    assert any(row["kernel"] == "good" for row in rows)


@pytest.mark.parametrize(
    ("layouts", "cause"),
    [
        ("", 'argument 1 of relu is an image2d_t, and x has no layout; add layouts = { x = "slices" }'),
        ('layouts = { x = "slices", y = "nc4hw4" }', "argument 2 of relu is a 2-D image .* is a buffer"),
    ],
)
def test_an_image_argument_needs_an_image_layout(own, device, layouts, cause):
    registry = own(RELU + layouts, {"relu.cl": RELU_CL})
    with pytest.raises(BuildError, match=cause):
        lower(
            registry, registry.kernel("Relu", "mine"), registry.problem("Relu", {"x": Tensor((1, 2, 3, 4))}), {}, device
        )


@pytest.mark.parametrize(
    ("layouts", "cause"),
    [('{ x = "slice" }', 'no layout is named "slice" .*"slices"'), ('{ z = "slices" }', '"z" is not a tensor of Relu')],
)
def test_wrong_names_are_reported_on_loading(own, layouts, cause):
    with pytest.raises(KregError, match=cause):
        own(f"{RELU}layouts = {layouts}", {"relu.cl": RELU_CL})


def test_a_problem_that_no_image_can_hold_is_refused(own, device):
    registry = own(RELU + SLICES, {"relu.cl": RELU_CL})
    small = replace(device, max_image_width=64, max_image_height=8)

    def refusal(*shape, kernel="mine", on=small):
        return registry.refusal(registry.kernel("Relu", kernel), registry.problem("Relu", {"x": Tensor(shape)}), on)

    assert refusal(2, 4, 16, 16) is None
    assert "80 x 8 pixels; the device's image limit is 64 x 8" in refusal(2, 4, 16, 17)
    assert "x has 2 axes" in refusal(3, 4)
    assert "device.images" in refusal(1, 1, 1, 1, on=replace(device, images=False))
    wide = registry.problem("Relu", {"x": Tensor((2, 4, 16, 17))})
    assert Selector(registry, small).choose(wide, "slices").config["STORAGE"] == "nc4hw4"


def test_a_write_outside_an_image_is_found(own, verdict, device):
    if "Intel" not in device.platform or device.kind != "cpu":
        pytest.skip("other drivers drop such writes, or keep images where they cannot be guarded")
    source = RELU_CL.replace("0.0f));", "0.0f)); if (at.x == 9) write_imagef(y, at + (int2)(1, 0), 0.0f);")
    registry = own(RELU + SLICES, {"relu.cl": source})
    message = verdict(registry, registry.problem("Relu", {"x": Tensor((2, 3, 5, 6))})).message
    assert "outside the image y, which has 10 x 6 pixels: 6 changed around it, the first at (10, 0)" in message


def test_a_file_with_images_gets_its_epilogue(own, verdict):
    registry = own(RELU + SLICES, {"relu.cl": RELU_CL})
    problem = with_bias_and_residual(registry, registry.problem("Relu", {"x": Tensor((2, 3, 5, 6))}))
    assert verdict(registry, problem).passed


def test_packed_weights_are_read_through_a_1d_image(own, verdict):
    entry = """
    [kernel.BiasAdd.mine]
    source = "bias.cl"
    packed = { bp = "round_up(b.size, 4)" }
    layouts = { a = "matrix4", bp = "texels", y = "matrix4" }
    launch = [
        { entry = "pack", args = ["b", "bp", "int32(b.size)"], items = ["bp.size"], once = true },
        { entry = "add", args = ["a", "bp", "y"], items = ["bp.size // 4", "a.shape[0]"] },
    ]
    """
    source = """
    __kernel void pack(__global const float *b, __global float *bp, int n) {
        bp[get_global_id(0)] = get_global_id(0) < n ? b[get_global_id(0)] : 0;
    }
    __kernel void add(__global const float4 *a, __read_only image1d_buffer_t bp, __global float4 *y) {
        const int at = get_global_id(1) * get_global_size(0) + get_global_id(0);
        y[at] = a[at] + read_imagef(bp, (int)get_global_id(0));
    }
    """
    registry = own(entry, {"bias.cl": source})
    assert verdict(registry, registry.problem("BiasAdd", {"a": Tensor((3, 10)), "b": Tensor((10,), const=True)})).passed


TEMPLATE = """
[kernel.Neg.mine]
source = "neg.mako"
layouts = { x = "IN", y = "OUT" }
[kernel.Neg.mine.tune]
IN = ["dense", "slices", "nc8hw8", "nchw", "filter_texels"]
OUT = ["dense", "slices", "nc16hw16", "nchw", "n h w c -> n h/2 | c/4 w h%2 | c%4", "n h w c -> n c/3 h w c%3"]
WIDTH = [1, 4, 8]
FLAT = [false, true]
"""
NEG = """
<% grid = (*y.shape[:3], cdiv(y.shape[3], WIDTH)) %>
${kernel("neg", x, y, items=[y.size // WIDTH if FLAT else prod(grid)])} {
    const int item = get_global_id(0);
<% *outer, run = unravel("item", grid) %>
<% at = f"item * {WIDTH}" if FLAT else (*outer, f"{run} * {WIDTH}") %>
    ${y.store(at, "-" + x.load(at, WIDTH, aligned=True), WIDTH, aligned=True)};
}
"""


@pytest.mark.parametrize(
    ("source", "target", "width", "flat"),
    [(1, 1, 8, False), (2, 0, 4, False), (0, 2, 4, False), (4, 4, 4, False), (1, 5, 4, True), (3, 3, 1, True)],
)
def test_one_template_serves_every_layout(own, verdict, source, target, width, flat):
    registry = own(TEMPLATE, {"neg.mako": NEG})
    values = registry.kernel("Neg", "mine").tunables
    problem = with_bias_and_residual(registry, registry.problem("Neg", {"x": Tensor((2, 3, 4, 11))}))
    trial = verdict(registry, problem, IN=values["IN"][source], OUT=values["OUT"][target], WIDTH=width, FLAT=flat)
    assert trial.passed, trial.message


def test_an_image_is_not_stored_lane_by_lane(own, verdict):
    registry = own(TEMPLATE, {"neg.mako": NEG})
    problem = registry.problem("Neg", {"x": Tensor((1, 1, 1, 4))})
    assert "whole pixel" in verdict(registry, problem, IN="dense", OUT="slices", WIDTH=1, FLAT=False).message


def test_sizes_are_drawn_around_each_block(own, device):
    entry = '[kernel.Neg.mine]\nsource = "neg.mako"\nlayouts = { y = "m k -> k/23 m k%23" }'
    registry = own(entry, {"neg.mako": '${kernel("neg", x, y, items=[1])} {}'})
    widths = [
        point.problem.outputs["y"].shape[1] for point in Edges(registry, registry.kernel("Neg", "mine"), device).points
    ]
    assert {(width > 23, width % 23) for width in widths} >= {(False, 22), (False, 0), (True, 0), (True, 1), (True, 22)}


def test_a_stated_limit_on_a_size_holds(own, device):
    entry = '[op.Twice]\nexpr = "2 * x"\nref = "op.py:twice"\nsamples = "op.py:samples"\n'
    entry += '[kernel.Twice.mine]\nsource = "twice.mako"\ntune = { WG = [64, 256] }'
    hooks = "from kreg.core.sample import Sample\ndef twice(x): return 2 * x\n"
    hooks += "def samples(pick): return Sample({'x': (pick.size('t', most=40), pick.size('d'))})"
    registry = own(entry, {"op.py": hooks, "twice.mako": '${kernel("twice", x, y, items=[1], n=y.size)} {}'})
    points = Edges(registry, registry.kernel("Twice", "mine"), device).points
    rows, columns = np.max([point.problem.inputs["x"].shape for point in points], axis=0)
    assert rows <= 40 and columns > 130


def test_scattered_wrong_values_with_local_memory_suggest_the_sanitizer(own, verdict):
    source = """${kernel("neg", x, y, items=[y.size], local=[8])} {
        __local float tile[8];
        tile[get_local_id(0)] = ${x.load("get_global_id(0)")};
        barrier(CLK_LOCAL_MEM_FENCE);
        ${y.store("get_global_id(0)", "-tile[get_local_id(0) ^ 1]")};
    }"""
    registry = own('[kernel.Neg.mine]\nsource = "NEG.MAKO"', {"NEG.MAKO": source})
    assert "try --sanitize" in verdict(registry, registry.problem("Neg", {"x": Tensor((16, 16))})).message


@pytest.mark.slow
def test_the_tutorial_ends_with_a_tuned_image_kernel(kreg_cli, tmp_path):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial-images.md").read_text(), re.DOTALL):
        first, *rest = block.splitlines()
        if language == "sh":
            for line in (first, *rest):
                _, fails, cause = line.partition("# exits with 1: ")
                done = kreg_cli(*shlex.split(line, comments=True)[1:], status=int(bool(fails)))
                assert cause in done.out
        elif language == "diff":
            path, new = tmp_path / first.split()[-1], "\n".join(line[1:] for line in rest[1:])
            assert rest[0][1:] in path.read_text()
            path.write_text(path.read_text().replace(rest[0][1:], new))
        else:
            (tmp_path / ("layers.csv" if language == "csv" else first.split()[-1])).write_text(block)
    (row,) = kreg_cli("bench", "DepthwiseConv2dNative", "--kernel", "mine", "--shapes", "layers.csv", "--json").json[
        "results"
    ]
    assert (row["basis"], row["config"].keys()) == ("tuned", {"STORAGE", "PIXELS", "WG"})
