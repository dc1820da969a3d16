"""A kernel, as the rest of kreg sees it."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from kreg.core.device import Device
from kreg.core.dtypes import ARITHMETICS
from kreg.core.errors import KregError
from kreg.core.expr import Expr
from kreg.core.files import read_text
from kreg.core.layout import Layout
from kreg.core.problem import Problem
from kreg.core.size import Size
from kreg.registry.contraction import parse_contraction
from kreg.registry.hooks import Hook, find_file
from kreg.registry.op import Op
from kreg.registry.schema import KernelTable
from kreg.registry.space import Space
from kreg.registry.storage import EVERY_ACTIVATION, Storable, Storage
from kreg.registry.values import WORD, check_names, check_tolerances, expand_dtypes, expressions

__all__ = ["Kernel", "Op"]
MAX_TUNABLES = 64
MAX_VALUES = 1024


class Kernel:
    """One implementation of an op. `table` holds its registry keys as written."""

    def __init__(
        self,
        op: str,
        name: str,
        table: KernelTable,
        folder: Path,
        where: str,
        written: dict[str, Any] | None = None,
        known_layouts: Mapping[str, Layout] | None = None,
    ) -> None:
        self.op, self.name, self.table, self.folder, self.where = op, name, table, folder, where
        self.written = written or {}  # `table`, less its defaults
        self.known_layouts = known_layouts or {}  # as they stood when it was declared
        self.tunables = {tunable: tuple(dict.fromkeys(values)) for tunable, values in table.tune.items()}
        if ".py:" in table.source or table.source.endswith(".py") or table.host:
            self.kind = "host" if table.host else "python"
        else:
            self.kind = "mako" if table.source.lower().endswith(".mako") else "raw"

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        return expand_dtypes(self.table.dtypes, self.where)

    @cached_property
    def builder(self) -> Hook | None:
        """The function that builds a loopy kernel, or that is a host kernel."""
        if self.kind in ("mako", "raw"):
            return None
        given = {"contraction": self.table.contraction} if self.table.contraction else {}
        return Hook.named(self.table.source, self.folder, f"{self.where}.source", **given)

    @cached_property
    def estimate(self) -> Hook | None:
        """Predicts a configuration's time, in any unit."""
        return Hook.named(self.table.estimate, self.folder, f"{self.where}.estimate") if self.table.estimate else None

    @cached_property
    def path(self) -> Path:
        return self.builder.path if self.builder else find_file(self.table.source, self.folder, f"{self.where}.source")

    @cached_property
    def storage(self) -> Storage:
        return Storage(self.table.layouts, self.tunables, self.known_layouts, self.where)

    @cached_property
    def when(self) -> tuple[Expr, ...]:
        images = [Expr("device.images", self.storage.where)] if self.storage.needs_images else []
        return (*expressions(self.table.when, f"{self.where}.when"), *images)

    @cached_property
    def prefer(self) -> tuple[Expr, ...]:
        return expressions(self.table.prefer, f"{self.where}.prefer")

    @cached_property
    def require(self) -> tuple[Expr, ...]:
        storable = [Storable(self.storage)] if self.storage else []
        return (*expressions(self.table.require, f"{self.where}.require"), *storable)

    @cached_property
    def worthwhile(self) -> tuple[Expr, ...]:
        return expressions(self.table.worthwhile, f"{self.where}.worthwhile")

    def validate(self) -> None:
        """Reports now whatever can be found without running any code."""
        table, where = self.table, self.where
        _ = self.dtypes, self.path, self.estimate, self.when, self.prefer, self.require, self.worthwhile
        check_tolerances(table.error, where)
        check_names(table.arithmetic, ARITHMETICS, f"{where}.arithmetic", "a kind of arithmetic")
        if table.arithmetic != ("float",) and not (table.arithmetic and "float16" in self.dtypes):
            raise KregError(f'{where}.arithmetic: must list a kind, and half and mixed need "float16" in `dtypes`')
        if self.kind == "raw" and not table.launch:
            raise KregError(f"{where}: an OpenCL file needs a `launch` list; only templates declare their own")
        if self.kind != "raw" and (table.launch or table.scratch or table.packed):
            raise KregError(f"{where}: `launch`, `scratch` and `packed` are for plain OpenCL files only")
        if table.open_sizes and (self.kind not in ("raw", "mako") or table.layouts):
            raise KregError(f"{where}.open_sizes: is for OpenCL files and templates that take dense tensors")
        for launch in table.launch:
            expressions(map(str, (*launch.args, *launch.items, *(launch.local or ()))), f"{where}.launch")
            if not 1 <= len(launch.items) <= 3 or len(launch.local or launch.items) != len(launch.items):
                raise KregError(f"{where}.launch: {launch.entry} needs 1 to 3 `items`, and as many `local` sizes")
        for key, sizes in (("scratch", table.scratch), ("packed", table.packed)):
            expressions(map(str, sizes.values()), f"{where}.{key}")
        if table.contraction:
            parse_contraction(table.contraction, f"{where}.contraction")
        self._validate_tunables()

    def validate_layouts(self, op: Op | None) -> None:
        """An `expr_kernel` has no one op."""
        table, where = self.table, self.storage.where
        if self.storage and self.kind not in ("raw", "mako"):
            raise KregError(f"{where}: is for OpenCL files and templates; loopy and host kernels take dense tensors")
        if self.storage and op:
            tensors = [*op.inputs, *op.table.outputs, *table.scratch, *table.packed, EVERY_ACTIVATION]
            named = [name for name in table.layouts if name.rstrip("0123456789") not in op.table.lists]
            check_names(self.storage.attrs, op.attrs, where, f"an attribute of {op.name}")
            check_names(named, tensors, where, f"a tensor of {op.name} ({', '.join(tensors[:-1])})")

    def _validate_tunables(self) -> None:
        tune, where = self.table.tune, f"{self.where}.tune"
        if len(tune) > MAX_TUNABLES:
            raise KregError(f"{where}: has {len(tune)} tunables; the limit is {MAX_TUNABLES}")
        for tunable, values in tune.items():
            if not tunable.isidentifier() or not tunable.isascii():
                raise KregError(f'{where}: "{tunable}" is not a valid name for a tunable')
            if not 0 < len(values) <= MAX_VALUES:
                raise KregError(f"{where}.{tunable}: has {len(values)} values; give 1 to {MAX_VALUES}")
            for value in values:
                if not isinstance(value, str) and not abs(value) < 2**63:
                    raise KregError(f"{where}.{tunable}: {value} is not a finite number of at most 63 bits")
                if self.kind == "raw" and isinstance(value, str) and value.split() != [value]:
                    raise KregError(f'{where}.{tunable}: "{value}" must be one word, to be passed as -D{tunable}=')

    @cached_property
    def _words(self) -> set[str]:
        return set(WORD.findall(f"{read_text(self.path)} {self.written}"))

    def handles(self, op: Op, attr: str) -> bool:
        """Whether it takes other values of an attribute than the assumed one. Naming an implied one says so."""
        return attr in self.table.handles or (attr in op.implied_attrs and attr in self._words | op.expr_words)

    def arithmetic_misfit(self, precision: str, device: Device) -> str | None:
        """Why the kernel's arithmetic rules it out at a precision, or on a device."""
        best = min(self.table.arithmetic, key=ARITHMETICS.index)
        if best == "float":
            return None
        if precision not in (best, "half"):
            return f"it computes in half; choose that with --precision {best}"
        return None if device.half or device.sm >= 53 else "it computes in half, which the device lacks"

    def open_misfit(self, problem: Problem, scope: Mapping[str, Any]) -> str | None:
        """Why its `open_sizes` rule out the problem. Asking sets no condition on the sizes."""
        globs = self.table.open_sizes
        if not (problem.open_sizes and globs):
            return "it takes no open sizes" if problem.open_sizes else None
        named = (name for name, value in scope.items() if isinstance(value, Size))
        unlisted = (name for name in named if not any(fnmatchcase(name, glob) for glob in globs))
        return next((f"it needs a fixed {name}" for name in unlisted), None)

    def contraction_misfit(self, problem: Problem) -> str | None:
        """Why the kernel's index notation cannot describe the problem's tensors."""
        if not self.table.contraction:
            return None
        formula = parse_contraction(self.table.contraction, f"{self.where}.contraction")
        check_names(formula.inputs, problem.inputs, f"{self.where}.contraction", f"an input of {self.op}")
        check_names([formula.output], problem.outputs, f"{self.where}.contraction", f"an output of {self.op}")
        try:
            formula.extents(problem.tensors)
        except KregError as error:
            return str(error)
        return None

    def space(self, scope: Mapping[str, Any]) -> Space:
        """Every configuration that must give right results."""
        return Space(self.tunables, self.require, scope)

    def search_space(self, scope: Mapping[str, Any]) -> Space:
        """The configurations worth timing: all legal ones, if `worthwhile` would leave none."""
        narrowed = Space(self.tunables, self.require + self.worthwhile, scope)
        return narrowed if narrowed.first() is not None else self.space(scope)

    def __str__(self) -> str:
        return f"{self.op}.{self.name}"
