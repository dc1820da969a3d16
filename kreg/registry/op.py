"""An op, as the rest of kreg sees it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from kreg.core.dtypes import DTYPES, PRECISIONS
from kreg.core.errors import KregError
from kreg.core.expr import Expr
from kreg.core.files import TEMPLATES, is_shipped
from kreg.core.problem import freeze
from kreg.registry.hooks import Hook
from kreg.registry.schema import OpTable
from kreg.registry.values import WORD, check_names, check_tolerances, expand_dtypes, expressions

T = TypeVar("T")
MAX_C_LENGTH = 10_000  # of an op's `expr`
_MAGNITUDES = ("output", "linear", "unknown")


def conventional_names(theirs: Sequence[str]) -> tuple[str, ...]:
    """What kernels call the inputs that TensorFlow calls `theirs`."""
    if len(theirs) == 2:
        return ("x", "w") if theirs[1] == "filter" else ("a", "b")
    return ("x",) if len(theirs) == 1 else tuple(f"{name}_in" if name == "y" else name for name in theirs)


class Op:
    """What an op computes. `table` holds its registry keys as written."""

    def __init__(
        self,
        name: str,
        table: OpTable,
        folder: Path,
        where: str,
        quantized: bool = False,
        written: dict[str, Any] | None = None,
    ) -> None:
        self.name, self.table, self.folder, self.where, self.quantized = name, table, folder, where, quantized
        self.written = written or {}  # `table`, less its defaults

    # Everything is worked out on first use: most commands touch few of the registry's ops.
    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        return expand_dtypes(self.table.dtypes, self.where)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Kernel name to TensorFlow's argument name. An entry that gives none is matched by position."""
        return dict.fromkeys(self._implied_inputs(), "") if self.table.inputs is None else self.table.inputs

    @cached_property
    def attrs(self) -> dict[str, Any]:
        return freeze(self.implied_attrs | self.table.attrs)

    @cached_property
    def implied_attrs(self) -> dict[str, Any]:
        """TensorFlow's attributes and their defaults, for an entry that leaves both them and its reference to it."""
        if "attrs" in self.written or not self._signature:
            return {}
        return {name: value for name, value in self._signature["attrs"].items() if name not in self.table.ignore}

    @cached_property
    def assumed(self) -> dict[str, Any]:
        """The attribute values that a kernel gets unless it handles others."""
        return freeze(self.implied_attrs | self.table.assume)

    @cached_property
    def typed_by(self) -> str:
        return self.table.typed_by or next(iter(self.inputs), self.table.outputs[0])

    @cached_property
    def accepts(self) -> tuple[Expr, ...]:
        return expressions(self.table.accepts, f"{self.where}.accepts")

    @cached_property
    def shape(self) -> Hook | None:
        return self._hook("shape", self.table.shape)

    @cached_property
    def ref(self) -> Hook | None:
        return None if self.table.ref == "tensorflow" else self._hook("ref", self.table.ref)

    @cached_property
    def grad(self) -> Hook | None:
        return self._hook("grad", self.table.grad)

    @cached_property
    def samples(self) -> Hook | None:
        return self._hook("samples", self.table.samples)

    @cached_property
    def from_row(self) -> Hook | None:
        return self._hook("table", self.table.table)

    @cached_property
    def repair(self) -> Hook | None:
        return self._hook("repair", self.table.repair)

    @cached_property
    def parts(self) -> Hook | None:
        return self._hook("parts", self.table.parts)

    @cached_property
    def margin(self) -> Hook | None:
        return self._hook("error.margin", self.table.error.margin)

    @cached_property
    def magnitude(self) -> Hook | None:
        text = self.table.error.magnitude
        if text not in _MAGNITUDES and ":" not in text:
            raise KregError(f'{self.where}.error.magnitude: must be {", ".join(_MAGNITUDES)} or "file.py:function"')
        return None if text in _MAGNITUDES else self._hook("error.magnitude", text)

    @cached_property
    def terms(self) -> Expr:
        """An entry that says nothing of its errors is taken to reduce as many inputs as each output has to itself."""
        table, where = self.table, f"{self.where}.error.terms"
        stated = "error" in self.written or is_shipped(self.folder)
        if stated or table.expr or table.lists or table.optional or not self.inputs:
            return Expr(table.error.terms, where)
        sizes = ", ".join(f"{name}.size" for name in self.inputs)
        return Expr(f"max(1, max(0, {sizes}) // max({table.outputs[0]}.size, 1))", where)

    @cached_property
    def flops(self) -> Expr | None:
        return None if self.table.flops is None else Expr(self.table.flops, f"{self.where}.flops")

    @cached_property
    def domain(self) -> dict[str, tuple[Expr, Expr]]:
        where = f"{self.where}.domain"
        return {name: (Expr(low, where), Expr(high, where)) for name, (low, high) in self.table.domain.items()}

    @property
    def hooks(self) -> list[Hook]:
        named = (self.shape, self.ref, self.grad, self.samples, self.from_row, self.repair, self.magnitude, self.margin)
        return [hook for hook in (*named, self.parts) if hook]

    @cached_property
    def expr_words(self) -> set[str]:
        return set(WORD.findall(str(self.table.expr or "")))

    def validate(self) -> None:
        """Reports now whatever can be found without running any code."""
        table, where = self.table, self.where
        _ = self.dtypes, self.accepts, self.hooks, self.flops, self.domain
        Expr(table.error.terms, f"{where}.error.terms")
        if len(str(table.expr)) > MAX_C_LENGTH:
            raise KregError(f"{where}.expr: is limited to {MAX_C_LENGTH:,} characters")
        if not table.outputs:
            raise KregError(f"{where}.outputs: lists no output")
        check_tolerances(table.error, where)
        check_names(table.input_dtypes.values(), DTYPES, f"{where}.input_dtypes", "a type")
        check_names(table.assume, table.attrs, f"{where}.assume", "one of its `attrs`")
        check_names(table.at_precision, PRECISIONS, f"{where}.at_precision", "a precision")
        for precision, attrs in table.at_precision.items():
            check_names(attrs, table.attrs, f"{where}.at_precision.{precision}", "one of its `attrs`")
        if table.output_dtype:
            check_names([table.output_dtype], [*DTYPES, *table.attrs], f"{where}.output_dtype", "a type or attribute")
        for dtype in self.dtypes if table.expr is not None else ():
            self.expr_for(dtype)
        if table.updates:
            if table.view or not table.shape or len(table.outputs) > 1:
                raise KregError(f"{where}.updates: needs an op with a `shape` function and one output, and no `view`")
            always = [name for name in self.inputs if name not in (*table.lists, *table.optional)]
            check_names([table.updates], always, f"{where}.updates", "an input that is one tensor, always given")
        if table.inputs is None and not table.expr:
            return  # its inputs' names take TensorFlow or its own code to find
        names = [*self.inputs, *table.outputs]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise KregError(f"{where}: its tensors ({', '.join(names)}) need different names, each one word")
        for key in ("lists", "optional", "weights", "domain", "input_dtypes"):
            check_names(getattr(table, key), names, f"{where}.{key}", "one of its tensors")
        check_names([self.typed_by], names, f"{where}.typed_by", "one of its tensors")

    def _hook(self, key: str, text: str | None) -> Hook | None:
        given = {"contraction": self.table.contraction} if self.table.contraction else {}
        return Hook.named(text, self.folder, f"{self.where}.{key}", **given) if text else None

    @cached_property
    def _signature(self) -> dict[str, Any] | None:
        if self.ref or self.quantized:
            return None
        return Hook(TEMPLATES / "lib/signature.py", "signature", self.where)({"name": self.name})

    def _implied_inputs(self) -> tuple[str, ...]:
        if self.table.expr:
            if not self.expr_words & {"x", "a", "b"}:
                raise KregError(f"{self.where}.expr: must use x (one input), or a and b (two); or name the `inputs`")
            return ("x",) if "x" in self.expr_words else ("a", "b")
        if self._signature:
            theirs = [name for name in self._signature["inputs"] if name not in self.table.params.values()]
            return conventional_names(theirs)
        asked = set(self.ref.parameters if self.ref else ())
        return next((names for names in (("a", "b"), ("x", "w")) if asked.issuperset(names)), ("x",))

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
