"""Keeps the raw tensors of tests, for --save-outputs."""

import contextlib
import re
from pathlib import Path

import numpy as np

from kreg.check.expected import Workload, prepare
from kreg.check.suite import Test
from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.registry import Registry


def file_name(text: str) -> str:
    """Safe on any file system. The end of a case's name, which tells it apart, is what survives."""
    return re.sub(r"[^\w=,@+.-]", "_", text, flags=re.ASCII)[-150:].lstrip(".") or "_"


def storable(array: Array) -> Array:
    """NumPy's files have no bfloat16; float32 holds each of its values."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


class TensorFolder:
    """FOLDER/Op.kernel/case/ holds y.npy for an output y, y.expected.npy, and x.input.npy for an input x."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise KregError(f"{folder}: cannot be made a folder for the outputs: {error.strerror}") from None

    def place(self, kernel: str, case: str) -> Path:
        return self.folder / file_name(kernel) / file_name(case)

    def of(self, test: Test) -> Path | None:
        return self.place(str(test.kernel), test.case.name) if test.case else None

    def add_case(self, registry: Registry, test: Test) -> None:
        """The worker that runs the kernel writes the outputs; this adds the rest."""
        folder = self.of(test)
        assert folder and test.case
        with contextlib.suppress(KregError):  # the test's verdict says why there is no reference
            self.add_workload(folder, prepare(registry, test.case))

    def add_workload(self, folder: Path, workload: Workload) -> None:
        arrays = {f"{name}.input": array for name, array in workload.inputs.items()}
        arrays |= {f"{name}.expected": expected.value for name, expected in workload.expected.items()}
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", storable(array))
