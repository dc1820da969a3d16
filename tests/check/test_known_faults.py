"""Inputs on which other libraries have shipped wrong results, with TensorFlow's values."""

import json
from pathlib import Path

import numpy as np
import pytest

from kreg.check.captured import reference_fault
from kreg.check.expected import prepare
from kreg.check.suite import Test, Tester
from kreg.core.case import Case
from kreg.core.problem import Tensor
from kreg.tune.selection import Selector

LINES = [json.loads(line) for line in (Path(__file__).parent.parent / "faults/known_faults.jsonl").open()]


def array(spec):
    return np.array(spec["values"], spec["dtype"]).reshape(spec["shape"])


@pytest.mark.parametrize("line", LINES, ids=[line["rule"] for line in LINES])
def test_every_kernel_that_applies_gives_tensorflows_values(registry, runner, line):
    op, given = registry.op(line["op"]), {name: array(spec) for name, spec in line["inputs"].items()}
    inputs = {name: given[theirs] for name, theirs in op.inputs.items()}
    attrs = line["attrs"] | {name: given[theirs] for name, theirs in op.table.params.items()}
    specs = {name: Tensor(value.shape, value.dtype.name, name in op.table.weights) for name, value in inputs.items()}
    problem = registry.problem(op.name, specs, attrs)

    def outputs():
        return {"y": array(line["expected"])}

    captured = Case(problem, "captured", lambda: inputs, outputs)
    assert reference_fault(op, captured, prepare(registry, captured)) is None
    case = Case(problem, "edge", lambda: inputs, expected_outputs=outputs)
    tester = Tester(registry, runner, Selector(registry, runner.device))
    kernels = registry.applicable(problem, runner.device)
    assert kernels
    for kernel in kernels:
        trial = tester.run(Test(op.name, kernel, case)).trial
        assert trial.passed, f"{kernel}: {trial.message}"
