"""Keeps a sound copy of the database, and rebuilds a damaged one from it."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from kreg.store.migrations import columns_of, migrate, tables

# Copying a file larger than this would slow every command, so it is done only once in _PAUSE seconds.
_LARGE = 32 << 20
_PAUSE = 600


def connect(target: Path | str, mode: str = "rwc") -> sqlite3.Connection:
    address = f"{target.as_uri()}?mode={mode}" if isinstance(target, Path) else target
    connection = sqlite3.connect(address, timeout=60, check_same_thread=False, isolation_level=None, uri=True)
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def backup_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.backup")


def copy_into(target: sqlite3.Connection, path: Path) -> None:
    with contextlib.closing(connect(path, "ro")) as source:
        # Unlike a read, a backup would wait for a locked file for ever.
        source.executescript("BEGIN; SELECT count(*) FROM sqlite_master")
        source.backup(target)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[sqlite3.Connection]:
    """A new database, which takes the path's place if the block ends well."""
    part = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with contextlib.closing(connect(part)) as connection:
            yield connection
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def back_up(path: Path) -> None:
    """The earlier backup stays if the file is damaged or the disk is full."""
    backup = backup_of(path)
    with contextlib.suppress(OSError, UnicodeError, sqlite3.Error):
        if path.stat().st_size > _LARGE and backup.exists() and time.time() - backup.stat().st_mtime < _PAUSE:
            return
        with replacing(backup) as copy:
            copy_into(copy, path)
            if copy.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError


def restore(target: sqlite3.Connection, path: Path) -> None:
    """Fills an empty database with the backup's rows, and then with those that SQLite still reads from the file."""
    migrate(target)
    with target:
        target.execute("BEGIN")
        for file in (backup_of(path), path):
            with contextlib.suppress(sqlite3.Error), contextlib.closing(connect(file, "ro")) as source:
                source.execute("PRAGMA writable_schema = ON")  # has SQLite read on in a truncated file
                for table in tables():
                    _carry_over(source, target, table)


def _carry_over(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> None:
    rows, names, whole = [], [], False
    with contextlib.suppress(UnicodeError, sqlite3.Error):
        names = [name for name in columns_of(source, table) if name in tables()[table]]
        for row in source.execute(f"SELECT {','.join(names)} FROM {table}"):
            rows.append(row)
        whole = names == tables()[table]
    if whole:
        target.execute(f"DELETE FROM {table}")  # what the file lacks was deleted after the backup
    conflict = "REPLACE" if names == tables()[table] else "IGNORE"
    if rows:
        target.executemany(
            f"INSERT OR {conflict} INTO {table} ({','.join(names)}) VALUES ({','.join('?' * len(names))})", rows
        )
