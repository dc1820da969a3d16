import pytest

from kreg.cases.fills import random_inputs
from kreg.check.expected import Tolerance, prepare
from kreg.check.verify import Job
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.shared import Shared


@pytest.fixture
def check(registry, runner, device):
    """Runs one kernel on one problem with guarded buffers, and holds it to the op's reference and error model."""

    def run(problem, kernel, config=None, arrays=None, pretend=None, edit=lambda plan: plan):
        found, target = registry.kernel(problem.op, kernel), pretend or device
        assert not registry.refusal(found, problem, target)
        config = found.search_space(registry.scope(problem, target)).first() | (config or {})
        inputs = arrays if isinstance(arrays, dict) else random_inputs(registry, problem, arrays or "normal")
        workload = prepare(registry, Case(problem, "edge", lambda: inputs))
        plan = lower(registry, found, problem, config, target)
        trial = runner.check(Job(edit(plan), Shared(workload), Tolerance.of(registry.op_of(problem), found)))
        assert trial.status == "pass", f"{found} {problem.label} {problem.attrs} {config}: {trial.message}"
        return plan

    return run
