import textwrap

import numpy as np
import pytest

from kreg.capture.models import open_model
from kreg.cases.supply import CaseSupply
from kreg.check.settings import Checks
from kreg.check.suite import Suite
from kreg.codegen import lower
from kreg.registry import load_registry
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.tune.selection import Selector


@pytest.fixture
def own(tmp_path):
    """Loads a registry from a temporary folder. `files` maps names to texts."""

    def load(text, files=None):
        for name, content in {"registry.toml": text, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(content).lstrip("\n"))
        return load_registry([tmp_path / "registry.toml"])

    return load


@pytest.fixture(scope="session")
def plan_of(device):
    def plan(registry, problem, kernel="mine", **config):
        found = registry.kernel(problem.op, kernel)
        return lower(registry, found, problem, found.space(registry.scope(problem, device)).first() | config, device)

    return plan


@pytest.fixture(scope="session")
def execute(device):
    """Runs a well-behaved plan in this process, and gives its output y."""
    session = Session.open(device)

    def run(plan, problem, **arrays):
        executable = Executable(session, plan)
        for name, array in arrays.items():
            session.upload(executable.buffers[name], np.asarray(array))
        executable.run_within(60)
        return session.download(executable.buffers["y"], problem.outputs["y"].dtype, problem.outputs["y"].shape)

    return run


@pytest.fixture(scope="session")
def trials(runner):
    """Runs a kernel's generated tests, or `most` of them: the first ones, and then the last."""
    pack = open_model(None)

    def run(registry, op, kernel="mine", most=None):
        suite = Suite(CaseSupply(registry, pack), runner, Selector(registry, runner.device), Checks())
        tests = suite.collect([op], kernel)
        if most:
            tests = tests[: max(most - 1, 1)] + (tests[most - 1 :][-1:] if most > 1 else [])
        return [result.trial for result in suite.run(tests)]

    return run


@pytest.fixture(scope="session")
def passes(trials):
    def check(*args, **keywords):
        found = trials(*args, **keywords)
        assert found
        assert [trial.message for trial in found if not trial.passed] == []

    return check
