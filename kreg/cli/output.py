"""Printing: results go to standard output, progress to standard error."""

import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click

from kreg.core.problem import Config

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def print_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps(_finite(document), indent=1))


def _finite(value: Any) -> Any:
    """JSON has no spelling for infinities and NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.secho(line, bold=index == 0)


def show_config(config: Config | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (config or {}).items())


def show_us(us: float | None) -> str:
    return "-" if us is None else f"{us / 1000:.2f} ms" if us >= 1000 else f"{us:.1f} us"


@contextlib.contextmanager
def progress(total: float | None) -> Iterator[Callable[[float, str], None]]:
    """Gives a function that sets how much is done, and a status line. Shows nothing unless on a terminal."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (bars.BarColumn(), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}", markup=False))
    with bars.Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    ) as display:
        task = display.add_task("starting", total=total)
        yield lambda done, status: display.update(task, completed=done, description=status)
