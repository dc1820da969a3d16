"""Finds the files that a registry names, and calls its `file.py:function` hooks."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from kreg.core.digest import digest
from kreg.core.errors import KregError, suggestion
from kreg.core.files import TEMPLATES


def find_file(name: str, folder: Path, where: str) -> Path:
    """Looks beside the registry file, then in its templates/ folder, then among the built-in templates."""
    for base in (folder, folder / "templates", TEMPLATES):
        if (base / name).is_file():
            return (base / name).resolve()
    nearby = (folder / name).parent
    hint = suggestion(Path(name).name, [path.name for path in nearby.iterdir()]) if nearby.is_dir() else ""
    raise KregError(f'{where}: there is no file "{name}" in {folder}{hint}')


def load_module(path: Path) -> ModuleType:
    """Imports a file as part of a package rooted at its templates folder, so that relative imports work."""
    root = next((folder for folder in path.parents if folder.name == "templates"), path.parent)
    package = "kreg_templates" if root == TEMPLATES else f"kreg_user_{digest(str(root), length=12)}"
    if package not in sys.modules:
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        return importlib.import_module(".".join([package, *path.relative_to(root).with_suffix("").parts]))
    except Exception as error:
        raise KregError(f"{path}: cannot be imported: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Hook:
    """A function that is passed, by name, just the values that its parameters ask for."""

    path: Path
    name: str
    where: str

    @staticmethod
    def named(text: str, folder: Path, where: str) -> "Hook":
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise KregError(f'{where}: "{text}" must have the form "file.py:function"')
        return Hook(find_file(file, folder, where), name, where)

    @cached_property
    def function(self) -> Callable[..., Any]:
        module = load_module(self.path)
        if not hasattr(module, self.name):
            hint = suggestion(self.name, vars(module))
            raise KregError(f'{self.where}: {self.path} has no function "{self.name}"{hint}')
        return getattr(module, self.name)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(getattr(self.function, "py_func", self.function)).parameters

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        arguments: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments = dict(scope)
            elif name in scope:
                arguments[name] = scope[name]
            elif parameter.default is parameter.empty:
                hint = suggestion(name, scope) or f"; it can ask for {', '.join(sorted(scope))}"
                raise KregError(f'{self.where}: {self.name}() asks for "{name}", which is unknown{hint}')
        try:
            return self.function(**arguments)
        except (KregError, MemoryError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((frame for frame in reversed(frames) if frame.filename == str(self.path)), frames[-1])
            place = f"{frame.filename}:{frame.lineno}"
            raise KregError(f"{self.where}: {place}: {type(error).__name__}: {error}") from error
