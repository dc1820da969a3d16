from pathlib import Path

import pytest

from kreg.cases.supply import CaseSupply
from kreg.check.runner import LocalRunner
from kreg.check.settings import Checks
from kreg.check.suite import Suite
from kreg.registry import load_registry
from kreg.tune.selection import Selector


@pytest.fixture(scope="session")
def faults():
    return Path(__file__).parent.parent / "faults"


@pytest.fixture(scope="session")
def planted(faults):
    return load_registry([faults / "registry.toml", faults / "subtle.toml"])


@pytest.fixture(scope="session")
def cpu_runner(cpu_devices):
    """Planted faults crash and hang, which a GPU must not be asked to do."""
    runner = LocalRunner(cpu_devices[0], slots=1)
    yield runner
    runner.close()


@pytest.fixture
def verdicts(cpu_runner):
    """A kernel's results, up to its first failure."""

    def run(registry, op, kernel, runner=cpu_runner, pack=None, keep=lambda test: True, **checks):
        suite = Suite(CaseSupply(registry, pack), runner, Selector(registry, runner.device), Checks(**checks))
        results = []
        for test in filter(keep, suite.collect([op], kernel)):
            results += suite.run([test])
            if results[-1].trial.failed:
                break
        return results

    return run
