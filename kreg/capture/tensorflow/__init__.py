"""Captures TensorFlow and Keras models. This module runs in the caller's process, and its siblings in the child's.

A model of any format is imported as a graph, which is then run one op at a time with TensorFlow's own kernels.
No graph optimiser gets to rewrite what is recorded, and no op with side effects is ever run.
"""

import contextlib
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from kreg.core.errors import KregError
from kreg.core.process import Died
from kreg.frameworks.formats import ModelFiles
from kreg.frameworks.process import tensorflow_process
from kreg.frameworks.request import Request


def capture(
    source: ModelFiles, request: Request, path: Path, compress: bool = False, resizable: bool | None = None
) -> None:
    _in_child("write_pack", source, request, path, compress, resizable)


def fetch(source: ModelFiles, request: Request, path: Path) -> None:
    """Writes a pack that holds only the request's outputs."""
    _in_child("write_outputs", source, request, path)


def import_model(source: ModelFiles, request: Request) -> bytes:
    """A pickled ImportedModel."""
    with tempfile.TemporaryDirectory() as folder:
        _in_child("write_model", source, request, Path(folder) / "model")
        return (Path(folder) / "model").read_bytes()


def _in_child(job: str, source: ModelFiles, request: Request, *args: Any) -> None:
    with contextlib.closing(tensorflow_process(f"reading {request.model}", KERAS_BACKEND="tensorflow")) as child:
        try:
            failure = child.call(_serve, job, source, request, *args)
        except Died as error:
            failure = f"TensorFlow stopped while reading it: {error}"
    if failure:
        raise KregError(f"{request.model}: {failure.removeprefix(f'{request.model}: ')}")


def _serve(job: str, *args: Any) -> str | None:
    """Gives a failure as text: unpickling the exception and its causes would import TensorFlow into the caller."""
    from kreg.capture.tensorflow import jobs
    from kreg.frameworks.tf.trace import brief

    try:
        on_deep_stack(getattr(jobs, job), *args)
    except KregError as error:
        return str(error)
    except Exception as error:  # a damaged model can trip any part of TensorFlow, or of the importer
        return f"cannot be read: {type(error).__name__}: {brief(error)}"
    return None


def on_deep_stack(function: Callable[..., Any], *args: Any) -> Any:
    """The importer recurses once for each op on the graph's longest path."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    sys.setrecursionlimit(1_000_000)
    threading.stack_size(512 << 20)
    threading.Thread(target=run, daemon=True).start()
    threading.stack_size(0)
    return future.result()
