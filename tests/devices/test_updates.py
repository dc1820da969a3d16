"""Ops that update an input in place, here and through the agent."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

from kreg.check.expected import Tolerance, prepare
from kreg.check.runner import LocalRunner
from kreg.check.verify import Job
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.shared import Shared
from kreg.registry import load_registry
from kreg.runtime.devices import pick_device


@pytest.fixture(scope="module")
def planted():
    return load_registry([Path(__file__).parents[1] / "faults/updates.toml"])


def job_of(registry, device, name, size=40):
    """Around the part, x holds zeros, whose sign only a comparison of bits can see."""
    arrays = {"x": np.zeros(size, "f"), "update": np.arange(1, 8, dtype="f")}
    problem = registry.problem("UpdateSlice", {key: Tensor(array.shape) for key, array in arrays.items()}, {"start": 5})
    kernel = registry.kernel("UpdateSlice", name)
    plan = lower(registry, kernel, problem, kernel.space(registry.scope(problem, device)).first(), device)
    return Job(plan, Shared(prepare(registry, Case(problem, "edge", lambda: arrays))), Tolerance())


@pytest.mark.parametrize("place", ["here", "agent"])
def test_only_the_stated_part_may_change(planted, runner, board, place):
    with contextlib.ExitStack() as stack:
        if place == "agent":
            runner = stack.enter_context(contextlib.closing(LocalRunner(pick_device("ssh://board"), slots=1)))
        good = job_of(planted, runner.device, "good")
        assert runner.measure(good).passed and runner.check(good).passed
        assert runner.check(job_of(planted, runner.device, "good", size=1 << 19)).passed
        more, less = (runner.check(job_of(planted, runner.device, f"bad_{n}")) for n in ("touches_more", "writes_less"))
    assert more.failed and "changed more than the part" in more.message and "y[12]" in more.message
    assert less.failed and "y[11]" in less.message


def test_a_kernel_is_not_given_the_updated_input(planted, device):
    with pytest.raises(KregError, match="updates x in place, so its values are in y"):
        job_of(planted, device, "bad_takes_the_input")


def test_an_update_must_lie_inside(registry):
    with pytest.raises(KregError, match="from 3 to 5 on axis 1, outside x"):
        registry.problem("UpdateSlice", {"x": Tensor((2, 4)), "update": Tensor((2, 2))}, {"axis": 1, "start": 3})
