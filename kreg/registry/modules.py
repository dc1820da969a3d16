"""Imports the Python files that registries name."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType

from kreg.core.errors import KregError
from kreg.core.files import TEMPLATES

_USER = "kreg_user_"
_packages: dict[Path, str] = {TEMPLATES: "kreg_templates"}
_imported: dict[Path, bytes] = {}  # users' files, as they were when this process ran them


class _SourceOnly(importlib.machinery.SourceFileLoader):
    """Python trusts a .pyc whose source has the same size and the same second, so a quick edit would be missed."""

    def get_code(self, fullname: str) -> CodeType:
        _imported[Path(self.path)] = source = self.get_data(self.path)
        return compile(source, self.path, "exec", dont_inherit=True)


class _UserFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for folder in (path or ()) if name.startswith(_USER) else ():
            if spec := importlib.machinery.FileFinder(folder, (_SourceOnly, [".py"])).find_spec(name):
                return spec
        return None


def load_module(path: Path) -> ModuleType:
    """Imports a file as part of a package rooted at its templates folder, so that relative imports work."""
    root = next((folder for folder in path.parents if folder.name == "templates"), path.parent)
    if "." in "".join(path.relative_to(root).parent.parts):
        root = path.parent
    package = _packages.setdefault(root, f"{_USER}{len(_packages)}")
    if package not in sys.modules:
        if root != TEMPLATES and _UserFinder not in sys.meta_path:
            sys.meta_path.insert(0, _UserFinder)
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        return importlib.import_module(".".join([package, *path.relative_to(root).with_suffix("").parts]))
    except (Exception, SystemExit) as error:
        raise KregError(f"{place_in(path, error)}: cannot be imported: {_cause(path, error)}") from error


def _cause(path: Path, error: BaseException) -> str:
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError) and (path.parent / f"{error.name}.py").is_file():
        return f"{cause}; import a file beside it with `from . import {error.name}`"
    return cause


def place_in(path: Path, error: BaseException) -> str:
    """The innermost line of the file that an exception passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}:{lines[-1]}" if lines else str(path)


def imported_user_files() -> dict[Path, bytes]:
    return dict(_imported)


def forget_changed_modules() -> None:
    """Makes the next use import users' files afresh, if any has changed since this process ran it."""
    if all(path.is_file() and path.read_bytes() == source for path, source in imported_user_files().items()):
        return
    _imported.clear()
    for name in [name for name in sys.modules if name.startswith(_USER)]:
        del sys.modules[name]
