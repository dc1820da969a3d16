"""The SQLite file behind trials, winners and records."""

import logging
import sqlite3
import threading
from collections.abc import Sequence
from typing import Any

from kreg.core.errors import KregError
from kreg.core.files import state_dir

FORMAT = 1
log = logging.getLogger("kreg")


class Database:
    """Safe to share between threads and processes. Each store passes the statements that create its tables."""

    def __init__(self, schema: str) -> None:
        self.path = state_dir() / "results.sqlite"
        self._lock = threading.Lock()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = self._connect(str(self.path), schema)
        except (OSError, sqlite3.Error) as error:
            log.warning("%s cannot be used (%s); this run's results will not be saved", self.path, error)
            self._connection = self._connect(":memory:", schema)

    def _connect(self, target: str, schema: str) -> sqlite3.Connection:
        connection = sqlite3.connect(target, timeout=60, check_same_thread=False, isolation_level=None)
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise KregError(f"{self.path} has format {version}, and this kreg reads up to {FORMAT}; upgrade kreg")
        connection.executescript(f"PRAGMA synchronous = NORMAL; {schema}; PRAGMA user_version = {FORMAT};")
        return connection

    def read(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    def write(self, *statements: tuple[str, Sequence[Any]]) -> None:
        """Applies all of the statements, or none."""
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for statement, values in statements:
                self._connection.execute(statement, values)
