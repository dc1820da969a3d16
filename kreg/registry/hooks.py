"""Finds the files that a registry names, and calls its `file.py:function` hooks."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kreg.core.errors import EntryError, KregError, suggestion
from kreg.core.files import TEMPLATES, is_shipped
from kreg.core.size import FixedSizeNeeded
from kreg.registry.modules import load_module, place_in

__all__ = ["Hook", "find_file", "load_module"]


def find_file(name: str, folder: Path, where: str) -> Path:
    """Looks beside the registry file, then in its templates/ folder, then among the built-in templates."""
    if not name.isprintable():
        raise EntryError.at(where, f"{name!r} has a control character; write paths with /, not \\")
    name = name.replace("\\", "/")
    # os.path answers False, where pathlib raises, for a name that is too long or a folder that is closed.
    for base in (folder, folder / "templates", TEMPLATES):
        if os.path.isfile(base / name):  # noqa: PTH113
            return (base / name).resolve()
    nearby = [(base / name).parent for base in (folder, folder / "templates", TEMPLATES)]
    hint = suggestion(Path(name).name, [file for place in nearby for file in next(os.walk(place), ([], [], []))[2]])
    raise EntryError.at(where, f'there is no file "{name}" in {folder}{hint}')


@dataclass(frozen=True)
class Hook:
    """A function that is passed, by name, just the values that its parameters ask for."""

    path: Path
    name: str
    where: str
    given: tuple[tuple[str, Any], ...] = ()  # values that it can ask for in every call

    @staticmethod
    def named(text: str, folder: Path, where: str, **given: Any) -> "Hook":
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise EntryError.at(where, f'"{text}" must have the form "file.py:function"')
        return Hook(find_file(file, folder, where), name, where, tuple(given.items()))

    @cached_property
    def function(self) -> Callable[..., Any]:
        module = load_module(self.path)
        if not callable(getattr(module, self.name, None)):
            hint = suggestion(self.name, (name for name, value in vars(module).items() if callable(value)))
            raise EntryError.at(self.where, f'{self.path} has no function "{self.name}"{hint}')
        return getattr(module, self.name)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(getattr(self.function, "py_func", self.function)).parameters

    def require_fixed_sizes(self, are_open: Callable[[], bool]) -> None:
        """A user's hook was written for whole numbers, unless its file says otherwise."""
        if not (is_shipped(self.path) or getattr(load_module(self.path), "OPEN_SIZES", False)) and are_open():
            raise FixedSizeNeeded(f"{self.path.name} does not set OPEN_SIZES = True")

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        scope = {**scope, **dict(self.given)} if self.given else scope
        arguments: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments = dict(scope)
            elif name in scope:
                arguments[name] = scope[name]
            elif parameter.default is parameter.empty:
                hint = suggestion(name, scope) or f"; it can ask for {', '.join(sorted(scope))}"
                raise EntryError.at(self.where, f'{self.name}() asks for "{name}", which is unknown{hint}')
        try:
            return self.function(**arguments)
        except (KregError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise EntryError.at(self.where, f"{place_in(self.path, error)}: {type(error).__name__}: {error}") from error
