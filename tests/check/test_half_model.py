"""The error model of half and mixed arithmetic, against sums that NumPy makes in half."""

from dataclasses import replace

import numpy as np
import pytest

from kreg.cases.fills import FILLS, random_inputs
from kreg.check.compare import judge
from kreg.check.expected import Tolerance, prepare
from kreg.core.case import Case
from kreg.core.problem import Step, Tensor


def product(registry, k, arithmetic, fill="normal", steps=()):
    problem = registry.problem("MatMul", {"a": Tensor((12, k), "float16"), "b": Tensor((k, 16), "float16")})
    problem = replace(problem, arithmetic=arithmetic)
    problem = registry.with_epilogue(problem, steps, {}) if steps else problem
    work = prepare(registry, Case(problem, "edge", lambda: random_inputs(registry, problem, fill)))
    return work.inputs["a"], work.inputs["b"], lambda y: judge("y", y, work.expected["y"], Tolerance()).used


def flushed(values):
    return np.where(np.abs(values) < 2.0**-14, 0, values)


def in_half(a, b, run=None, flush=lambda values: values):
    """Adds `run` products at a time in half, and those sums in float32."""
    terms = flush(flush(a)[:, None, :] * flush(b).T[None])
    runs = [terms[..., start : start + (run or len(b))] for start in range(0, len(b), run or len(b))]
    return sum(np.cumsum(part, -1, np.float16)[..., -1].astype(np.float32) for part in runs).astype(np.float16)


@pytest.mark.parametrize("k", [1, 9, 64, 576, 4608])
@pytest.mark.parametrize(("arithmetic", "run"), [("half", None), ("mixed", 32)])
def test_right_sums_pass_with_or_without_subnormals(registry, arithmetic, run, k):
    for fill in FILLS:
        a, b, used = product(registry, k, arithmetic, fill)
        assert used(in_half(a, b, run)) <= 0.7, fill
        assert used(in_half(a, b, run, flushed)) <= 1, fill


def test_a_kernel_is_held_to_the_arithmetic_that_was_asked_for(registry):
    a, b, fp16 = product(registry, 1152, "float")
    assert fp16(in_half(a, b, 32)) > 1
    a, b, mixed = product(registry, 1152, "mixed")
    assert mixed(in_half(a, b)) > 1


@pytest.mark.parametrize(("arithmetic", "run", "k"), [("half", None, 9), ("half", None, 576), ("mixed", 32, 4608)])
def test_a_lost_term_or_a_lost_element_shows(registry, arithmetic, run, k):
    a, b, used = product(registry, k, arithmetic)
    assert used(in_half(a[:, 1:], b[1:], run)) > 1
    y = in_half(a, b, run)
    y.flat[np.abs(y).argmax()] = 0
    assert used(y) > 1


@pytest.mark.parametrize("k", [64, 4608])
def test_an_epilogue_that_saturates_keeps_its_allowance(registry, k):
    a, b, used = product(registry, k, "half", steps=[Step("Tanh")])
    assert used(np.tanh(in_half(a, b))) <= 1
    assert used(np.tanh(-in_half(a, b))) > 1
