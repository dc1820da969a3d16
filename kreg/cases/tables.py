"""Cases from shape tables: CSV files whose columns are the parameters of an op's `table` function."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kreg.cases.draws import sample_problem
from kreg.cases.fills import random_inputs
from kreg.core.case import Case
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError, suggestion
from kreg.core.files import TEMPLATES, read_text
from kreg.core.problem import Problem
from kreg.registry import Op, Registry

SHIPPED = TEMPLATES / "shapes"


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    rows: dict[int, dict[str, int]]  # by line number


def read_table(name: Path | str) -> Table:
    """`name` is a file, or the name of a table that ships with kreg."""
    path = Path(name)
    if not path.exists() and (SHIPPED / f"{path.name.removesuffix('.csv')}.csv").is_file() and len(path.parts) == 1:
        path = SHIPPED / f"{path.name.removesuffix('.csv')}.csv"
    header, *lines = csv.reader(read_text(path).splitlines())
    columns = tuple(cell.strip().lower() for cell in header)
    try:
        rows = {number: dict(zip(columns, map(int, cells), strict=True)) for number, cells in enumerate(lines, 2)}
    except ValueError as error:
        raise KregError(f"{path}: {error}") from None
    return Table(path, columns, rows)


def mismatch(op: Op, table: Table) -> str | None:
    """Why the table does not describe this op, or None if it does."""
    if not op.from_row:
        return f"{op.name} takes no shape table"
    parameters = op.from_row.parameters
    known = [*parameters, "count", "batch"]
    for column in table.columns:
        if column not in known:
            hint = suggestion(column, known) or f"; its columns are {', '.join(dict.fromkeys(known))}"
            return f'{op.name} has no column "{column}"{hint}'
    needed = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    missing = [name for name in needed if name not in (*table.columns, "batch")]
    return f"{op.name} needs the column {', '.join(missing)}" if missing else None


def table_cases(
    registry: Registry, op: Op, table: Table, batches: Sequence[int] = (), precision: str = "fp32"
) -> list[Case]:
    """One case for each distinct problem. `batches` overrides the table's own batch column."""
    if cause := mismatch(op, table):
        raise KregError(f"{table.path}: {cause}")
    assert op.from_row
    cases: dict[Problem, Case] = {}
    for batch in batches if batches and "batch" in op.from_row.parameters else [None]:
        for line, row in table.rows.items():
            try:
                sample = op.from_row(row | {"batch": batch or row.get("batch", 1)})
                problem = sample_problem(registry, op, sample, PRECISIONS[precision], precision == "tf32")
            except KregError as error:
                raise KregError(f"{table.path}: line {line}: {error}") from None
            inputs = partial(random_inputs, registry, problem)
            case = cases.get(problem) or Case(problem, "table", inputs, count=0, source=f"{table.path.name}:{line}")
            cases[problem] = replace(case, count=case.count + row.get("count", 1))
    return list(cases.values())
