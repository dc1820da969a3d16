"""The paths that `kreg test` seldom takes: other configurations and types, split passes, and GPU layouts."""

import itertools
import random
import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from kreg.cases.draws import Draw, draw_problem
from kreg.cases.fills import random_inputs
from kreg.check.expected import Tolerance, prepare
from kreg.check.runner import LocalRunner
from kreg.check.verify import Job
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError
from kreg.core.problem import Step, Tensor
from kreg.core.shared import Shared
from kreg.registry import load_registry

FAMILIES = ("elementwise", "reduce", "softmax", "pool", "norm", "depthwise")
REGISTRY = load_registry()
OPS = [name for name, op in REGISTRY.ops.items() if op.folder.name in FAMILIES]
KERNELS = [(name, kernel.name) for name in OPS for kernel in REGISTRY.kernels(name) if not kernel.table.quantized]
# One op for each template and each way of combining values.
QUICK = ("Mul", "AddN", "Cast", "Mean", "Min", "ArgMin", "LogSoftmax", "AvgPool", "FusedBatchNormV3")
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 6.0, 100.0, -100.0], np.float32)


@pytest.fixture
def gpu(device):
    return replace(device, kind="gpu", compute_units=4, max_work_group=min(device.max_work_group, 1024))


@pytest.fixture
def hopper(gpu):
    return replace(gpu, vendor="nvidia", arch="sm_90", sm=90, compute_units=132, max_work_group=1024)


def check_random(check, registry, device, name, kernel_name, count, seed):
    op, kernel, rng = registry.op(name), registry.kernel(name, kernel_name), random.Random(f"{name}{kernel_name}{seed}")
    while count:
        try:
            problem = draw_problem(registry, op, Draw(rng.choice(kernel.dtypes), rng))
        except KregError:
            continue
        if not registry.refusal(kernel, problem, device):
            config = rng.choice(list(kernel.space(registry.scope(problem, device)).configs()))
            check(problem, kernel_name, config, rng.choice(["normal", "ties", "negative", "large"]))
            count -= 1


@pytest.mark.parametrize(("name", "kernel"), [pair for pair in KERNELS if pair[0] in (*QUICK, "DepthwiseConv2dNative")])
def test_random_configurations_and_types(name, kernel, check, registry, device):
    check_random(check, registry, device, name, kernel, count=3, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kernel"), KERNELS)
def test_many_random_configurations_and_types(name, kernel, check, registry, device):
    check_random(check, registry, device, name, kernel, count=3 if registry.op(name).table.expr else 10, seed=1)


def is_float_expr(op):
    return op.table.expr and "float32" in op.dtypes and not op.table.input_dtypes and not op.table.assume


@pytest.mark.parametrize("name", [name for name in OPS if is_float_expr(REGISTRY.op(name))])
def test_elementwise_kernels_follow_their_references_on_nan_and_infinities(name, check, registry):
    names = list(registry.op(name).inputs)
    arrays = {key: grid.reshape(-1) for key, grid in zip(names, np.meshgrid(*[SPECIAL] * len(names)), strict=True)}
    check(registry.problem(name, {key: Tensor(a.shape) for key, a in arrays.items()}), "plain", {"VEC": 4}, arrays)


@pytest.mark.parametrize("kernel", ["plain", "team"])
@pytest.mark.parametrize("name", ["Max", "ArgMax", "ArgMin", "Softmax", "LogSoftmax"])
def test_rows_with_nan_and_infinities(name, kernel, check, registry):
    x = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 0.0, -0.0, 2], repeat=4)), np.float32).repeat(8, 1)
    problem = registry.problem(name, {"x": Tensor(x.shape)}, {} if "Softmax" in name else {"axis": 1})
    check(problem, kernel, arrays={"x": x})


@pytest.mark.parametrize("name", ["Div", "FloorDiv", "FloorMod", "TruncateMod"])
def test_integer_division_never_traps(name, check, registry):
    a, b = (grid.reshape(-1) for grid in np.meshgrid(*[np.array([-(2**31), -7, -1, 0, 2, 7], np.int32)] * 2))
    check(registry.problem(name, dict.fromkeys("ab", Tensor(a.shape, "int32"))), "plain", arrays={"a": a, "b": b})


@pytest.mark.parametrize("target", ["int32", "int64", "uint8", "bool", "bfloat16"])
def test_cast_out_of_range(target, check, registry):
    x = np.concatenate([SPECIAL, np.float32([3e9, -3e9, 1e30, 255.9, 1 + 2**-8 + 2**-20])])
    problem = registry.problem("Cast", {"x": Tensor(x.shape)}, {"DstT": target, "Truncate": True})
    check(problem, "plain", arrays={"x": x})


SPLIT = [
    ("Sum", (70_001,), 0),
    ("Max", (3, 40_000), 1),
    ("Mean", (9000, 36), 0),
    ("Sum", (40, 3, 1024), (0, 2)),
    ("ArgMax", (2, 70_000), 1),
    ("ArgMin", (9000, 8), 0),
]


@pytest.mark.parametrize(("name", "shape", "axis"), SPLIT)
def test_long_reductions_are_split(name, shape, axis, check, registry, gpu):
    problem = registry.problem(name, {"x": Tensor(shape)}, {"axis": axis})
    assert len(check(problem, "team", arrays="ties", pretend=gpu).launches) > 1
    if not name.startswith("Arg"):
        assert len(check(problem, "plain").launches) > 1


@pytest.mark.parametrize("kernel", ["team", "spread"])
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_a_row_too_long_for_registers_may_be_masked_or_spoilt_anywhere(name, kernel, check, registry):
    x = np.random.default_rng(0).normal(size=(7, 30_004)).astype(np.float32) * 5
    x[0, :20_000] = x[1, 100:] = x[2] = -np.inf
    x[3, 17], x[4, -1] = np.inf, 500
    x.view(np.uint32)[5, 15_000] = 0xFFFFFFFF  # the NaN that `spread` takes for a part still to come
    check(registry.problem(name, {"x": Tensor(x.shape)}), kernel, arrays={"x": x})


@pytest.mark.parametrize("kernel", ["plain", "team"])
@pytest.mark.parametrize(("name", "dtype"), [("Mean", "float32"), ("Max", "float32"), ("Min", "int8"), ("All", "bool")])
def test_reducing_an_empty_axis(name, dtype, kernel, check, registry):
    check(registry.problem(name, {"x": Tensor((3, 0, 4), dtype)}, {"axis": 1}), kernel)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_mean_accumulates_in_float32(dtype):
    import kreg

    assert kreg.ops.Mean(input=np.full(4096, 20, numpy_dtype(dtype)), reduction_indices=0) == 20


def test_training_variance_does_not_cancel(check, registry, gpu):
    vectors = dict.fromkeys(("scale", "offset", "mean", "variance"), np.ones(8, np.float32))
    arrays = {"x": 1000 + np.random.default_rng(0).normal(size=(4, 40, 40, 8)).astype(np.float32), **vectors}
    problem = registry.problem("FusedBatchNormV3", {name: Tensor(a.shape) for name, a in arrays.items()})
    assert len(problem.outputs) == 5
    for pretend in (None, gpu):
        check(problem, "plain", arrays=arrays, pretend=pretend)


WINDOW = {"strides": (1, 2, 2, 1), "padding": "SAME"}
IMAGE, CHANNELS = Tensor((2, 9, 11, 20)), Tensor((20,))
STATISTICS = dict.fromkeys(("scale", "offset", "mean", "variance"), CHANNELS)
FUSIBLE = [
    ("DepthwiseConv2dNative", "tiled", {"x": IMAGE, "w": Tensor((3, 3, 20, 1))}, WINDOW),
    ("MaxPool", "tiled", {"x": IMAGE}, WINDOW | {"ksize": (1, 3, 3, 1)}),
    ("FusedBatchNormV3", "plain", {"x": IMAGE} | STATISTICS, {"is_training": False}),
    ("Mean", "team", {"x": IMAGE}, {"axis": (1, 2)}),
    ("Softmax", "plain", {"x": IMAGE}, {}),
    ("Softmax", "team", {"x": IMAGE}, {}),
]


@pytest.mark.parametrize(("name", "kernel", "inputs", "attrs"), FUSIBLE)
def test_epilogues_are_fused(name, kernel, inputs, attrs, check, registry, gpu):
    steps = [Step("BiasAdd", ("$0", "extra")), Step("Relu6", ("$1",))]
    problem = registry.with_epilogue(registry.problem(name, inputs, attrs), steps, {"extra": CHANNELS})
    for pretend in (None, gpu):
        assert "epilogue" not in [launch.entry for launch in check(problem, kernel, pretend=pretend).launches]


SHUFFLED = [
    ("Softmax", (9, 24), {}),
    ("Softmax", (5, 1000), {}),
    ("Sum", (3, 50_000), {"axis": 1}),
    ("ArgMax", (5, 3000), {"axis": 1}),
]


@pytest.mark.parametrize(("name", "shape", "attrs"), SHUFFLED)
def test_warp_shuffles_on_sub_groups_of_32(name, shape, attrs, check, registry, device, hopper):
    if "cl_intel_required_subgroup_size" not in device.extensions:
        pytest.skip("needs sub-groups of a chosen size to stand in for warps")

    def with_sub_groups(plan):
        (program,) = plan.programs
        source, count = re.subn(r"asm volatile.*", "other = intel_sub_group_shuffle_xor(value, mask);", program.source)
        assert count == 1 and source.count("exchange(") > 1
        source = source.replace("__kernel", "__attribute__((intel_reqd_sub_group_size(32))) __kernel")
        return replace(plan, programs=(replace(program, source=source),))

    problem = registry.problem(name, {"x": Tensor(shape)}, attrs)
    check(problem, "team", pretend=hopper, edit=with_sub_groups)


def test_warp_shuffles_compile_to_ptx(registry, hopper, ptx_of):
    problem, kernel = registry.problem("Softmax", {"x": Tensor((5, 1000))}), registry.kernel("Softmax", "team")
    assert "shfl.sync.bfly.b32" in ptx_of(lower(registry, kernel, problem, {"VEC": 4, "HOLD": 16, "WG": 128}, hopper))


def test_unaligned_half_vectors_on_every_runtime(registry, cpu_devices):
    """PoCL's vload_half8 assumes 16-byte alignment."""
    problem = registry.problem(
        "MaxPool", {"x": Tensor((1, 16, 3, 15), "float16")}, {"ksize": (1, 2, 2, 1), "padding": "SAME"}
    )
    workload = prepare(registry, Case(problem, "edge", lambda: random_inputs(registry, problem)))
    for device in cpu_devices:
        plan = lower(
            registry, registry.kernel("MaxPool", "tiled"), problem, {"VEC": 16, "TH": 4, "TW": 2, "WG": 1}, device
        )
        with closing(LocalRunner(device, slots=1)) as runner:
            trial = runner.check(Job(plan, Shared(workload), Tolerance()))
        assert trial.status == "pass", f"{device}: {trial.message}"
