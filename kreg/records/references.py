"""Saved references: cases with their inputs and outputs, for ops that nothing else can vouch for."""

import io
import itertools
import logging
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from kreg.check.expected import prepare
from kreg.check.suite import Suite, Test
from kreg.core.case import Arrays, Case, Origin
from kreg.core.device import Device
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError
from kreg.core.files import BUILTIN, is_shipped, state_dir, write_atomically
from kreg.core.problem import Problem
from kreg.core.trial import Trial
from kreg.records.tensors import file_name, storable
from kreg.registry import Registry

FORMAT = 1
SOURCE = "saved reference"  # what such a case gives as its source
_DAMAGE = (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, msgspec.MsgspecError)
log = logging.getLogger("kreg")


class _About(msgspec.Struct):
    problem: msgspec.Raw
    origin: Origin
    fill: str
    made_by: str
    format: int = FORMAT


class References:
    """One .npz file for each case, in FOLDER/Op/."""

    def __init__(self, registry: Registry, folder: Path | None = None) -> None:
        self.registry, self._given = registry, folder

    def folder(self, op: str) -> Path:
        """By default beside the registry file that defines the op, where a team can commit it."""
        home = self.registry.forms(op)[0].folder
        builtin = home == BUILTIN or is_shipped(home)
        return (self._given or (state_dir() if builtin else home) / "references") / file_name(op)

    def _path(self, case: Case) -> Path:
        return self.folder(case.problem.op) / f"{file_name(_data_name(case))}.npz"

    def cases(self, op: str) -> dict[str, Case]:
        found = (_read_case(path) for path in sorted(self.folder(op).glob("*.npz")))
        return {_data_name(case): case for case in found if case.problem.op == op}

    def _self_sufficient(self, op: str) -> bool:
        return all(form.ref for form in self.registry.forms(op))

    def for_testing(self, tests: Sequence[Test], device: Device, precision: str) -> list[Test]:
        """Every kernel is also held to each saved case that it takes. An op without a `ref` has only those."""
        found: list[Test] = []
        for op, of_op in itertools.groupby(tests, key=lambda test: test.op):
            saved = self.cases(op)
            for _, group in itertools.groupby(of_op, key=lambda test: test.kernel):
                own = list(group)
                found += self._with_saved(own, saved, device, precision) if saved else own
        return found

    def _with_saved(self, tests: list[Test], saved: dict[str, Case], device: Device, precision: str) -> list[Test]:
        op, kernel = tests[0].op, tests[0].kernel
        names = {_data_name(test.case) for test in tests if test.case}
        if not kernel or not names:
            return tests
        found = [
            replace(test, case=replace(saved[_data_name(test.case)], variant=test.case.variant))
            if test.case and _data_name(test.case) in saved
            else test
            for test in tests
        ]
        found += [
            Test(op, kernel, case)
            for name, case in saved.items()
            if name not in names
            and case.problem.precision in (precision, "fp32")
            and not self.registry.refusal(kernel, case.problem, device)
        ]
        if self._self_sufficient(op) or names <= saved.keys():
            return found
        cause = f"{len(names - saved.keys())} cases have no saved reference; --save-reference adds them"
        skipped = Test(op, kernel, None, verdict=Trial("skip", cause, warning=cause))
        return [test for test in found if not test.case or test.case.source == SOURCE] + [skipped]

    def for_timing(self, op: str, cases: Sequence[Case]) -> list[Case]:
        saved = {} if self._self_sufficient(op) else self.cases(op)
        if saved and (missing := [case.name for case in cases if case.name not in saved]):
            raise KregError(f"{op} has no saved reference for {missing[0]}; `kreg test --save-reference` adds it")
        return [replace(saved[case.name], count=case.count) if saved else case for case in cases]

    def save(self, suite: Suite, tests: Sequence[Test], overwrite: bool = False) -> list[Test]:
        """Saves the op's true results where there are any, and otherwise what its first kernel computes.

        Returns the tests, with their verdicts, in which that kernel failed and so nothing was saved.
        """
        failed: list[Test] = []
        for op, group in itertools.groupby(sorted(tests, key=lambda test: test.op), key=lambda test: test.op):
            by_name = {_data_name(t.case): t for t in reversed(list(group)) if t.case and not (t.verdict or t.sanitize)}
            new = [test for test in by_name.values() if test.case and (overwrite or not self._path(test.case).exists())]
            written = self._save_true(new) or self._save_computed(suite, new, failed)
            kept = len(by_name) - len(new)
            note = f"; kept {kept} saved before (--replace-reference replaces them)" if kept else ""
            log.info("%s: saved %d references in %s%s", op, len(written), self.folder(op), note)
        return failed

    def _save_true(self, tests: Sequence[Test]) -> list[Path]:
        written: list[Path] = []
        for case in (test.case for test in tests if test.case):
            try:
                expected = prepare(self.registry, replace(case, expected_outputs=None)).expected
            except KregError:
                if written or self.registry.op_of(case.problem).ref:
                    raise
                return []
            outputs = {name: output.value for name, output in expected.items()}
            written.append(self._write(case, outputs, "the op's reference"))
        return written

    def _save_computed(self, suite: Suite, tests: Sequence[Test], failed: list[Test]) -> list[Path]:
        """Any values will do, but only from a run that passes every other check."""
        written = []
        with tempfile.TemporaryDirectory() as scratch:
            saving = Suite(suite.supply, suite.runner, suite.selector, suite.checks, partial(_place, Path(scratch)))
            for result in saving.run([replace(test, compared=False) for test in tests]):
                test = result.test
                assert test.case
                if not result.trial.passed:
                    failed.append(replace(test, verdict=result.trial))
                    continue
                folder = _place(Path(scratch), test)
                outputs = {name: np.load(folder / f"{name}.npy") for name in test.case.problem.outputs}
                written.append(self._write(test.case, outputs, f"{test.kernel} on {suite.runner.device}"))
        return written

    def _write(self, case: Case, outputs: Arrays, made_by: str) -> Path:
        about = _About(msgspec.Raw(case.problem.to_json()), case.origin, case.fill, made_by)
        arrays = {f"input.{name}": storable(array) for name, array in case.inputs().items()}
        arrays |= {f"output.{name}": storable(array) for name, array in outputs.items()}
        arrays["about"] = np.frombuffer(msgspec.json.encode(about), np.uint8)
        data = io.BytesIO()
        np.savez_compressed(data, allow_pickle=False, **arrays)
        write_atomically(self._path(case), data.getvalue())
        return self._path(case)


def _data_name(case: Case) -> str:
    """One saved case serves every configuration that runs on its data."""
    return replace(case, variant="").name


def _place(scratch: Path, test: Test) -> Path:
    assert test.case
    return scratch / file_name(test.case.name)


def _unreadable(path: Path, cause: object) -> KregError:
    return KregError(f"{path}: not a readable reference ({cause}); restore it, or delete it and use --save-reference")


def _read_case(path: Path) -> Case:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            text = arrays["about"].tobytes()
        if (version := msgspec.json.decode(text)["format"]) > FORMAT:
            raise KregError(f"{path}: has format {version}, and this kreg reads up to {FORMAT}; upgrade kreg")
        about = msgspec.json.decode(text, type=_About)
        problem = Problem.from_json(bytes(about.problem).decode())
    except _DAMAGE as error:
        raise _unreadable(path, error) from None
    inputs, outputs = (partial(_read_arrays, path, problem, side) for side in ("input", "output"))
    return Case(problem, about.origin, inputs, fill=about.fill, source=SOURCE, expected_outputs=outputs)


def _read_arrays(path: Path, problem: Problem, side: str) -> Arrays:
    tensors = problem.inputs if side == "input" else problem.outputs
    try:
        with np.load(path, allow_pickle=False) as saved:
            arrays = {name: saved[f"{side}.{name}"].reshape(tensor.shape) for name, tensor in tensors.items()}
    except _DAMAGE as error:
        raise _unreadable(path, error) from None
    if side == "output":
        return arrays
    return {name: array.astype(numpy_dtype(tensors[name].dtype)) for name, array in arrays.items()}
