"""The SQLite file behind trials, winners and records. No state of the disk or the file stops a run."""

import atexit
import contextlib
import fcntl
import logging
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from kreg.core.errors import KregError
from kreg.core.files import state_dir
from kreg.store import backups
from kreg.store.migrations import FORMAT, columns_of, format_of, migrate, tables

T = TypeVar("T")
Statement = tuple[str, Sequence[Any]]
log = logging.getLogger("kreg")


class _Damaged(sqlite3.DatabaseError):
    pass


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 255


def _is_damage(error: Exception) -> bool:
    return isinstance(error, _Damaged | UnicodeError) or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def insertion(table: str, **row: Any) -> Statement:
    """Adds a row, in place of any with its key."""
    return f"INSERT OR REPLACE INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", list(row.values())


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


@cache
def _back_up_at_exit(path: Path) -> None:
    atexit.register(backups.back_up, path)


class Database:
    """Safe to share between threads and processes."""

    def __init__(self) -> None:
        self.path = state_dir() / "results.sqlite"
        self.unsaved = ""  # why writes go to memory alone, if they do
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._use(lambda connection: None)

    def read(self, statement: str, *values: Any) -> list[Any]:
        return self._use(lambda connection: connection.execute(statement, values).fetchall())

    def write(self, *statements: Statement) -> int:
        """Applies all of the statements, or none. Returns how many rows they changed."""

        def apply(connection: sqlite3.Connection) -> int:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return sum(connection.execute(statement, values).rowcount for statement, values in statements)

        changed = self._use(apply)
        if self.unsaved:
            _warn_once(f"{self.unsaved}; this run's results will not be saved")
        else:
            _back_up_at_exit(self.path)
        return changed

    def must_have_saved(self, otherwise: str) -> None:
        """For a command whose whole purpose is a write."""
        if self.unsaved:
            raise KregError(f"{self.unsaved}, so {otherwise}; make room or allow writing there, or set KREG_HOME")

    def _use(self, action: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            for attempt in range(0 if self.unsaved else 3):
                try:
                    return action(self._open())
                except (OSError, UnicodeError, sqlite3.DatabaseError) as error:
                    if isinstance(error, sqlite3.ProgrammingError | sqlite3.IntegrityError):
                        raise
                    if attempt == 2 or not (self._replaced() or (_is_damage(error) and self._set_aside(error))):
                        self._go_on_in_memory(error)
                        break
            assert self._connection
            return action(self._connection)

    def _current_inode(self) -> int | None:
        with contextlib.suppress(OSError):
            return self.path.stat().st_ino
        return None

    def _replaced(self) -> bool:
        """Whether another process has put a restored file in this one's place."""
        return self._inode != self._current_inode()

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _open(self) -> sqlite3.Connection:
        if self._connection and not self._replaced():
            return self._connection
        self._close()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            # Whoever deleted the file wants a fresh start, but may have done so by mistake.
            with contextlib.suppress(FileNotFoundError):
                backups.backup_of(self.path).replace(self.path.with_name(f"{self.path.name}.deleted"))
        # The inode is read first, or it could be that of a file that replaced the one opened.
        before, connection = self._current_inode(), backups.connect(self.path)
        self._inode = before or self._current_inode()
        try:
            self._prepare(connection)
        except BaseException as error:
            connection.close()
            # SQLite gives its general code to a header or a table definition that makes no sense.
            if isinstance(error, sqlite3.Error) and _code(error) == sqlite3.SQLITE_ERROR:
                raise _Damaged(error) from None
            raise
        self._connection = connection
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA synchronous = NORMAL")
        if (version := format_of(connection)) > FORMAT:
            raise KregError(f"{self.path} has format {version}, and this kreg reads up to {FORMAT}; upgrade kreg")
        if not version and backups.backup_of(self.path).exists():
            raise _Damaged("it is empty")
        if version < FORMAT:
            migrate(connection)
            _back_up_at_exit(self.path)
        for table, columns in tables().items():
            if missing := set(columns) - set(columns_of(connection, table)):
                raise _Damaged(f"its table {table} lacks {', '.join(sorted(missing))}")

    def _set_aside(self, error: Exception) -> bool:
        """Keeps the damaged file under another name, and puts a restored one in its place."""
        self._close()
        aside = self.path.with_name(f"{self.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
        backup = backups.backup_of(self.path)
        try:
            with self.path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self._replaced():
                    return True
                with backups.replacing(self.path) as fresh:
                    backups.restore(fresh, self.path)
                    shutil.copyfile(self.path, aside)
                    self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)
            made = f"its backup of {time.ctime(backup.stat().st_mtime)} and " if backup.exists() else ""
        except (OSError, sqlite3.Error):
            return False
        restored = f"it was restored from {made}what could still be read"
        log.warning("%s was damaged (%s); %s, and the damaged file is kept as %s", self.path, error, restored, aside)
        return True

    def _go_on_in_memory(self, error: Exception) -> None:
        """What the file holds stays in use, and stays as it is."""
        self._close()
        self.unsaved = f"{self.path} cannot be written ({getattr(error, 'strerror', None) or error})"
        self._connection = backups.connect(":memory:")
        if _is_damage(error):
            _warn_once(f"{self.path} is damaged ({error}), and cannot be replaced; going on from its backup")
        else:
            with contextlib.suppress(sqlite3.Error):
                backups.copy_into(self._connection, self.path)
                return migrate(self._connection)
        self._connection = backups.connect(":memory:")
        backups.restore(self._connection, self.path)
