"""Reads registry files and layers them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kreg.core.errors import KregError, suggestion
from kreg.core.files import BUILTIN, is_shipped
from kreg.core.layout import parse_layout
from kreg.registry import inherit
from kreg.registry.catalog import EVERY_EXPR_OP, Registry
from kreg.registry.document import read_document
from kreg.registry.entries import Kernel, Op
from kreg.registry.hooks import find_file
from kreg.registry.inherit import Table
from kreg.registry.modules import forget_changed_modules
from kreg.registry.schema import SCHEMA, KernelTable, LayoutTable, OpTable, check_keys, parse
from kreg.registry.storage import DENSE

DEFAULT_FILE = Path("registry.toml")
# Sections that higher layers parse for themselves; see Registry.sections.
_PASSED_ON = ("fusion", "onnx", "tflite", "tensorflow", "gguf")
_SECTIONS = ("schema", "include", "layout", "op", "quantized", "kernel", "expr_kernel", "grad", *_PASSED_ON)
_MAX_INCLUDE_DEPTH = 32


def load_registry(files: Iterable[Path | str] = ()) -> Registry:
    """The built-in registry, with `files` layered over it; ./registry.toml, if there is one and no `files`."""
    paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | Path) else files)]
    forget_changed_modules()
    registry = Registry()
    _File(registry, BUILTIN / "registry.toml").read()
    for path in paths:
        _File(registry, path / DEFAULT_FILE if path.is_dir() else path).read()
    if not paths and DEFAULT_FILE.is_file() and DEFAULT_FILE.resolve() not in registry.files:
        _read_default(registry)
    return registry


def is_unrelated(document: Table) -> bool:
    """Whether a file has keys, and none is, or looks like, a section that a registry is made of."""
    keys = document.keys() - {"schema"}
    return bool(keys) and not any(suggestion(key, _SECTIONS[1:]) for key in keys)


def _read_default(registry: Registry) -> None:
    """Other tools use the name registry.toml too."""
    document = read_document(DEFAULT_FILE)
    if not is_unrelated(document):
        _File(registry, DEFAULT_FILE).read()
        return
    import logging

    keys = ", ".join(list(document)[:4])
    message = "ignoring ./%s, which is not a kreg registry (its keys are %s); name yours with --registry"
    logging.getLogger("kreg").warning(message, DEFAULT_FILE, keys)


class _File:
    def __init__(self, registry: Registry, path: Path, depth: int = 0) -> None:
        self._registry, self._path, self._depth = registry, path, depth
        self._resolved = path.resolve()
        self._folder = self._resolved.parent
        # The built-in families' expressions and files are checked on first use, and by `kreg check`.
        self._shipped = is_shipped(self._resolved)

    def read(self) -> None:
        registry, path = self._registry, self._path
        if self._resolved in registry.files:
            return
        registry.files.append(self._resolved)
        document = read_document(path)
        if is_unrelated(document):
            keys = ", ".join(list(document)[:4])
            raise KregError(f"{path}: is not a kreg registry: it has the keys {keys}, and no [op.*] or [kernel.*.*]")
        if document.get("schema", SCHEMA) != SCHEMA:
            newer = isinstance(document["schema"], int) and document["schema"] > SCHEMA
            remedy = "upgrade kreg" if newer else f"write schema = {SCHEMA}"
            raise KregError(f"{path}: schema is {document['schema']!r}, and this kreg reads schema {SCHEMA}; {remedy}")
        check_keys(document, _SECTIONS, str(path))
        for included in self._included(document.get("include", [])):
            _File(registry, included, self._depth + 1).read()
        for name, table in self._tables(document.get("layout", {}), "layout"):
            self._add_layout(name, table)
        for section in ("op", "quantized"):
            for name, table in self._tables(document.get(section, {}), section):
                self._add_op(section, name, table)
        for name, table in self._tables(document.get("expr_kernel", {}), "expr_kernel"):
            self._add_kernel(EVERY_EXPR_OP, name, table, f"{path}: expr_kernel.{name}")
        for ops, tables in self._tables(document.get("kernel", {}), "kernel"):
            for name, table in self._tables(tables, f"kernel.{ops}"):
                for op in ops.split() or [ops]:
                    where = f"{path}: kernel.{op}.{name}"
                    self._add_kernel(self._op_name(op, where), name, table, where)
        for section in _PASSED_ON:
            for name, table in self._tables(document.get(section, {}), section):
                registry.sections[section][name] = (table, self._folder, f"{path}: {section}.{name}")
        self._add_derivatives(document.get("grad", {}))

    def _add_derivatives(self, section: Any) -> None:
        if not isinstance(section, dict) or not all(isinstance(hook, str) for hook in section.values()):
            raise KregError(f'{self._path}: grad: each line must be like OP = "file.py:function"')
        for name, hook in section.items():
            self._registry.sections["grad"][name] = ({"hook": hook}, self._folder, f"{self._path}: grad.{name}")

    def _included(self, patterns: Any) -> Iterator[Path]:
        where = f"{self._path}: include"
        if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
            raise KregError(f'{where}: must be a list of file names, such as ["conv.toml"]')
        if patterns and self._depth >= _MAX_INCLUDE_DEPTH:
            raise KregError(f"{where}: includes are limited to {_MAX_INCLUDE_DEPTH} levels")
        for pattern in patterns:
            if "*" not in pattern or Path(pattern).is_absolute():
                yield find_file(pattern, self._folder, where)
                continue
            try:
                yield from sorted(self._path.parent.glob(pattern))
            except ValueError as error:
                raise KregError(f'{where}: "{pattern}": {error}') from None

    def _tables(self, section: Any, key: str) -> Iterable[tuple[str, Any]]:
        if not isinstance(section, dict):
            raise KregError(f"{self._path}: {key}: must hold named tables, as in [{key}.NAME]")
        for name, table in section.items():
            if isinstance(table, list) and table and isinstance(table[0], dict) and name != "launch":
                raise KregError(f"{self._path}: {key}.{name}: write its header in single brackets")
            if not isinstance(table, dict):
                header = f"[{key}{'.OP' * (key == 'kernel')}.NAME]"
                raise KregError(f'{self._path}: {key}: "{name}" must be a table; is a name missing from {header}?')
        return section.items()

    def _add_layout(self, name: str, table: Table) -> None:
        where = f"{self._path}: layout.{name}"
        if name == DENSE:
            raise KregError(f'{where}: "{DENSE}" means no layout; choose another name')
        layout = parse_layout(parse(table, LayoutTable, where).order, f"{where}.order")
        # A new dict, so that kernels declared earlier keep the meaning that the name had then.
        self._registry.layouts = self._registry.layouts | {name: layout}

    def _add_op(self, section: str, name: str, table: Table) -> None:
        registry, where, quantized = self._registry, f"{self._path}: {section}.{name}", section == "quantized"
        ops = registry.quantized_ops if quantized else registry.ops
        if not self._shipped:
            if not name.isidentifier() or not name.isascii():
                raise KregError(f"{where}: an op's name must be one word of letters, digits and _")
            name = next((known for known in ops if known.lower() == name.lower()), name)
        if quantized and table == {"as_stored": True}:
            registry.as_stored.add(name)
            ops.pop(name, None)
            return

        def build(keys: Table) -> Op:
            return Op(name, parse(keys, OpTable, where), self._folder, where, quantized, keys)

        if "like" in table:
            keys = inherit.op_keys(_earlier(table["like"], ops, where), self._folder)
            table = _without(keys, "aliases", "grad") | _without(table, "like")
        if isinstance(table.get("contraction"), str):
            table = inherit.contraction_op(table, where)
        op = build(table)
        if name in ops and not self._shipped:
            if inherit.is_same_op(ops[name], op):
                op = build(inherit.restated_op(ops[name], op))
            else:
                registry.drop_kernels(name, quantized)
        if not self._shipped:
            op.validate()
        ops[name] = op
        if op.table.contraction:
            self._add_kernel(name, "tiled", {"contraction": op.table.contraction}, where)

    def _op_name(self, name: str, where: str) -> str:
        if self._shipped:
            return name  # its op may be in a family that loads later
        if op := self._registry.find(name) or self._registry.find(name, quantized=True):
            return op.name
        hint = suggestion(name, self._registry.ops)
        raise KregError(f'{where}: unknown op "{name}"{hint}; a new one is declared with [op.{name}]')

    def _add_kernel(self, op: str, name: str, table: Table, where: str) -> None:
        def build(keys: Table) -> Kernel:
            return Kernel(op, name, parse(keys, KernelTable, where), self._folder, where, keys, self._registry.layouts)

        borrows = "like" in table
        if borrows:
            known = {str(kernel): kernel for kernel in self._declared()}
            keys = inherit.kernel_keys(_earlier(table["like"], known, where))
            # That a source takes open sizes says nothing of another.
            table = (_without(keys, "open_sizes") if "source" in table else keys) | _without(table, "like")
        kernel = build(inherit.contraction_kernel(table) if "contraction" in table else table)
        if not self._shipped:
            if not borrows and not kernel.table.contraction and (owner := self._owner_of_source(kernel)):
                kernel = build(inherit.held_to_source(owner, kernel))
            kernel.validate()
            kernel.validate_layouts(self._registry.find(op, kernel.table.quantized))
        self._registry.add_kernel(kernel)

    def _declared(self) -> Iterator[Kernel]:
        return (kernel for kernels in self._registry.declared_kernels.values() for kernel in kernels.values())

    def _owner_of_source(self, kernel: Kernel) -> Kernel | None:
        """The op's kernel whose built-in source this one names too; the one that it replaces, if there are several."""
        if not is_shipped(kernel.path):
            return None
        source = inherit.kernel_keys(kernel)["source"]
        owners = [k for k in self._registry.kernels(kernel.op) if inherit.kernel_keys(k)["source"] == source]
        return min(owners, key=lambda owner: owner.name != kernel.name, default=None)


def _earlier(like: object, known: dict[str, Any], where: str) -> Any:
    if not isinstance(like, str) or like not in known:
        raise KregError(f'{where}.like: no earlier entry is named "{like}"{suggestion(str(like), known)}')
    return known[like]


def _without(table: Table, *keys: str) -> Table:
    return {name: value for name, value in table.items() if name not in keys}
