"""The process in which TensorFlow runs. It never shares one with an OpenCL driver."""

import contextlib
import importlib.metadata
import importlib.util
from functools import cache

from kreg.core.errors import KregError
from kreg.core.process import Child

# oneDNN's rewrites change which tensors can be fetched, and their values.
_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": "-1"}


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@cache
def tensorflow_version() -> str:
    """Without importing it; empty if it is not installed."""
    for distribution in ("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tensorflow-macos", "tf-nightly"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(distribution)
    return ""


def tensorflow_process(purpose: str, **environment: str) -> Child:
    if not has_tensorflow():
        raise KregError(f'{purpose} needs TensorFlow: run `pip install ".[tf]"` in kreg\'s checkout')
    return Child(_ENVIRONMENT | environment)
