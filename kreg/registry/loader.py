"""Reads registry files and layers them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomli

from kreg.core.errors import KregError, suggestion
from kreg.core.files import BUILTIN, read_text
from kreg.registry.catalog import EVERY_EXPR_OP, Registry
from kreg.registry.entries import Kernel, Op
from kreg.registry.hooks import find_file
from kreg.registry.schema import SCHEMA, KernelTable, OpTable, check_keys, parse

# Sections that higher layers parse for themselves; see Registry.sections.
_PASSED_ON = ("fusion", "onnx", "tflite")
_SECTIONS = ("schema", "include", "op", "quantized", "kernel", "expr_kernel", *_PASSED_ON)


def load_registry(files: Iterable[Path | str] = ()) -> Registry:
    """The built-in registry, with `files` layered over it; ./registry.toml, if there is one and no `files`."""
    paths = [Path(file) for file in files] or [path for path in [Path("registry.toml")] if path.is_file()]
    registry = Registry()
    _read(registry, BUILTIN / "registry.toml", builtin=True)
    for path in paths:
        _read(registry, path, builtin=False)
    return registry


def _read(registry: Registry, path: Path, builtin: bool) -> None:
    if path.resolve() in registry.files:
        return
    registry.files.append(path.resolve())
    try:
        document = tomli.loads(read_text(path))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise KregError(f"{path}: not valid TOML: {error}") from None
    check_keys(document, _SECTIONS, str(path))
    if document.get("schema", SCHEMA) != SCHEMA:
        raise KregError(f"{path}: schema is {document['schema']!r}, and this kreg reads schema {SCHEMA}")
    folder = path.resolve().parent
    for included in _included(document.get("include", []), path):
        _read(registry, included, builtin)
    for section, ops in (("op", registry.ops), ("quantized", registry.quantized_ops)):
        for name, table in _tables(document.get(section, {}), f"{path}: {section}"):
            where = f"{path}: {section}.{name}"
            ops[name] = Op(name, parse(table, OpTable, where), folder, where, section == "quantized")
    kernels = [(EVERY_EXPR_OP, "expr_kernel", document.get("expr_kernel", {}))]
    kernels += [(op, f"kernel.{op}", tables) for op, tables in _tables(document.get("kernel", {}), f"{path}: kernel")]
    for op, key, tables in kernels:
        for name, table in _tables(tables, f"{path}: {key}"):
            where = f"{path}: {key}.{name}"
            parsed = parse(_inherit(registry, table, where), KernelTable, where)
            kernel = Kernel(op if builtin else _op_name(registry, op, where), name, parsed, folder, where)
            if not builtin:
                kernel.validate()
            registry.add_kernel(kernel)
    for section in _PASSED_ON:
        for name, table in _tables(document.get(section, {}), f"{path}: {section}"):
            registry.sections[section][name] = (table, folder, f"{path}: {section}.{name}")


def _included(patterns: Any, path: Path) -> Iterator[Path]:
    if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
        raise KregError(f"{path}: include: must be a list of file names")
    for pattern in patterns:
        if "*" in pattern and not Path(pattern).is_absolute():
            yield from sorted(path.parent.glob(pattern))
        else:
            yield find_file(pattern, path.resolve().parent, f"{path}: include")


def _tables(section: Any, where: str) -> Iterable[tuple[str, Any]]:
    if not isinstance(section, dict):
        raise KregError(f"{where}: must hold named tables")
    for name, table in section.items():
        if not isinstance(table, dict):
            raise KregError(f'{where}: "{name}" must be a table; is a name missing from the [header]?')
    return section.items()


def _op_name(registry: Registry, name: str, where: str) -> str:
    if name == EVERY_EXPR_OP:
        return name
    if op := registry.find(name) or registry.find(name, quantized=True):
        return op.name
    hint = suggestion(name, registry.ops) or f"; declare it with [op.{name}]"
    raise KregError(f'{where}: unknown op "{name}"{hint}')


def _inherit(registry: Registry, table: dict[str, Any], where: str) -> dict[str, Any]:
    """Fills in the keys that `like = "Op.kernel"` borrows from an earlier entry."""
    if "like" not in table:
        return table
    known = {str(kernel): kernel for kernels in registry.declared_kernels.values() for kernel in kernels.values()}
    like = str(table["like"])
    if like not in known:
        raise KregError(f'{where}.like: no earlier kernel is named "{like}"{suggestion(like, known)}')
    base = known[like]
    source = f"{base.path}:{base.builder.name}" if base.builder else str(base.path)
    own = {key: value for key, value in table.items() if key != "like"}
    return msgspec.json.decode(msgspec.json.encode(base.table)) | {"source": source} | own
