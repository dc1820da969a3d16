import random
import sqlite3
import subprocess
import sys

import pytest

from kreg.core.errors import KregError
from kreg.store import migrations
from kreg.store.backups import back_up, backup_of
from kreg.store.blobs import BlobCache
from kreg.store.database import Database, insertion

ROWS = [(f"key{n}", bytes([n % 256]) * (9000 if n % 50 == 0 else 40)) for n in range(600)]


def adding(key, data=b"0"):
    return insertion("sources", key=key, data=data)


@pytest.fixture
def filled(home):
    Database().write(insertion("runs", id=41, token="first"), *(adding(*row) for row in ROWS))
    back_up(home / "results.sqlite")
    return home / "results.sqlite"


def rows():
    return Database().read("SELECT key, data FROM sources")


def spoil_header(path):
    path.write_bytes(bytes(100) + path.read_bytes()[100:])


def spoil_table(path, table):
    ((page,),) = Database().read("SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xa5" * 4096)


@pytest.mark.parametrize("lost", [16, 100, 4096])
def test_a_lost_header_or_first_page_loses_no_row_of_any_store(filled, lost):
    damaged = b"\xa5" * lost + filled.read_bytes()[lost:]
    filled.write_bytes(damaged)
    assert sorted(rows()) == sorted(ROWS)
    assert Database().read("SELECT id, token FROM runs") == [(41, "first")]
    assert [path.read_bytes() for path in filled.parent.glob("*.damaged-*")] == [damaged]


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_restored(filled, share):
    filled.write_bytes(filled.read_bytes()[: int(filled.stat().st_size * share)])
    assert sorted(rows()) == sorted(ROWS)


def test_no_one_bad_page_costs_a_row(filled):
    whole, rng = filled.read_bytes(), random.Random(0)
    for start in rng.sample(range(0, len(whole), 4096), 12):
        filled.write_bytes(whole[:start] + rng.randbytes(4096) + whole[start + 4096 :])
        Database().write(adding("new"))
        assert {key for key, _ in rows()} >= {key for key, _ in ROWS}


@pytest.mark.parametrize("has_backup", [True, False])
def test_sound_tables_keep_what_changed_since_the_backup(filled, has_backup):
    Database().write(("DELETE FROM sources WHERE key != 'key0'", ()), adding("late"))
    if not has_backup:
        backup_of(filled).unlink()
    spoil_table(filled, "runs")
    assert Database().read("SELECT id, token FROM runs") == [(41, "first")] * has_backup
    assert sorted(rows()) == [ROWS[0], ("late", b"0")]


def test_a_damaged_file_never_replaces_the_backup(filled):
    sound = backup_of(filled).read_bytes()
    spoil_table(filled, "runs")
    back_up(filled)
    assert backup_of(filled).read_bytes() == sound
    assert not list(filled.parent.glob("*.part"))


def test_a_deleted_file_starts_afresh(filled):
    filled.unlink()
    assert rows() == []


def test_an_open_store_follows_another_ones_restoring(filled):
    early = Database()
    spoil_header(filled)
    Database()
    early.write(adding("late"))
    assert len(rows()) == len(ROWS) + 1


def test_a_changed_table_is_not_damage(filled):
    Database().write(("ALTER TABLE sources ADD COLUMN remark TEXT", ()), ("CREATE TABLE own (x)", ()))
    Database().write(adding("late"))
    assert len(rows()) == len(ROWS) + 1
    assert not list(filled.parent.glob("*.damaged-*"))


def test_a_migration_that_fails_changes_nothing(filled, monkeypatch):
    steps = (*migrations.STEPS, ("DELETE FROM sources", "SELECT nothing FROM nowhere"))
    with monkeypatch.context() as patch, pytest.raises(sqlite3.OperationalError):
        patch.setattr(migrations, "STEPS", steps)
        migrations.migrate(sqlite3.connect(filled, isolation_level=None))
    assert sorted(rows()) == sorted(ROWS)


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = ON"])
def test_a_full_or_read_only_disk_keeps_what_was_stored_in_use(filled, pragma, caplog):
    database = Database()
    database.read(f"PRAGMA {pragma}")
    database.write(adding("big", bytes(100_000)))
    assert len(database.read("SELECT * FROM sources")) == len(ROWS) + 1
    assert "will not be saved" in caplog.text
    assert sorted(rows()) == sorted(ROWS)


def test_a_home_that_cannot_be_made_stops_nothing(home):
    home.write_text("a file")
    database = Database()
    database.write(adding(*ROWS[1]))
    assert database.read("SELECT * FROM sources") == [ROWS[1]]
    BlobCache("binaries").put("key", b"data")
    assert BlobCache("binaries").get("key") is None


def test_a_newer_format_is_refused_and_left_alone(filled):
    sqlite3.connect(filled).execute(f"PRAGMA user_version = {migrations.FORMAT + 1}").connection.close()
    before = filled.read_bytes()
    with pytest.raises(KregError, match=f"format {migrations.FORMAT + 1}"):
        Database()
    assert filled.read_bytes() == before


def test_eight_processes_share_one_damaged_home_and_back_it_up(filled):
    spoil_header(filled)
    script = """
import sys
from kreg.store.database import Database, insertion
database = Database()
for n in range(10):
    database.write(insertion("sources", key=f"{sys.argv[1]}-{n}"))
"""
    processes = [subprocess.Popen([sys.executable, "-c", script, str(number)]) for number in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(rows()) == len(ROWS) + 80
    assert len(list(filled.parent.glob("*.damaged-*"))) == 1
    spoil_header(filled)
    assert len(rows()) >= len(ROWS) + 10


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
