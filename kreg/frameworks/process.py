"""The process in which TensorFlow runs. It never shares one with an OpenCL driver."""

import importlib.util

from kreg.core.errors import KregError
from kreg.core.process import Child

# oneDNN's rewrites change which tensors can be fetched, and their values.
_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": "-1"}


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def tensorflow_process(purpose: str, **environment: str) -> Child:
    if not has_tensorflow():
        raise KregError(f'{purpose} needs TensorFlow: run `pip install ".[tf]"` in kreg\'s checkout')
    return Child(_ENVIRONMENT | environment)
