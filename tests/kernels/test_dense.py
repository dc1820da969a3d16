"""The matrix-product kernels across configurations, precisions and epilogues."""

import itertools
import random
from functools import partial

import pytest

from kreg.cases.fills import random_inputs
from kreg.cases.tables import read_table, table_cases
from kreg.check.expected import Tolerance, prepare
from kreg.check.verify import Job
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.files import TEMPLATES
from kreg.core.problem import Step, Tensor
from kreg.core.shared import Shared
from kreg.registry.modules import load_module
from kreg.tune.selection import Selector

HOPPER = Device(
    "NVIDIA H100", "NVIDIA CUDA", "1", "gpu", "nvidia", "sm_90", 132, 1024, 49152, 80 << 30, 20 << 30, 1, 90
)
AMPERE = Device("NVIDIA A10", "NVIDIA CUDA", "1", "gpu", "nvidia", "sm_86", 72, 1024, 49152, 24 << 30, 6 << 30, 1, 86)
MALI = Device("Mali-G78", "ARM Platform", "1", "gpu", "arm", "", 14, 256, 32768, 4 << 30, 1 << 30, 4)
ZEN = Device("AMD EPYC", "Intel(R) OpenCL", "1", "cpu", "amd", "avx2", 2, 8192, 262144, 16 << 30, 8 << 30, 8)

SAME = {"padding": "SAME"}
PROBLEMS = {
    "blocked": ((2, 9, 7, 600), (3, 2, 300, 70), SAME | {"dilations": (1, 2, 1, 1)}),
    "tiled": ((2, 9, 7, 40), (3, 2, 20, 70), SAME | {"strides": (1, 2, 1, 1)}),
    "gemv": ((3, 1, 1, 300), (1, 1, 300, 37), {}),
    "first_layer": ((2, 21, 19, 3), (5, 5, 3, 22), SAME | {"strides": (1, 2, 2, 1)}),
    "stem": ((2, 21, 19, 3), (5, 3, 3, 22), SAME | {"strides": (1, 2, 2, 1)}),
    "grouped": ((2, 9, 11, 24), (3, 2, 4, 24), SAME | {"strides": (1, 1, 2, 1)}),
    "depthwise": ((2, 9, 11, 20), (5, 3, 1, 20), SAME),
    "winograd": ((2, 9, 7, 18), (3, 3, 18, 38), SAME),
    "winograd_blocked": ((2, 9, 7, 32), (3, 3, 32, 37), SAME),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_random_configuration_is_right_with_an_epilogue(registry, device, runner, name, dtype):
    x, w, attrs = PROBLEMS[name]
    problem = registry.problem("Conv2D", {"x": Tensor(x, dtype), "w": Tensor(w, dtype, const=True)}, attrs)
    operands = {"bias": Tensor(w[-1:], dtype, const=True), "skip": problem.outputs["y"]}
    steps = [Step("AddV2", ("$0", "bias")), Step("AddV2", ("$1", "skip")), Step("Relu", ("$2",))]
    problem = registry.with_epilogue(problem, steps, operands)
    kernel = registry.kernel("Conv2D", name)
    config = random.Random(name + dtype).choice(list(kernel.space(registry.scope(problem, device)).configs()))
    plan = lower(registry, kernel, problem, config, device)
    assert len(plan.programs) == 1, "the epilogue is fused, not a trailing launch"
    workload = prepare(registry, Case(problem, "edge", partial(random_inputs, registry, problem)))
    trial = runner.check(Job(plan, Shared(workload), Tolerance.of(registry.op("Conv2D"), kernel)))
    assert trial.passed, (config, trial.message)


@pytest.mark.parametrize(
    ("device", "precision", "kernels"),
    [
        (HOPPER, "fp16", {"wgmma"}),
        (AMPERE, "tf32", {"mma"}),
        (MALI, "fp32", {"tiled", "winograd", "first_layer"}),
    ],
)
def test_an_untuned_gpu_gets_a_kernel_that_suits_it(registry, device, precision, kernels):
    cases = table_cases(registry, registry.op("Conv2D"), read_table("resnet50_conv"), [32], precision)
    choices = [Selector(registry, device).choose(case.problem) for case in cases[:4]]
    assert {choice.kernel.name for choice in choices} == kernels
    for choice in choices:
        assert all(launch.local[0] <= device.max_work_group for launch in choice.plan.launches)


@pytest.mark.parametrize(
    ("device", "x", "w", "expected"),
    [
        (ZEN, (1, 149, 149, 32), (3, 3, 32, 32), "winograd_blocked"),
        (ZEN, (1, 73, 73, 80), (3, 3, 80, 192), "winograd_blocked"),
        (ZEN, (1, 56, 56, 128), (3, 3, 4, 128), "grouped"),
        (ZEN, (1, 224, 224, 3), (3, 3, 3, 32), "stem"),
        (HOPPER, (32, 58, 58, 256), (3, 3, 256, 256), "winograd_wgmma"),
        (HOPPER, (1, 10, 10, 448), (3, 3, 448, 384), "wgmma"),
        (HOPPER, (32, 56, 56, 128), (3, 3, 4, 128), "grouped"),
        (HOPPER, (32, 56, 56, 96), (7, 7, 1, 96), "depthwise"),
    ],
)
def test_a_shape_far_from_every_default_gets_the_kernel_that_suits_it(registry, device, x, w, expected):
    problem = registry.problem("Conv2D", {"x": Tensor(x), "w": Tensor(w, const=True)}, {"padding": "VALID"})
    kernel, _, _ = next(Selector(registry, device).options(problem))
    assert kernel.name == expected


@pytest.mark.parametrize(
    ("name", "dtype", "filters", "instruction"),
    [
        ("mma", "float32", 64, "mma.sync"),
        ("mma", "float16", 37, "st.shared.v4"),
        ("warps", "float32", 37, "mma.sync"),
        ("warps", "bfloat16", 64, "mma.sync"),
        ("wgmma", "bfloat16", 37, "st.shared.v4"),
        ("winograd_wgmma", "float32", 64, "wgmma.mma_async"),
    ],
)
def test_tensor_core_kernels_compile_to_ptx(registry, ptx_of, name, dtype, filters, instruction):
    tensors = {"x": Tensor((1, 7, 7, 64), dtype), "w": Tensor((3, 3, 64, filters), dtype, const=True)}
    problem = registry.problem("Conv2D", tensors, SAME)
    assert instruction in ptx_of(Selector(registry, HOPPER).choose(problem, registry.kernel("Conv2D", name)).plan)


def test_short_unaligned_rows_need_no_launch_to_align_them(registry, ptx_of):
    problem = registry.problem(
        "MatMul", {"a": Tensor((300, 13), "float16"), "b": Tensor((13, 64), "float16", const=True)}
    )
    for pattern, instruction in (("wgmma", "cp.async.bulk"), ("*", "mma.sync")):
        plan = Selector(registry, HOPPER).choose(problem, pattern).plan
        assert [launch.entry for launch in plan.launches if not launch.once] == ["gemm"]
        assert instruction in ptx_of(plan)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_hopper_schedule_fits_a_multiprocessor(registry, precision):
    """Threads wait for ever for registers that are not there, and so does a ring of one stage that is filled twice."""
    schedule = load_module(TEMPLATES / "gemm/hopper.py").schedule
    case = table_cases(registry, registry.op("Conv2D"), read_table("resnet50_conv"), [32], precision)[10]
    scope = registry.scope(case.problem, HOPPER)
    for config in registry.kernel("Conv2D", "wgmma").space(scope).configs():
        plan = schedule(scope["gemm"], scope["dtype"], False, HOPPER, **config)
        registers, multipliers = plan.registers, plan.teams * plan.tile.threads
        assert registers.copying * 128 + registers.multiplying * multipliers <= registers.initial * plan.threads
        assert plan.tile.bn // 2 + 32 <= registers.initial <= 65536 // (plan.resident * plan.threads), config
        assert plan.resident * (plan.shared_bytes + 1024) <= 228 * 1024, config
        assert plan.stages > plan.wraps, config


def test_hopper_instructions_are_hidden_from_the_opencl_compiler(registry):
    problem = registry.problem("MatMul", {"a": Tensor((512, 512), "float16"), "b": Tensor((512, 512), "float16")})
    config = {"BM": 128, "BN": 256, "GROUPS": 2, "STAGES": 4, "SPLIT": 1, "PERSIST": False, "TEAMS": 1}
    (program,) = lower(registry, registry.kernel("MatMul", "wgmma"), problem, config, HOPPER).programs
    assert program.source.count('"//sm_90a wgmma.') == 5
    assert '"wgmma.' not in program.source
    assert ("stages[1024]", f"stages[{4 * 128 * (128 + 256) + 256}]") in program.rewrites


@pytest.mark.parametrize(("dtype", "channels"), [("float16", 3), ("float16", 64), ("float32", 3)])
def test_tensor_core_copies_land_where_the_products_read_them(registry, dtype, channels):
    """No test machine runs these kernels, so their addresses are worked out here."""
    tensors = {"x": Tensor((1, 9, 9, channels), dtype), "w": Tensor((2, 2, channels, 32), dtype)}
    gemm = registry.scope(registry.problem("Conv2D", tensors))["gemm"]
    layout = load_module(TEMPLATES / "gemm/tensor_cores.py").TensorCoreTile

    def value(expression, **names):
        return eval(expression.replace("/", "//"), names)

    for row_bytes, threads in itertools.product((64, 128), (64, 128, 256)):
        tile = layout(gemm, dtype, False, 128, 32, row_bytes, threads, 1, threads)
        for thread, turn in itertools.product(range(threads), range(128 * tile.lanes // threads)):
            row, piece = (turn * threads + thread) // tile.lanes, thread % tile.lanes * tile.copy_bytes
            first = value(tile.first_copy("t", "piece"), t=thread, piece=piece)
            read = row * row_bytes + (piece ^ value(tile.swizzle("row"), row=row) * 16)
            assert value(tile.later_copy("first", "i"), first=first, i=turn) == read, (row_bytes, threads, row)
