"""Plans for kernels that a Python function builds with loopy."""

import contextlib
import importlib.metadata
import re
import sys
import threading
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from kreg import __version__
from kreg.codegen.builder import PlanBuilder
from kreg.core.digest import digest
from kreg.core.errors import BuildError, KregError
from kreg.core.files import TEMPLATES, is_shipped
from kreg.core.plan import Program, Scalar
from kreg.core.problem import Config
from kreg.registry import Kernel
from kreg.registry.modules import imported_user_files
from kreg.store.blobs import BlobCache

_LOOPY_LOCK = threading.Lock()  # isl's default context is not thread-safe


class Generated(msgspec.Struct):
    source: str
    entry: str
    args: list[str | Scalar]
    items: list[int]
    local: list[int]
    depends: dict[str, str] = {}  # the digest of each file of the user's that was imported at the time


class _Diverted:
    """Sends this thread's printing to standard error. loopy prints a kernel that it rejects, which would spoil JSON."""

    def __init__(self) -> None:
        self._thread, self._stdout = threading.get_ident(), sys.stdout

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if threading.get_ident() == self._thread else self._stdout, name)


@cache
def _loopy_version() -> str:
    return importlib.metadata.version("loopy")


def generate(builder: PlanBuilder, kernel: Kernel, config: Config) -> None:
    assert kernel.builder
    # Importing loopy and running it take a second, so its output is cached by all the Python it could depend on.
    shipped = is_shipped(kernel.path)
    code = _shipped_code(kernel.path.parent) if shipped else str(kernel.path)
    op = builder.registry.op_of(builder.problem)
    sizes = op.shape.path.read_bytes() if op.shape else None
    about = (kernel.table, op.table, builder.problem, dict(config), builder.device)
    sources, key = BlobCache("sources"), digest(code, sizes, about, _loopy_version(), __version__)
    cached = sources.get(key)
    result = msgspec.json.decode(cached, type=Generated) if cached else None
    if result is None or not all(_is_unchanged(Path(path), known) for path, known in result.depends.items()):
        result = _build(builder, kernel, config)
        if not (shipped and is_shipped(op.folder)):
            result.depends = {str(path): digest(text) for path, text in imported_user_files().items()}
        sources.put(key, msgspec.json.encode(result))
    builder.add_launch(result.entry, result.args, result.items, result.local, once=False)
    builder.add_program(Program(result.source, kernel.table.options))


@cache
def _shipped_code(folder: Path) -> str:
    return digest([path.read_bytes() for path in sorted({*folder.glob("*.py"), *(TEMPLATES / "lib").glob("*.py")})])


def _is_unchanged(path: Path, known: str) -> bool:
    return path.is_file() and digest(path.read_bytes()) == known


def _build(builder: PlanBuilder, kernel: Kernel, config: Config) -> Generated:
    assert kernel.builder
    scope = builder.scope | dict(config)
    with _LOOPY_LOCK, warnings.catch_warnings(), contextlib.redirect_stdout(_Diverted()):
        warnings.simplefilter("ignore")
        try:
            return _translate(kernel.builder(scope), scope, set(builder.buffers))
        except KregError:
            raise
        except Exception as error:
            raise BuildError(f"{kernel.where}: loopy: {type(error).__name__}: {error}") from error


def _translate(unit: Any, scope: dict[str, Any], buffers: set[str]) -> Generated:
    import loopy
    from pymbolic import evaluate

    if not isinstance(unit, loopy.TranslationUnit):
        raise TypeError("the function must return a loopy kernel; one that computes the result needs host = true")
    unit = loopy.preprocess_program(unit.copy(target=loopy.OpenCLTarget()))
    entry = unit.default_entrypoint.copy(target=unit.target)
    unit = unit.with_kernel(entry)
    source = loopy.generate_code_v2(unit).device_code()
    signatures = re.findall(r"__kernel void (?:__attribute__ \(\(.*?\)\)\) )?(\w+)\((.*?)\)", source)
    if len(signatures) != 1:
        raise ValueError(f"the function must give one kernel, not {len(signatures)}")
    name, parameters = signatures[0]
    args: list[str | Scalar] = []
    for arg in (re.findall(r"\w+", parameter)[-1] for parameter in parameters.split(",")):
        if arg not in buffers and not isinstance(scope.get(arg), int | float):
            raise ValueError(f'its argument "{arg}" is neither a tensor nor a named size of the op')
        args.append(arg if arg in buffers else Scalar(entry.arg_dict[arg].dtype.numpy_dtype.name, scope[arg]))
    bounds = entry.get_grid_size_upper_bounds_as_exprs(unit.callables_table)
    rank = max(1, *map(len, bounds))
    groups, local = ([int(evaluate(size, scope)) for size in sizes] + [1] * (rank - len(sizes)) for sizes in bounds)
    return Generated(source, name, args, [count * size for count, size in zip(groups, local, strict=True)], local)
