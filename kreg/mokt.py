"""The interface of MOKT 0.9 (Master of Kernel Testing), on kreg's parts. docs/mokt.md lists the differences."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from kreg.capture.models import open_tensors
from kreg.check.compare import clusters
from kreg.core.case import Array
from kreg.core.errors import BuildError, KregError
from kreg.core.files import read_text
from kreg.runtime.devices import pick_device
from kreg.runtime.direct import build_kernel, profiling_session
from kreg.runtime.session import DriverError

__all__ = ["TestData", "TestEnvironment", "test_kernel_from_file"]

Sizes = Sequence[int]
OutputDefs = Sequence[tuple[int, Any]]
_UNWRITTEN = 0xFF  # as a float, a NaN
_MARGIN = 4096  # bytes after each output, where an overrun shows


class TestData:
    """Decorates a function, which is then passed `test_data`: the tensors of `tf_values`, all from one run."""

    __test__ = False

    def __init__(
        self, tf_checkpoint_dir: str | PathLike[str], tf_values: Mapping[Any, str], *, inputs: Sequence[str] = ()
    ) -> None:
        arrays = open_tensors(Path(tf_checkpoint_dir), list(tf_values.values()), inputs)
        self.test_data = {key: arrays[name].copy() for key, name in tf_values.items()}

    def __call__(self, test_fn: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test_fn)
        def supplied(*args: Any, **kwargs: Any) -> Any:
            return test_fn(*args, **kwargs | {"test_data": self.test_data})

        # pytest would otherwise look for a fixture named test_data.
        signature = inspect.signature(test_fn)
        others = [parameter for parameter in signature.parameters.values() if parameter.name != "test_data"]
        supplied.__signature__ = signature.replace(parameters=others)  # type: ignore[attr-defined]
        return supplied


class TestEnvironment:
    """A pyopencl context and profiling queue, on the device that KREG_DEVICE names, or else the best one."""

    __test__ = False

    def __init__(self) -> None:
        self._session = profiling_session(pick_device())
        self.context, self.cmd_queue = self._session.context, self._session.queue

    def kernel_from_file(self, src_path: str | PathLike[str], kernel_name: str) -> Any:
        try:
            return build_kernel(self._session, read_text(Path(src_path)), kernel_name)
        except BuildError as error:
            raise BuildError(f"{src_path}: {error}") from None

    def output_defs(self, expected_outputs: Sequence[Array]) -> list[tuple[int, Any]]:
        return [(array.size, array.dtype.type) for array in expected_outputs]

    def run_kernel(
        self,
        kernel: Any,
        inputs: Sequence[Array],
        output_defs: OutputDefs,
        global_size: Sizes,
        local_size: Sizes | None,
    ) -> tuple[Any, list[Array]]:
        """Passes the inputs and then the outputs as buffers. Returns the launch's event, and the flat outputs."""
        if kernel.num_args != len(inputs) + len(output_defs):
            given = f"{len(inputs)} inputs and {len(output_defs)} outputs"
            raise KregError(f"{kernel.function_name} takes {kernel.num_args} arguments, not {given}")
        sizes = [length * np.dtype(dtype).itemsize for length, dtype in output_defs]
        blanks = [np.full(size + _MARGIN, _UNWRITTEN, np.uint8) for size in sizes]
        buffers = [self._buffer(np.asarray(array)) for array in (*inputs, *blanks)]
        try:
            event = kernel(self.cmd_queue, global_size, local_size, *buffers)
        except DriverError as error:
            launch = f"global size {global_size} and local size {local_size}"
            raise KregError(f"{kernel.function_name} cannot be launched with {launch}: {error}") from None
        outputs = self.copy_outputs(event, output_defs, buffers[len(inputs) :])
        for index, (buffer, size) in enumerate(zip(buffers[len(inputs) :], sizes, strict=True)):
            if (self._session.download(buffer, "uint8", (_MARGIN,), size) != _UNWRITTEN).any():
                raise AssertionError(f"{kernel.function_name} wrote past the end of output {index}")
        return event, outputs

    def copy_outputs(self, exec_event: Any, output_defs: OutputDefs, output_buffers: Sequence[Any]) -> list[Array]:
        exec_event.wait()
        return [
            self._session.download(buffer, np.dtype(dtype).name, (length,))
            for (length, dtype), buffer in zip(output_defs, output_buffers, strict=True)
        ]

    def _buffer(self, array: Array) -> Any:
        buffer = self._session.allocate(array.nbytes)
        self._session.upload(buffer, array)
        return buffer


def test_kernel_from_file(
    src_path: str | PathLike[str],
    kernel_name: str,
    inputs: Sequence[Array],
    expected_outputs: Sequence[Array],
    global_size: Sizes,
    local_size: Sizes | None,
    *,
    rtol: float = 1e-5,
    atol: float | None = None,
) -> None:
    """Raises AssertionError on a mismatch. `atol` defaults to a millionth of each output's largest value."""
    if not any(array.size for array in expected_outputs):
        raise KregError("expected_outputs is empty, so there is nothing to test")
    environment = TestEnvironment()
    kernel = environment.kernel_from_file(src_path, kernel_name)
    definitions = environment.output_defs(expected_outputs)
    event, outputs = environment.run_kernel(kernel, inputs, definitions, global_size, local_size)
    print(f"{kernel_name} ran in {(event.profile.end - event.profile.start) / 1000:.1f} us")
    for index, (actual, expected) in enumerate(zip(outputs, expected_outputs, strict=True)):
        _compare(f"{kernel_name}: output {index}", actual.reshape(expected.shape), expected, rtol, atol)
        print(f"output {index} matches")


test_kernel_from_file.__test__ = False  # type: ignore[attr-defined]


def _compare(name: str, actual: Array, expected: Array, rtol: float, atol: float | None) -> None:
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    if atol is None:
        atol = 1e-6 * float(np.max(np.abs(want), where=np.isfinite(want), initial=0))
    is_exact = expected.dtype.kind in "biu"
    wrong = actual != expected if is_exact else ~np.isclose(got, want, rtol, atol, equal_nan=True)
    if wrong.any():
        with np.errstate(invalid="ignore"):
            distances = np.where(wrong, np.nan_to_num(np.abs(got - want), nan=np.inf), -1)
        worst = tuple(int(index) for index in np.unravel_index(distances.argmax(), wrong.shape))
        raise AssertionError(
            f"{name}: {wrong.sum()} of {wrong.size} elements differ; the worst is {list(worst)}: "
            f"expected {want[worst]:.9g}, got {got[worst]:.9g}; {clusters(wrong)}"
        )
