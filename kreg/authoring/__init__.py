"""For those who write kernels: `kreg new`, `kreg check`, and access to the built-in templates' Python."""

from types import ModuleType


def shipped_module(path: str) -> ModuleType:
    """A Python file of the built-in templates, such as "gemm/view.py", for use in your own op's functions."""
    from kreg.core.files import TEMPLATES
    from kreg.registry.hooks import find_file
    from kreg.registry.modules import load_module

    return load_module(find_file(path, TEMPLATES, "shipped_module"))
