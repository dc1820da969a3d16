"""Reads the rows of a damaged SQLite file page by page, so that one bad page costs only its own rows.

SQLite's own recovery is not in Python's module.
"""

import contextlib
import sqlite3
import struct
from collections.abc import Iterator
from typing import Any

PAGE_SIZE = 4096
_FILE_HEADER = 100
_TABLE_LEAF = 13
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_TYPES: dict[str, tuple[type, ...]] = {"TEXT": (str,), "INTEGER": (int,), "REAL": (float, int), "BLOB": (bytes,)}
Row = tuple[int, list[Any]]  # its rowid and its values


def restore(data: bytes, target: sqlite3.Connection) -> int:
    """Copies every readable row into the table whose columns it fits, and returns how many there were."""
    rows = list(_rows(data))
    texts = (value for _, values in rows for value in values if isinstance(value, str))
    # A copy of each definition is kept in a table too; the two agree unless one is damaged.
    for statement in [text for text in texts if text.startswith("CREATE TABLE ")][::-1]:
        with contextlib.suppress(sqlite3.Error, ValueError):
            target.execute(statement)
    names = target.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'").fetchall()
    tables = {
        name: target.execute("SELECT type, pk FROM pragma_table_info(?)", (name,)).fetchall() for (name,) in names
    }
    restored = 0
    for rowid, values in rows:
        for name, columns in tables.items():
            if (fitted := _fit(rowid, values, columns)) is not None:
                with contextlib.suppress(sqlite3.Error):
                    insert = f'INSERT OR IGNORE INTO "{name}" VALUES ({",".join("?" * len(fitted))})'
                    restored += target.execute(insert, fitted).rowcount
                break
    return restored


def _fit(rowid: int, values: list[Any], columns: list[tuple[str, int]]) -> list[Any] | None:
    if len(values) != len(columns):
        return None
    keys = [index for index, (_, key) in enumerate(columns) if key]
    if len(keys) == 1 and columns[keys[0]][0] == "INTEGER":
        if values[keys[0]] is not None:
            return None
        values = [rowid if index in keys else value for index, value in enumerate(values)]
    for value, (kind, key) in zip(values, columns, strict=True):
        if not (isinstance(value, _TYPES.get(kind, (object,))) or (value is None and not key)):
            return None
    return values


def _rows(data: bytes) -> Iterator[Row]:
    for start in range(0, len(data), PAGE_SIZE):
        page, header = data[start : start + PAGE_SIZE], 0 if start else _FILE_HEADER
        if len(page) < header + 8 or page[header] != _TABLE_LEAF:
            continue
        for cell in range(min(int.from_bytes(page[header + 3 : header + 5]), PAGE_SIZE // 4)):
            with contextlib.suppress(IndexError, ValueError, struct.error):
                (offset,) = struct.unpack_from(">H", page, header + 8 + 2 * cell)
                size, offset = _varint(page, offset)
                rowid, offset = _varint(page, offset)
                if 0 < size < len(data) and rowid < 2**63:
                    yield rowid, _values(_payload(data, page, offset, size))


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 127
        if data[index] < 128:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9


def _payload(data: bytes, page: bytes, offset: int, size: int) -> bytes:
    """A long row goes on in a chain of overflow pages."""
    most, least = PAGE_SIZE - 35, (PAGE_SIZE - 12) * 32 // 255 - 23
    local = size if size <= most else least + (size - least) % (PAGE_SIZE - 4)
    local = local if local <= most else least
    parts, link = [page[offset : offset + local]], page[offset + local :]
    for _ in range(-(-(size - local) // (PAGE_SIZE - 4))):
        (number,) = struct.unpack_from(">I", link)
        link = data[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        parts.append(link[4:])
    return b"".join(parts)[:size]


def _values(payload: bytes) -> list[Any]:
    end, offset = _varint(payload, 0)
    values: list[Any] = []
    position = end
    while offset < end:
        kind, offset = _varint(payload, offset)
        length = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INTEGER_BYTES.get(kind, 0)
        field, position = payload[position : position + length], position + length
        if kind >= 12:
            values.append(field.decode() if kind % 2 else field)
        elif kind == 7:
            values.append(struct.unpack(">d", field)[0])
        else:
            values.append(int.from_bytes(field, signed=True) if length else _CONSTANTS.get(kind))
    if position != len(payload):
        raise ValueError("the row's fields do not add up to its length")
    return values
