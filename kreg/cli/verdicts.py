"""Prints the verdicts of a test run: a line for each kernel when they are few, and a grid of ops when not."""

import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from kreg.cli.output import print_table, show_config
from kreg.store.records import Record

_FEW_KERNELS = 40
_FEW_NAMES = 6


def tally(values: Iterable[str]) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common()) or "no results"


def _grouped(records: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _kernel(record: Record) -> str:
    return f"{record.op}.{record.kernel}".rstrip(".")


def print_verdicts(records: Sequence[Record], verbose: int, uncovered: Iterable[Mapping[str, Any]] = ()) -> None:
    by_kernel = _grouped(records, _kernel)
    if verbose > 1:
        rows = [(r.id if r.run else "-", _kernel(r), r.case, r.origin, r.status, _used([r])) for r in records]
        print_table(["id", "kernel", "case", "origin", "verdict", "allowance used"], rows)
    elif verbose or len(by_kernel) <= _FEW_KERNELS:
        _print_kernels(by_kernel)
    else:
        _print_ops(records)
        skipped = [group[0] for group in by_kernel.values() if all(record.status == "skip" for record in group)]
        _print_notes("skipped", _grouped(skipped, lambda record: record.message))
    warned = {_kernel(record): record for record in records if record.warning}
    _print_notes("warning", _grouped(warned.values(), lambda record: record.warning))
    for name, group in by_kernel.items():
        for failures in _grouped((record for record in group if record.failed), lambda record: record.status).values():
            _print_failure(name, failures)
    for entry in uncovered:
        click.echo(f"uncovered: {entry['op']} x{entry['count']}: {entry['reason']}")


def _used(records: Sequence[Record]) -> str:
    shares = [record.used for record in records if record.used is not None]
    return f"{max(shares):.0%}" if shares else "-"


def _print_kernels(by_kernel: dict[str, list[Record]]) -> None:
    rows = []
    for name, group in by_kernel.items():
        note = group[0].message if all(record.status == "skip" for record in group) else _used(group)
        origins = [record.origin for record in group if record.case]
        rows.append((name, tally(record.status for record in group), tally(origins) if origins else "-", note))
    if rows:
        print_table(["kernel", "verdicts", "cases", "allowance used"], rows)


def _print_ops(records: Sequence[Record]) -> None:
    cells = []
    for op, group in _grouped(records, lambda record: record.op).items():
        failed, passed = sum(r.failed for r in group), sum(r.status == "pass" for r in group)
        mark, colour = ("FAIL", "red") if failed else ("ok", "green") if passed else ("skip", "yellow")
        cells.append((click.style(f"{mark:>4}", fg=colour), f"{op} {f'{failed}/' * bool(failed)}{failed + passed}"))
    # Column by column, so that one long name widens only its own column.
    room = shutil.get_terminal_size((120, 24)).columns
    for height in range(1, len(cells) + 1):
        columns = [cells[start : start + height] for start in range(0, len(cells), height)]
        widths = [max(len(text) for _, text in column) for column in columns]
        if sum(width + 6 for width in widths) <= room:
            break
    click.secho("Tests of each op (-v lists the kernels)", bold=True)
    for row in range(height):
        shown = [(*column[row], width) for column, width in zip(columns, widths, strict=True) if row < len(column)]
        click.echo(" ".join(f"{mark} {text:<{width}}" for mark, text, width in shown).rstrip())


def _print_notes(label: str, by_text: dict[str, list[Record]]) -> None:
    if by_text:
        click.echo()
    for text, group in by_text.items():
        more = f" and {len(group) - _FEW_NAMES} more" if len(group) > _FEW_NAMES else ""
        click.echo(f"{label}: {', '.join(map(_kernel, group[:_FEW_NAMES]))}{more}: {text}")


def _print_failure(name: str, failures: Sequence[Record]) -> None:
    first = failures[0]
    heading = " ".join(filter(None, [first.status.upper(), name, first.case, show_config(first.config)]))
    click.secho(f"\n{heading}" + (f" (and {len(failures) - 1} more cases)" if failures[1:] else ""), fg="red")
    click.echo(textwrap.indent(first.message, "  "))
    if first.reproduce:
        click.echo(f"  reproduce: {first.reproduce}")
    if first.run and first.plan:
        click.echo(f"  with this source, later: kreg replay {first.id}")
