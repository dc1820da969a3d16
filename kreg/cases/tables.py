"""Cases from shape tables: CSV files whose columns are the parameters of an op's `table` function."""

import inspect
import itertools
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kreg.cases.draws import sample_problem
from kreg.cases.fills import random_inputs
from kreg.cases.sheets import Value, cell_value, read_sheet
from kreg.core.case import Case
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError, suggestion
from kreg.core.files import TEMPLATES
from kreg.core.problem import Problem
from kreg.core.sample import Sample
from kreg.registry import Op, Registry

SHIPPED = TEMPLATES / "shapes"
MAX_VALUE = 2**31 - 1
MAX_CASES = 20_000
MAX_LISTED = 4096  # tensors in one list, each of which is a buffer and a kernel argument
_REMARKS = ("name", "layer", "id", "note", "notes", "comment", "comments", "remark", "remarks", "description")
_BYTES_TO_CHECK = 24  # for each element: the tensor, and its float64 reference and allowance
log = logging.getLogger("kreg")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    rows: dict[int, dict[str, Value]]  # by line number
    overrides: tuple[tuple[str, tuple[Value, ...]], ...] = ()  # each row is repeated for each value

    def overridden(self, values: Mapping[str, Sequence[Value]]) -> "Table":
        overrides = tuple((column, tuple(options)) for column, options in values.items())
        return replace(self, columns=tuple(dict.fromkeys([*self.columns, *values])), overrides=overrides)


# What --set fills in when there is no file.
BLANK_TABLE = Table(Path("--set"), (), {0: {}})


def shipped_tables() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.csv"))


def read_table(name: Path | str) -> Table:
    """`name` is a file, or the name of a table that ships with kreg, or the start of just one such name."""
    path = Path(name)
    if not path.is_file() and len(path.parts) == 1:
        path = _shipped(path.name)
    columns, rows = read_sheet(path)
    columns = tuple(column for column in columns if column not in _REMARKS)
    values = {line: {key: cell_value(row[key]) for key in columns if key in row} for line, row in rows.items()}
    return Table(path, columns, values)


def _shipped(name: str) -> Path:
    names, wanted = shipped_tables(), name.lower().removesuffix(".csv").replace("-", "_")
    # A missing file must not turn into another table, so only a bare name may be shortened.
    matches = [known for known in names if known.startswith(f"{wanted}_") and "." not in name]
    if wanted in names or len(matches) == 1:
        return SHIPPED / f"{wanted if wanted in names else matches[0]}.csv"
    hint = "" if matches else suggestion(wanted, names)
    raise KregError(f"{name}: is neither a file nor a shipped table{hint}; give one of {', '.join(matches or names)}")


def table_columns(op: Op) -> list[str]:
    return list(dict.fromkeys([*op.from_row.parameters, "count", "batch"])) if op.from_row else []


def mismatch(op: Op, table: Table) -> str | None:
    """Why the table does not describe this op, or None if it does."""
    if not op.from_row:
        return f"{op.name} takes no shape table"
    known = table_columns(op)
    for column in table.columns:
        if column not in known:
            hint = suggestion(column, set(known) - set(table.columns)) or f"; its columns are {', '.join(known)}"
            return f'{op.name} has no column "{column}"{hint}'
    missing = [name for name in _needed(op) if name not in table.columns]
    return f"{op.name} needs the column {', '.join(missing)}" if missing else None


def _needed(op: Op) -> list[str]:
    assert op.from_row
    parameters = op.from_row.parameters.items()
    return [name for name, parameter in parameters if parameter.default is parameter.empty and name != "batch"]


def described_ops(registry: Registry, table: Table, names: Sequence[str]) -> list[str]:
    """Those of `names` that the table describes. If none, the error is about the op that comes closest."""
    ops = [registry.forms(name)[0] for name in names]
    if described := [op.name for op in ops if not mismatch(op, table)]:
        return described

    def closeness(op: Op) -> tuple[int, int]:
        known = table_columns(op)
        return len(set(known) & set(table.columns)), -len(known) if known else -1000

    raise KregError(f"{table.path}: {mismatch(max(ops, key=closeness), table)}")


def table_cases(
    registry: Registry, op: Op, table: Table, batches: Sequence[int] = (), precision: str = "fp32"
) -> list[Case]:
    """One case for each distinct problem. `batches` overrides the table's own batch column."""
    if cause := mismatch(op, table):
        raise KregError(f"{table.path}: {cause}")
    assert op.from_row
    swept: dict[str, Sequence[Value]] = dict(table.overrides)
    if batches and "batch" in op.from_row.parameters:
        swept = {"batch": batches} | swept
    elif batches:
        log.warning("%s's shape table has no batch, so --batch does not change it", op.name)
    if (total := len(table.rows) * math.prod(map(len, swept.values()))) > MAX_CASES:
        raise KregError(f"{table.path}: these options make {total:,} cases of it; the limit is {MAX_CASES:,}")
    cases: dict[Problem, Case] = {}
    for values, (line, cells) in itertools.product(itertools.product(*swept.values()), table.rows.items()):
        try:
            row = _checked(op, {"batch": 1, "count": 1} | cells | dict(zip(swept, values, strict=True)))
            sample = _within_reason(op, op.from_row(row))
            problem = sample_problem(registry, op, sample, PRECISIONS[precision], precision == "tf32")
            problem = registry.at_precision(problem, precision)
            check_size(problem)
        except KregError as error:
            raise error.within(f"{table.path}: line {line}" if line else str(table.path)) from None
        inputs = partial(random_inputs, registry, problem)
        case = cases.get(problem) or Case(problem, "table", inputs, count=0, source=f"{table.path.name}:{line}")
        cases[problem] = replace(case, count=case.count + int(row["count"]))
    return list(cases.values())


def _within_reason(op: Op, sample: Sample) -> Sample:
    for name, tensors in sample.inputs.items():
        if isinstance(tensors, Sequence) and len(tensors) > MAX_LISTED:
            raise KregError(f"{op.name}'s {name} would be {len(tensors):,} tensors; the limit is {MAX_LISTED:,}")
    return sample


def _checked(op: Op, row: Mapping[str, Value]) -> dict[str, Value]:
    assert op.from_row
    if empty := [name for name in _needed(op) if name not in row]:
        raise KregError(f"{empty[0]} is empty")
    return {name: _typed(name, value, op.from_row.parameters.get(name)) for name, value in row.items()}


def _typed(name: str, value: Value, parameter: inspect.Parameter | None) -> Value:
    """A column holds whole numbers, unless its parameter is annotated as str, float or bool."""
    kind = getattr(parameter.annotation, "__name__", parameter.annotation) if parameter else "int"
    if kind == "str":
        return str(value)
    if kind == "bool":
        if str(value).lower() not in ("0", "1", "true", "false"):
            raise KregError(f'{name} is "{value}"; it must be 0, 1, true or false')
        return str(value).lower() in ("1", "true")
    if not isinstance(value, int | float if kind == "float" else int):
        wanted = "a number" if kind == "float" else "a whole number in plain digits, such as 1000"
        raise KregError(f'{name} is "{value}"; it must be {wanted}')
    if abs(value) > MAX_VALUE:
        raise KregError(f"{name} is {value:,}; the limit is {MAX_VALUE:,}")
    if name in ("count", "batch") and value < 1:
        raise KregError(f"{name} is {value}; it must be at least 1")
    if value < 0 and kind != "float" and "axis" not in name:
        raise KregError(f"{name} is {value}; it must not be negative")
    return value


def check_size(problem: Problem) -> None:
    for name, tensor in problem.tensors.items():
        if any(extent < 1 for extent in tensor.shape):
            raise KregError(f"{name} would be empty, with the shape {tensor}")
    needed = sum(tensor.size for tensor in problem.tensors.values()) * _BYTES_TO_CHECK
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    if needed > memory:
        cause = f"checking {problem.label} takes about {needed / 2**30:.0f} GiB"
        raise KregError(f"{cause}, and this machine has {memory / 2**30:.0f} GiB; use smaller sizes or batches")
