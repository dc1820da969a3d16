"""Ops and kernels, as the rest of kreg sees them."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from kreg.core.dtypes import DTYPE_GROUPS, DTYPES
from kreg.core.errors import KregError, suggestion
from kreg.core.expr import Expr
from kreg.core.problem import freeze
from kreg.registry.hooks import Hook, find_file
from kreg.registry.schema import KernelTable, OpTable
from kreg.registry.space import Space

T = TypeVar("T")
MAX_TUNABLES = 64
MAX_VALUES = 1024
_MAGNITUDES = ("output", "linear", "unknown")


def _dtypes(names: Iterable[str], where: str) -> tuple[str, ...]:
    known = [*DTYPES, *DTYPE_GROUPS]
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or f"; the types are {', '.join(known)}"
            raise KregError(f'{where}.dtypes: unknown type "{name}"{hint}')
    if not names:
        raise KregError(f"{where}.dtypes: lists no type")
    return tuple(dict.fromkeys(dtype for name in names for dtype in DTYPE_GROUPS.get(name, (name,))))


def _exprs(texts: str | Iterable[str], where: str) -> tuple[Expr, ...]:
    return tuple(Expr(text, where) for text in ([texts] if isinstance(texts, str) else texts))


class Op:
    """What an op computes. `table` holds its registry keys as written."""

    def __init__(self, name: str, table: OpTable, folder: Path, where: str, quantized: bool = False) -> None:
        self.name, self.table, self.folder, self.where, self.quantized = name, table, folder, where, quantized
        self.dtypes = _dtypes(table.dtypes, where)
        self.attrs: dict[str, Any] = freeze(table.attrs)
        # Kernel name to TensorFlow's argument name. An entry that gives none is matched to TensorFlow by position.
        self.inputs: dict[str, str] = dict.fromkeys(self._implied_inputs(), "") | (table.inputs or {})
        self.accepts = _exprs(table.accepts, f"{where}.accepts")
        self.shape, self.ref = self._hook("shape", table.shape), self._hook("ref", table.ref)
        self.samples, self.from_row = self._hook("samples", table.samples), self._hook("table", table.table)
        magnitude = table.error.magnitude
        self.magnitude = None if magnitude in _MAGNITUDES else self._hook("error.magnitude", magnitude)
        self.terms = Expr(table.error.terms, f"{where}.error.terms")
        self.flops = None if table.flops is None else Expr(table.flops, f"{where}.flops")
        self.domain = {
            name: (Expr(low, f"{where}.domain"), Expr(high, f"{where}.domain"))
            for name, (low, high) in table.domain.items()
        }
        self.typed_by = table.typed_by or next(iter(self.inputs), table.outputs[0])
        names = [*self.inputs, *table.outputs]
        for key in ("lists", "optional", "weights", "domain", "input_dtypes"):
            for tensor in getattr(table, key):
                if tensor not in names:
                    raise KregError(f'{where}.{key}: "{tensor}" is not one of its tensors{suggestion(tensor, names)}')

    def _hook(self, key: str, text: str | None) -> Hook | None:
        return Hook.named(text, self.folder, f"{self.where}.{key}") if text else None

    def _implied_inputs(self) -> tuple[str, ...]:
        if self.table.inputs is not None:
            return ()
        words = set(re.findall(r"\b[A-Za-z_]\w*", str(self.table.expr or "x")))
        if "x" in words:
            return ("x",)
        if words & {"a", "b"}:
            return ("a", "b")
        raise KregError(f"{self.where}.expr: must use x (one input), or a and b (two); or name the `inputs`")

    def expr_for(self, dtype: str) -> str:
        """An `expr` table picks by type name, then by "float" or "int"."""
        expr = self.table.expr
        if isinstance(expr, dict):
            expr = expr.get(dtype) or expr.get("float" if DTYPES[dtype].is_float else "int")
        if not expr:
            raise KregError(f"{self.where}.expr: has no expression for {dtype}")
        return expr

    def flatten(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Spells each list `x` as x0, x1, ..."""
        flat = {}
        for name, value in values.items():
            if name in self.table.lists:
                flat.update({f"{name}{index}": item for index, item in enumerate(value)})
            else:
                flat[name] = value
        return flat

    def group(self, flat: Mapping[str, T]) -> dict[str, Any]:
        """Adds the lists that `flatten` took apart, and None for each optional input that is absent."""
        grouped: dict[str, Any] = dict.fromkeys(self.table.optional) | dict(flat)
        for name in self.table.lists:
            if items := [flat[key] for index in range(len(flat)) if (key := f"{name}{index}") in flat]:
                grouped[name] = items
        return grouped


class Kernel:
    """One implementation of an op. `table` holds its registry keys as written."""

    def __init__(self, op: str, name: str, table: KernelTable, folder: Path, where: str) -> None:
        self.op, self.name, self.table, self.folder, self.where = op, name, table, folder, where
        self.dtypes = _dtypes(table.dtypes, where)
        self.builder = Hook.named(table.source, folder, f"{where}.source") if ".py:" in table.source else None
        self.path = self.builder.path if self.builder else find_file(table.source, folder, f"{where}.source")
        self.kind = "python" if self.builder else "mako" if self.path.suffix == ".mako" else "raw"
        if self.kind == "raw" and not table.launch:
            raise KregError(f"{where}: an OpenCL file needs a `launch` list; only templates declare their own")
        if self.kind != "raw" and (table.launch or table.scratch or table.packed):
            raise KregError(f"{where}: `launch`, `scratch` and `packed` are for plain OpenCL files only")
        if len(table.tune) > MAX_TUNABLES:
            raise KregError(f"{where}.tune: has {len(table.tune)} tunables; the limit is {MAX_TUNABLES}")
        for tunable, values in table.tune.items():
            if not tunable.isidentifier():
                raise KregError(f'{where}.tune: "{tunable}" is not a valid name for a tunable')
            if not 0 < len(values) <= MAX_VALUES:
                raise KregError(f"{where}.tune.{tunable}: has {len(values)} values; give 1 to {MAX_VALUES}")
        self.tunables = {tunable: tuple(dict.fromkeys(values)) for tunable, values in table.tune.items()}

    # Parsed on first use: `kreg list` would otherwise spend most of its time here.
    @cached_property
    def when(self) -> tuple[Expr, ...]:
        return _exprs(self.table.when, f"{self.where}.when")

    @cached_property
    def prefer(self) -> tuple[Expr, ...]:
        return _exprs(self.table.prefer, f"{self.where}.prefer")

    @cached_property
    def require(self) -> tuple[Expr, ...]:
        return _exprs(self.table.require, f"{self.where}.require")

    @cached_property
    def worthwhile(self) -> tuple[Expr, ...]:
        return _exprs(self.table.worthwhile, f"{self.where}.worthwhile")

    def validate(self) -> None:
        """Parses every expression now, so that a typo is reported when the file is read."""
        _ = self.when, self.prefer, self.require, self.worthwhile

    def space(self, scope: Mapping[str, Any]) -> Space:
        """Every configuration that must give right results."""
        return Space(self.tunables, self.require, scope)

    def search_space(self, scope: Mapping[str, Any]) -> Space:
        """The configurations worth timing: all legal ones, if `worthwhile` would leave none."""
        narrowed = Space(self.tunables, self.require + self.worthwhile, scope)
        return narrowed if narrowed.first() is not None else self.space(scope)

    def __str__(self) -> str:
        return f"{self.op}.{self.name}"
