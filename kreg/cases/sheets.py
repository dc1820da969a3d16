"""Reads a table of numbers as people and spreadsheets save it."""

import csv
import io
import itertools
import logging
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from kreg.core.errors import KregError
from kreg.core.files import read_text

Value = int | float | str
MAX_BYTES = 4 << 20
MAX_ROWS = 10_000
_DELIMITERS = ",;\t| "
_HEADER_WITHIN = 200  # rows
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,' _\u2019])\d{3}((?P=mark)\d{3})*(?!(?P=mark))([.,]0+)?")
_DECORATION = re.compile(r"[-:=]*|```\w*|\[[^\d]*\]|\([^\d]*\)")  # Markdown's rules and fences, and units
_TOTAL = re.compile(r"(?i)\W*((grand|sub)[ -]?)?(totals?|totale|totaal|gesamt|итого|合[计計]|总计)\W*(\(.*\))?")
_SUM = re.compile(r"\W*(sum|summe|suma|somme|σ|∑|all|overall)\W*", re.IGNORECASE)  # noqa: RUF001
log = logging.getLogger("kreg")


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_numbers(self) -> bool:
        return any(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell) for cell in self.cells)


def column_name(text: str) -> str:
    """In Channels, in-channels and inChannels all become in_channels."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text.strip())).lower()


def cell_value(text: str) -> Value:
    """A number if the text spells just one; otherwise the text."""
    if len(text) > 40 or re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]000", text):  # one, or a thousand?
        return text
    if grouped := _GROUPED.fullmatch(text):
        return int(text.removesuffix(grouped[3] or "").replace(grouped["mark"], ""))
    if _NUMBER.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return int(number) if number == int(number) else float(number)
    return text


def read_sheet(path: Path) -> tuple[tuple[str, ...], dict[int, dict[str, str]]]:
    """The column names, and each row's filled cells by line number."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise KregError(f"{path}: is a workbook; save the sheet as CSV")
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise KregError(f"{path}: is larger than a shape table may be ({MAX_BYTES >> 20} MB)")
    header, *rows = _from_header(path, unicodedata.normalize("NFKC", read_text(path)).replace("\u2212", "-"))
    names = [column_name(cell) for cell in header.cells]
    columns = tuple(name for name in names if name)
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise KregError(f'{path}: line {header.line}: the column "{repeated[0]}" is there twice; remove one')
    rows = [row for row in rows if row.cells != header.cells]
    rows = _without_totals(path, rows)
    if len(rows) > MAX_ROWS:
        raise KregError(f"{path}: has {len(rows):,} rows; the limit is {MAX_ROWS:,}")
    first, last = names.index(columns[0]), names.index(columns[-1])
    for row in rows:
        # Columns without a name may come first, as a data frame's index does.
        stray = [cell for name, cell in itertools.zip_longest(names[first:], row.cells[first:]) if cell and not name]
        if stray or len(row.cells) <= last:
            cause = f'"{stray[0]}" is under no column' if stray else "has too few cells"
            raise KregError(f"{path}: line {row.line}: {cause}; the columns are {', '.join(columns)}")
    return columns, {
        row.line: {name: cell for name, cell in zip(names, row.cells, strict=False) if name and cell} for row in rows
    }


def _without_totals(path: Path, rows: list[_Row]) -> list[_Row]:
    """A layer may well be called "sum", so such a row goes only if its numbers add up those above it."""
    kept: list[_Row] = []
    for row in rows:
        label = next(filter(None, row.cells), "")
        if any(map(_TOTAL.fullmatch, row.cells)) or (_SUM.fullmatch(label) and _adds_up(row, kept)):
            log.info("%s: line %d holds totals, so it is left out", path, row.line)
        else:
            kept.append(row)
    if not kept:
        raise KregError(f"{path}: has no rows but totals")
    return kept


def _adds_up(row: _Row, above: list[_Row]) -> bool:
    def numbers(of: _Row) -> dict[int, Value]:
        return {at: value for at, value in enumerate(map(cell_value, of.cells)) if not isinstance(value, str)}

    terms = [numbers(other) for other in above]
    sums = numbers(row).items()
    return len(above) > 1 and all(value == sum(float(term.get(at, 0)) for term in terms) for at, value in sums)


def _from_header(path: Path, text: str) -> list[_Row]:
    """The header is the widest row of words that has numbers below it, whichever delimiter shows it."""
    best: tuple[int, int] = (0, 0)
    found: list[_Row] = []
    for delimiter in _DELIMITERS:
        rows = _split(path, text, delimiter)
        for index, (row, below) in enumerate(itertools.pairwise(rows[:_HEADER_WITHIN])):
            if below.has_numbers and not row.has_numbers:
                # Between delimiters that fit equally badly, the one that splits the header further explains more.
                fit = (min(row.width, len(below.cells)), row.width if delimiter != " " else 0)
                if fit > best and not any(above.has_numbers and above.width >= row.width > 1 for above in rows[:index]):
                    best, found = fit, rows[index:]
    if not found:
        raise KregError(f"{path}: needs a row of column names, with rows of numbers below it")
    return found


def _split(path: Path, text: str, delimiter: str) -> list[_Row]:
    """Without blank rows, comments and decoration."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip().strip("'\ufeff\u200b\x1a") for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise KregError(f"{path}: line {reader.line_num}: {error}; is a quote left open?") from None
    return [row for row in rows if not _is_comment(row) and not all(map(_DECORATION.fullmatch, row.cells))]


def _is_comment(row: _Row) -> bool:
    """A row that starts with a spreadsheet's error, such as #DIV/0!, is a row of data."""
    first = row.cells[0] if row.cells else ""
    return first.startswith("#") and not (row.has_numbers and re.fullmatch(r"#[A-Z/0_]+[!?]|#N/A|#{3,}", first))
