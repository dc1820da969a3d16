import random
import sqlite3
import subprocess
import sys

import pytest

from kreg.core.errors import KregError
from kreg.store.blobs import BlobCache
from kreg.store.database import Database

NOTES = "CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, number INTEGER, share REAL, body BLOB)"
RUNS = "CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT)"
ROWS = [(f"key{n}", n * 7919 - 300, n / 7, bytes([n % 256]) * (9000 if n % 50 == 0 else 40)) for n in range(600)]


@pytest.fixture
def filled(home):
    Database(RUNS).write(("INSERT INTO runs VALUES (41, 'first')", ()))
    Database(NOTES).write(*(("INSERT INTO notes VALUES (?,?,?,?)", row) for row in ROWS))
    return home / "results.sqlite"


def notes():
    return Database(NOTES).read("SELECT * FROM notes")


@pytest.mark.parametrize("lost", [16, 100, 4096])
def test_a_lost_header_or_first_page_loses_no_row_of_any_store(filled, lost):
    damaged = b"\xa5" * lost + filled.read_bytes()[lost:]
    filled.write_bytes(damaged)
    assert sorted(notes()) == sorted(ROWS)
    assert Database(RUNS).read("SELECT * FROM runs") == [(41, "first")]
    assert [path.read_bytes() for path in filled.parent.glob("*.damaged-*")] == [damaged]


def test_a_truncated_file_keeps_the_rows_before_the_cut(filled):
    filled.write_bytes(filled.read_bytes()[: filled.stat().st_size // 2 + 123])
    found = notes()
    assert set(found) <= set(ROWS) and len(found) > len(ROWS) // 3


def test_any_one_bad_page_costs_only_its_own_rows(filled):
    whole, rng = filled.read_bytes(), random.Random(0)
    for start in rng.sample(range(0, len(whole), 4096), 12):
        filled.write_bytes(whole[:start] + rng.randbytes(4096) + whole[start + 4096 :])
        Database(NOTES).write(("INSERT OR REPLACE INTO notes VALUES ('new', 1, 1, x'00')", ()))
        assert len(set(notes()) & set(ROWS)) >= len(ROWS) - 80


def test_deleted_rows_stay_deleted(filled):
    Database(NOTES).write(("DELETE FROM notes WHERE number > 0", ()))
    filled.write_bytes(bytes(100) + filled.read_bytes()[100:])
    assert notes() == ROWS[:1]


def test_an_open_store_follows_another_ones_salvage(filled):
    early = Database(NOTES)
    filled.write_bytes(bytes(100) + filled.read_bytes()[100:])
    Database(RUNS)
    early.write(("INSERT INTO notes VALUES ('late', 1, 1, x'00')", ()))
    assert len(notes()) == len(ROWS) + 1


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = ON"])
def test_a_full_or_read_only_disk_keeps_what_was_stored_in_use(filled, pragma, caplog):
    database = Database(NOTES)
    database.read(f"PRAGMA {pragma}")
    database.write(("INSERT INTO notes VALUES ('big', 1, 1, ?)", (bytes(100_000),)))
    assert len(database.read("SELECT * FROM notes")) == len(ROWS) + 1
    assert "will not be saved" in caplog.text
    assert sorted(notes()) == sorted(ROWS)


def test_a_home_that_cannot_be_made_stops_nothing(home):
    home.write_text("a file")
    database = Database(NOTES)
    database.write(("INSERT INTO notes VALUES (?,?,?,?)", ROWS[1]))
    assert database.read("SELECT * FROM notes") == [ROWS[1]]
    BlobCache("binaries").put("key", b"data")
    assert BlobCache("binaries").get("key") is None


def test_a_newer_format_is_refused_and_left_alone(filled):
    sqlite3.connect(filled).execute("PRAGMA user_version = 2").connection.close()
    before = filled.read_bytes()
    with pytest.raises(KregError, match="format 2"):
        Database(NOTES)
    assert filled.read_bytes() == before


def test_eight_processes_share_one_damaged_home(filled):
    filled.write_bytes(bytes(100) + filled.read_bytes()[100:])
    script = f"""
import sys
from kreg.store.database import Database
database = Database({NOTES!r})
for n in range(10):
    database.write(("INSERT INTO notes VALUES (?, 0, 0, x'00')", (f"{{sys.argv[1]}}-{{n}}",)))
"""
    processes = [subprocess.Popen([sys.executable, "-c", script, str(number)]) for number in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(notes()) == len(ROWS) + 80
    assert len(list(filled.parent.glob("*.damaged-*"))) == 1


def test_a_damaged_blob_is_a_miss(home):
    cache, rng = BlobCache("binaries"), random.Random(0)
    cache.put("key", rng.randbytes(500))
    whole = (cache.folder / "key").read_bytes()
    for at in rng.sample(range(len(whole)), 40):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (cache.folder / "key").write_bytes(damaged)
            assert cache.get("key") is None
    (cache.folder / "other").write_bytes(whole)
    assert cache.get("other") is None
