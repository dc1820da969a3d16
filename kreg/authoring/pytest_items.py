"""A registry file's generated tests, as pytest items."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from kreg.capture.models import open_model
from kreg.cases.supply import CaseSupply
from kreg.check.runner import LocalRunner
from kreg.check.settings import Checks
from kreg.check.suite import Suite, Test
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError
from kreg.core.files import is_shipped
from kreg.registry import Registry, load_registry
from kreg.registry.document import read_document
from kreg.registry.loader import is_unrelated
from kreg.runtime.devices import pick_device
from kreg.store.results import Results
from kreg.tune.selection import Selector


def collector_for(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """None for another tool's TOML file."""
    with contextlib.suppress(KregError):  # collecting reports it
        if is_unrelated(read_document(path)):
            return None
    return RegistryFile.from_parent(parent, path=path)


class RegistryFile(pytest.File):
    suite: Suite

    def collect(self) -> Iterator[pytest.Item]:
        try:
            registry = load_registry([self.path])
            self.suite = self._suite(registry)
            tests = [test for op, kernel in self._wanted(registry) for test in self.suite.collect([op], kernel)]
        except KregError as error:
            raise self.CollectError(str(error)) from None
        for test in tests:
            owner = str(test.kernel or test.op)
            yield KernelTest.from_parent(self, name=f"{owner}[{test.case.name}]" if test.case else owner, test=test)

    def _suite(self, registry: Registry) -> Suite:
        model, precision = self.config.getoption("kreg_model"), self.config.getoption("kreg_precision") or "fp32"
        if precision not in PRECISIONS:
            raise KregError(f'--kreg-precision is "{precision}"; it must be one of {", ".join(PRECISIONS)}')
        device = pick_device(self.config.getoption("kreg_device"))
        supply = CaseSupply(registry, open_model(Path(model) if model else None, (), registry), precision=precision)
        runner = LocalRunner(device, slots=1)
        self.config.add_cleanup(runner.close)
        return Suite(supply, runner, Selector(registry, device, Results()), Checks())

    def _wanted(self, registry: Registry) -> list[tuple[str, str]]:
        """Ops and kernel globs: those asked for, or else what the file adds, or else everything."""
        if patterns := self.config.getoption("kreg_op"):
            return [(name, "*") for name in registry.select(patterns)]
        own: list[tuple[str, str]] = []
        for name in registry.names:
            if not all(is_shipped(form.folder) for form in registry.forms(name)):
                own.append((name, "*"))
            else:
                own += [(name, k.name) for k in registry.kernels(name) if not is_shipped(k.folder)]
        return own or [(name, "*") for name in registry.names]


class KernelTest(pytest.Item):
    def __init__(self, *, test: Test, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.test = test

    def runtest(self) -> None:
        assert isinstance(self.parent, RegistryFile)
        try:
            trials = [result.trial for result in self.parent.suite.run([self.test])]
        except KregError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        for trial in trials:
            if trial.status == "skip":
                pytest.skip(trial.message)
            if trial.failed:
                pytest.fail(f"{trial.status}: {trial.message}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
