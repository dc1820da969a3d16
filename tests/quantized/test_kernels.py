"""Random configurations of the tunable quantised kernels, on random problems."""

import random

import numpy as np
import pytest

from kreg.cases.draws import Draw, draw_problem
from kreg.cases.fills import random_inputs
from kreg.cases.references import reference
from kreg.check.expected import Tolerance, prepare
from kreg.check.verify import Job
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.shared import Shared

TUNABLE = ["Conv2D.q8_gemm", "Conv2D.q8_direct", "MatMul.q8_gemm", "DepthwiseConv2dNative.q8_plain", "Mul.q8_plain"]
TUNABLE += ["DepthwiseConv2dNative.q8_staged", "BatchMatMulV2.q8_gemm"]


def problems(registry, op, rng):
    while True:
        yield draw_problem(registry, registry.op(op, quantized=True), Draw(rng.choice(["int8", "uint8"]), rng))


@pytest.mark.parametrize("count", [4, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TUNABLE)
def test_any_legal_configuration_is_exact(registry, device, runner, name, count):
    kernel, rng = registry.kernel(*name.split(".")), random.Random(f"{name}{count}")
    if kernel.name in ("q8_gemm", "q8_staged") and device.kind != "cpu":
        pytest.skip("the kernel is for CPUs")
    usable = (
        problem for problem in problems(registry, kernel.op, rng) if not registry.refusal(kernel, problem, device)
    )
    for _, problem in zip(range(count), usable, strict=False):
        config = rng.choice(list(kernel.space(registry.scope(problem, device)).configs()))
        workload = prepare(registry, Case(problem, "edge", lambda problem=problem: random_inputs(registry, problem)))
        trial = runner.check(Job(lower(registry, kernel, problem, config, device), Shared(workload), Tolerance()))
        assert trial.passed, (problem, config, trial.message)


def test_generated_cases_do_not_saturate(registry):
    """A case whose outputs are all clamped would pass a wrong kernel."""
    for name in registry.quantized_ops.keys() - {"Quantize"}:
        rng, varied = random.Random(name), []
        for _, problem in zip(range(40), problems(registry, name, rng), strict=False):
            y = reference(registry, problem, random_inputs(registry, problem))["y"]
            varied += [len(np.unique(y)) > 8] if y.size >= 64 else []
        assert np.mean(varied) >= 0.5, name
