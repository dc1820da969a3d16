"""The tables of results.sqlite, as the steps that lead from each format to the next."""

import contextlib
import sqlite3
from functools import cache

# Step n takes a file of format n to format n + 1. Never edit one that was released: add a step.
STEPS = (
    (
        """CREATE TABLE IF NOT EXISTS trials (
            device TEXT, problem TEXT, plan TEXT, op TEXT, kernel TEXT, config TEXT, driver TEXT,
            status TEXT, message TEXT, us REAL, spread REAL, used REAL, time REAL,
            PRIMARY KEY (device, problem, plan, kernel))""",
        """CREATE TABLE IF NOT EXISTS winners (
            device TEXT, problem TEXT, kernel TEXT, op TEXT, spec TEXT, config TEXT, plan TEXT, us REAL, best INTEGER,
            device_name TEXT, time REAL,
            PRIMARY KEY (device, problem, kernel))""",
        "CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY AUTOINCREMENT, token TEXT, format INTEGER, body BLOB)",
        """CREATE TABLE IF NOT EXISTS records (
            run INTEGER, number INTEGER, kind TEXT, status TEXT, body BLOB, PRIMARY KEY (run, number))""",
        "CREATE TABLE IF NOT EXISTS sources (key TEXT PRIMARY KEY, data BLOB)",
        "CREATE TABLE IF NOT EXISTS limits (device TEXT PRIMARY KEY, driver TEXT, gflops REAL, gbps REAL)",
    ),
    (
        "DROP TABLE IF EXISTS definitions",
        "ALTER TABLE limits ADD COLUMN measured REAL",
        "ALTER TABLE trials ADD COLUMN cause TEXT DEFAULT ''",
        "ALTER TABLE trials ADD COLUMN work_group_limit INTEGER",
        # Format 1 told of these causes in the message alone.
        """UPDATE trials SET cause = 'killed' WHERE message LIKE '%killed by SIGKILL%'
            OR message LIKE '%killed by SIGTERM%' OR message LIKE '%the compiler failed: % did not finish within%'""",
        "CREATE INDEX refusals ON trials (device, op) WHERE status = 'build-error' OR cause = 'does-not-fit'",
        """CREATE TABLE failures (
            device TEXT, op TEXT, kernel TEXT, config TEXT, name TEXT, spec TEXT, seal TEXT, status TEXT, message TEXT,
            PRIMARY KEY (device, op, kernel, config, name))""",
        """CREATE TABLE clearances (
            device TEXT, op TEXT, kernel TEXT, config TEXT, precision TEXT, specs TEXT, seal TEXT,
            PRIMARY KEY (device, op, kernel, config, precision))""",
    ),
)
FORMAT = len(STEPS)


def format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection) -> None:
    """Takes all of the steps that the file lacks, or none."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = format_of(connection)  # read under the lock, since another process may have been first
        # A file of format 1 has only the tables that were used, so the first step is repeated for it.
        for step in STEPS[version if version > 1 else 0 :]:
            for statement in step:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {max(version, FORMAT)}")


def columns_of(connection: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))]


@cache
def tables() -> dict[str, list[str]]:
    """The columns of each table in the current format."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        migrate(connection)
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        return {name: columns_of(connection, name) for (name,) in names.fetchall()}
