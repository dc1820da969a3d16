"""The SQLite file behind trials, winners and records. No state of the disk or the file stops a run."""

import contextlib
import fcntl
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from kreg.core.errors import KregError
from kreg.core.files import state_dir
from kreg.store import salvage

FORMAT = 1
T = TypeVar("T")
log = logging.getLogger("kreg")
_DEFINITIONS = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
# A second copy of each table's definition, for when the file's first page is lost.
_OWN_SCHEMA = "CREATE TABLE IF NOT EXISTS definitions (sql TEXT PRIMARY KEY)"


class _Damaged(sqlite3.DatabaseError):
    pass


def _is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 255
    unreadable = isinstance(error, _Damaged | UnicodeError) or "unsupported file format" in str(error)
    return unreadable or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _connect(target: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(target, timeout=60, check_same_thread=False, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def _create(connection: sqlite3.Connection, schema: str) -> None:
    connection.executescript(
        f"PRAGMA page_size = {salvage.PAGE_SIZE}; BEGIN IMMEDIATE; {schema}; {_OWN_SCHEMA};"
        f"INSERT OR IGNORE INTO definitions SELECT sql FROM ({_DEFINITIONS}); PRAGMA user_version = {FORMAT}; COMMIT;"
    )


@cache
def _definitions(schema: str) -> dict[str, str]:
    with contextlib.closing(_connect(":memory:")) as connection:
        _create(connection, schema)
        return dict(connection.execute(_DEFINITIONS))


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


class Database:
    """Safe to share between threads and processes. Each store passes the statements that create its tables."""

    def __init__(self, schema: str) -> None:
        self.path, self._schema = state_dir() / "results.sqlite", schema
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._in_memory = False
        self._use(lambda connection: None)

    def read(self, statement: str, *values: Any) -> list[Any]:
        return self._use(lambda connection: connection.execute(statement, values).fetchall())

    def write(self, *statements: tuple[str, Sequence[Any]]) -> None:
        """Applies all of the statements, or none."""

        def apply(connection: sqlite3.Connection) -> None:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement, values in statements:
                    connection.execute(statement, values)

        self._use(apply)

    def _use(self, action: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            for attempt in range(0 if self._in_memory else 3):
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
        """Whether another process has put a salvaged file in this one's place."""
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
        connection, self._inode = _connect(self.path), self._current_inode()
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        # Deleted rows are erased, or salvage would bring them back.
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise KregError(f"{self.path} has format {version}, and this kreg reads up to {FORMAT}; upgrade kreg")
        found, wanted = dict(connection.execute(_DEFINITIONS)), _definitions(self._schema)
        if any(found.get(name, sql) != sql for name, sql in wanted.items()):
            raise _Damaged("a table's definition has changed")
        if not wanted.keys() <= found.keys():
            _create(connection, self._schema)

    def _salvage_into(self, connection: sqlite3.Connection) -> int:
        _create(connection, self._schema)
        with connection:
            connection.execute("BEGIN")
            return salvage.restore(self.path.read_bytes(), connection)

    def _set_aside(self, error: Exception) -> bool:
        """Keeps the damaged file under another name, and puts what can be read of it in its place."""
        self._close()
        aside = self.path.with_name(f"{self.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
        fresh = self.path.with_name(f"{self.path.name}.{os.getpid()}.part")
        try:
            with self.path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self._replaced():
                    return True
                with contextlib.closing(_connect(fresh)) as connection:
                    rows = self._salvage_into(connection)
                aside.write_bytes(self.path.read_bytes())
                self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)
                fresh.replace(self.path)
        except (OSError, sqlite3.Error):
            with contextlib.suppress(OSError):
                fresh.unlink()
            return False
        log.warning("%s was damaged (%s); %d rows were salvaged, and it is kept as %s", self.path, error, rows, aside)
        return True

    def _go_on_in_memory(self, error: Exception) -> None:
        """What the file holds stays in use, and stays as it is."""
        self._close()
        self._connection, self._in_memory = _connect(":memory:"), True
        with contextlib.suppress(OSError):
            self._salvage_into(self._connection)
        cause = getattr(error, "strerror", None) or error
        _warn_once(f"{self.path} cannot be written ({cause}); this run's results will not be saved")
