"""Captures TensorFlow and Keras models. This module runs in the caller's process, and its siblings in the child's.

A model of any format is loaded as a `Program`, whose graph is interpreted one op at a time with TensorFlow's own
kernels. No graph optimiser gets to rewrite what is recorded, and no op with side effects is ever run.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from kreg.core.case import Arrays
from kreg.core.errors import KregError
from kreg.core.process import Died
from kreg.frameworks.formats import Source
from kreg.frameworks.process import tensorflow_process
from kreg.frameworks.request import Request


class NeedsOneDnn(KregError):
    """TensorFlow's plain CPU kernel does not take this op's layout or dilations."""


def capture(source: Source, request: Request, path: Path, compress: bool = False) -> None:
    _in_child("write_pack", source, request, path, compress)


def fetch(source: Source, request: Request, names: Sequence[str]) -> tuple[Arrays, list[str]]:
    """The named tensors of one run, and what had to be assumed."""
    return _in_child("fetch", source, request, names)


def _in_child(job: str, source: Source, request: Request, *args: Any) -> Any:
    def attempt(**environment: str) -> Any:
        child = tensorflow_process(f"capturing {request.model}", KERAS_BACKEND="tensorflow", **environment)
        with contextlib.closing(child):
            try:
                return child.call(_serve, job, source, request, *args)
            except Died as error:
                raise KregError(f"{request.model}: TensorFlow stopped while capturing it: {error}") from None

    try:
        return attempt()
    except NeedsOneDnn:
        return attempt(TF_ENABLE_ONEDNN_OPTS="1")


def _serve(job: str, *args: Any) -> Any:
    from kreg.frameworks.tf import jobs

    return on_deep_stack(getattr(jobs, job), *args)


def on_deep_stack(function: Callable[..., Any], *args: Any) -> Any:
    """The interpreter recurses once for each op on the graph's longest path."""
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
