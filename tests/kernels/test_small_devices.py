"""Built-in kernels keep to the limits of the smallest devices, as far as their plans show."""

import random

import pytest

from kreg.cases.draws import Draw, draw_problem
from kreg.cases.tables import read_table, table_cases
from kreg.codegen import lower
from kreg.core.problem import Quant, Tensor
from kreg.runtime.fit import misfit
from kreg.runtime.profiles import profiles
from kreg.tune.selection import Selector

EMBEDDED = profiles()["powervr_ge8320"]  # 1 KB of constants, 256 bytes of arguments, no 64-bit integers
UNIT = Quant((1.0,), (0,))


def faults(registry, problem, device):
    kernels = [kernel for kernel in registry.applicable(problem, device) if kernel.kind == "mako"]
    scope = registry.scope(problem, device)
    found = (
        (kernel, misfit(lower(registry, kernel, problem, kernel.space(scope).first(), device), device))
        for kernel in kernels
    )
    return [f"{kernel}: {fault}" for kernel, fault in found if fault] if kernels else [f"{problem.op} has no kernel"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["powervr_ge8320", "raspberry_pi3_vc4cl", "vivante_v6_2"])
def test_every_op_has_kernels_that_fit(registry, target):
    device, found = profiles()[target], []
    for op in (op for name in registry.names for op in registry.forms(name) if op.samples or op.table.expr):
        problem = draw_problem(registry, op, Draw(op.dtypes[0], random.Random(0)))
        narrow = all(tensor.dtype != "int64" for tensor in problem.tensors.values())
        if (narrow or device.int64) and registry.applicable(problem, profiles()["intel_xe_lp"]):
            found += faults(registry, problem, device)
    assert found == []


@pytest.mark.parametrize("target", ["raspberry_pi3_vc4cl", "vivante_v6_2"])
def test_an_elementwise_op_runs_in_tiny_work_groups(registry, target):
    problem = registry.problem("Sub", {"a": Tensor((9, 50)), "b": Tensor((50,))})
    assert faults(registry, problem, profiles()[target]) == []


def test_many_scales_and_many_inputs_fit(registry):
    weights = Tensor((8, 3000), "int8", True, Quant(tuple(1 / (n + 2) for n in range(3000)), (0,) * 3000, 1))
    parts = [Tensor((2, 4), "int8", quant=Quant((1 + n / 256,), (0,))) for n in range(34)]
    operands = {"a": Tensor((2, 8), "int8", quant=UNIT), "b": weights}
    problems = [
        registry.problem("MatMul", operands, {"rounding": "float64"}, output_quant=UNIT),
        registry.problem("Dequantize", {"x": weights}),
        registry.problem("ConcatV2", {"x": parts}, {"axis": 1}, output_quant=UNIT),
        registry.problem("AddN", {"x": [Tensor((2, 4))] * 130}),
    ]
    assert [fault for problem in problems for fault in faults(registry, problem, EMBEDDED)] == []


@pytest.mark.parametrize(("target", "most"), [("intel_xe_lp", 32), ("apple_m1", 32), ("amd_rdna3", 64)])
def test_untuned_tiles_are_modest_in_registers(registry, target, most):
    selector = Selector(registry, profiles()[target])
    for case in table_cases(registry, registry.op("MatMul"), read_table("gemm"))[:3]:
        _, config, _ = next(selector.options(case.problem, "tiled"))
        assert config["TM"] * config["TN"] <= most
