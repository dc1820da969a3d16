"""A registry of OpenCL neural-network kernels. docs/api.md names the public interface."""

import importlib
from typing import Any

from kreg.core.errors import KregError, Unsupported

__version__ = "0.1.0"
__all__ = ["KregError", "Unsupported", "__version__"]


def __getattr__(name: str) -> Any:
    # The API loads NumPy and the OpenCL drivers, which `kreg --help` must not wait for.
    if name.startswith("_"):
        raise AttributeError(name)
    exports = importlib.import_module("kreg.api").EXPORTS
    if name not in exports:
        raise AttributeError(f"module 'kreg' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(exports[name]), name)
    return value
