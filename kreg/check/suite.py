"""Decides which tests each kernel gets, and runs them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kreg.cases.edge import Edges, is_built_in
from kreg.cases.explore import conjuncts
from kreg.cases.references import can_compute
from kreg.cases.supply import CaseSupply
from kreg.check.choice import Chooser
from kreg.check.fuzz import Fuzzer, drawn_test
from kreg.check.open_sizes import OpenCases
from kreg.check.room import too_small
from kreg.check.runner import DEFAULT_TIMEOUT, Runner
from kreg.check.sanitize import Sanitizer
from kreg.check.settings import Checks
from kreg.check.tester import Result, Test, Tester
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.dtypes import FLOATS, PRECISIONS
from kreg.core.errors import BuildError, EntryError, KregError, Unsupported
from kreg.core.expr import FUNCTIONS
from kreg.core.problem import Config, Problem
from kreg.core.trial import Status, Trial
from kreg.registry import Kernel, Op

__all__ = ["Result", "Suite", "Test", "Tester"]


class Suite:
    """`save_to` names a folder for a test's raw outputs."""

    def __init__(
        self,
        supply: CaseSupply,
        runner: Runner,
        selector: Chooser,
        checks: Checks,
        save_to: Callable[[Test], Path | None] = lambda test: None,
    ) -> None:
        self.supply, self.runner, self.selector, self.checks = supply, runner, selector.for_testing, checks
        self.registry, self.device, self._save_to = supply.registry, runner.device, save_to

    def collect(self, ops: Sequence[str], pattern: str = "*", edges: bool = True) -> list[Test]:
        """Every test of the matching kernels. Without `edges`, only those of the model's or table's own problems."""
        tests: list[Test] = []
        for op in ops:
            kernels = self.registry.kernels(op, pattern)
            if not kernels and pattern == "*":
                tests.append(Test(op, None, None, verdict=Trial("fail", f"{op} has no kernel; add [kernel.{op}.NAME]")))
            for kernel in kernels:
                tests += self._kernel_tests(kernel, edges)
        return tests

    def run(self, tests: Sequence[Test]) -> Iterator[Result]:
        """Results in the tests' order; when fuzzing, as many as there is time for."""
        checks = self.checks
        with contextlib.ExitStack() as stack:
            sanitizer = None
            if checks.sanitize or any(test.sanitize for test in tests):
                timeout = getattr(self.runner, "timeout", DEFAULT_TIMEOUT)
                sanitizer = stack.enter_context(contextlib.closing(Sanitizer(self.device, timeout)))
            tester = Tester(
                self.registry, self.runner, self.selector, checks.rtol, checks.atol, sanitizer, self._save_to
            )
            yield from tester.run_all([test for test in tests if test.case or test.verdict])
            if kernels := [test.kernel for test in tests if test.kernel and not (test.case or test.verdict)]:
                yield from Fuzzer(tester, kernels, self.supply.precision, checks).run()

    def _kernel_tests(self, kernel: Kernel, edges: bool) -> list[Test]:
        if cause := ruled_out(kernel, self.device, self.supply.precision):
            return [_settled(kernel, "skip", cause)]
        if self.checks.draw:
            return [drawn_test(self.registry, kernel, self.device, self.supply.precision, self.checks)]
        if self.checks.fuzz:
            return [Test(kernel.op, kernel, None)]
        op = self.registry.op(kernel.op, kernel.table.quantized)
        unstorable: list[str] = []

        def usable(problem: Problem) -> bool:
            cause = self.registry.refusal(kernel, problem, self.device)
            if cause and kernel.storage and not unstorable:
                with contextlib.suppress(KregError):
                    unstorable.extend({cause} & {kernel.storage.refusal(problem, self.device)})
            return not cause

        try:
            real = self.supply.cases(kernel.op, usable)
        except KregError as error:
            if not (isinstance(error, EntryError) and error.is_in(op.where)):
                raise  # the model or the table is at fault, not this entry
            return [_settled(kernel, "fail", f"no case: {error}")]
        if not can_compute(op) and (captured := [case for case in real if case.captured_outputs]):
            cause = f"edge cases need TensorFlow, or a `ref` in {op.where}; the model's own outputs were used"
            return [*(Test(kernel.op, kernel, case) for case in captured), _settled(kernel, "skip", cause)]
        tests = [Test(kernel.op, kernel, case) for case in real]
        try:
            tests += self._edge_tests(kernel, real) if edges else []
            tests += self._sanitized_tests(kernel) if self.checks.sanitize else []
        except KregError as error:
            if isinstance(error, EntryError) and error.is_in(kernel.where):
                raise  # one of its rules is misspelt
            return [*tests, _settled(kernel, "fail", f"no edge case: {error}")]
        tests += [_settled(kernel, "skip", cause) for cause in unstorable]
        return tests or [self._without_cases(kernel, op, edges)]

    def _without_cases(self, kernel: Kernel, op: Op, edges: bool) -> Test:
        if not edges:
            return _settled(kernel, "skip", "it applies to none of these cases")
        if cause := too_small(self.registry, kernel, self.device, self.supply.precision):
            return _settled(kernel, "skip", cause)
        cause = "no case: no captured, derived or generated problem meets its `when` and `require` rules"
        remedy = "give it one with --model or --shapes" if op.samples else f"give {op.where} a `samples` function"
        return _settled(kernel, "fail", f"{cause}; {remedy}")

    def _edges(self, kernel: Kernel, level: str, pinned: Config | None = None) -> list[Test]:
        edges = Edges(self.registry, kernel, self.device, self.supply.precision, self.checks.seed, level, pinned)
        tests = [Test(kernel.op, kernel, *found) for found in edges.cases(self.checks.strict and "small" not in level)]
        try:
            opened = OpenCases(edges, level).cases()
        except KregError as error:
            return [*tests, _settled(kernel, "build-error" if isinstance(error, BuildError) else "fail", str(error))]
        return tests + [Test(kernel.op, kernel, o.case, o.config, plan=o.plan, open_sizes=True) for o in opened]

    def _edge_tests(self, kernel: Kernel, real: Sequence[Case]) -> list[Test]:
        level = self.checks.level
        found = self._edges(kernel, "default") if level == "full" else []
        found += self._edges(kernel, level)
        for config in self._tuned_configs(kernel, real) if level != "quick" else ():
            found += self._edges(kernel, "winner", config)
        return list({test.case and test.case.name: test for test in found}.values())

    def _tuned_configs(self, kernel: Kernel, real: Sequence[Case]) -> list[Config]:
        """Those that the real cases run with, where tuning chose them. Their tiles have edges of their own."""
        configs: list[Config] = []
        for case in real[:32]:
            with contextlib.suppress(Unsupported):
                _, config, basis = next(self.selector.options(case.problem, kernel))
                if basis != "first" and config and config not in configs:
                    configs.append(config)
        return configs[: 1 if is_built_in(kernel) and self.checks.level == "default" else 4]

    def _sanitized_tests(self, kernel: Kernel) -> list[Test]:
        if kernel.kind == "host":
            return []
        return [
            replace(test, case=replace(test.case, variant=f"{test.case.variant}-oclgrind".lstrip("-")), sanitize=True)
            for test in self._edges(kernel, "quick small" if self.checks.level == "quick" else "small")
            if test.case
        ]


def _settled(kernel: Kernel, status: Status, message: str) -> Test:
    return Test(kernel.op, kernel, None, verdict=Trial(status, message))


def ruled_out(kernel: Kernel, device: Device, precision: str) -> str | None:
    """Why no problem at all can use the kernel in this run."""
    if all(dtype in FLOATS and dtype != PRECISIONS[precision] for dtype in kernel.dtypes):
        return f"it takes {', '.join(kernel.dtypes)}; choose that with --precision"
    if cause := kernel.arithmetic_misfit(precision, device):
        return cause
    facts = {"device": device, "precision": precision}
    parts = (part for rule in kernel.when for part in conjuncts(rule))
    # A rule must name a fact, since an attribute such as `min` may share a function's name.
    general = (rule for rule in parts if rule.names & facts.keys() and rule.names <= {*facts, *FUNCTIONS})
    unmet = (rule for rule in general if not rule(facts))
    return next((f"it needs {rule}" for rule in unmet), None) or _without_configuration(kernel, device)


def _without_configuration(kernel: Kernel, device: Device) -> str | None:
    """Spares a long search for cases where no value of a built-in kernel's tunables fits the device."""
    known = {*kernel.tunables, "device", *FUNCTIONS}
    for rule in kernel.require if is_built_in(kernel) else ():
        if "device" in rule.names and rule.names <= known:
            named = {name: values for name, values in kernel.tunables.items() if name in rule.names}
            configs = (dict(zip(named, values, strict=True)) for values in itertools.product(*named.values()))
            if not any(rule(config | {"device": device}) for config in configs):
                return f"it does not fit this device: it needs {rule}"
    return None
