"""Commands say truly what they have kept, and leave alone what another process is keeping."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kreg.cases.tables import read_table
from kreg.store import blobs
from kreg.store.database import Database
from kreg.store.pack import PackWriter
from kreg.store.records import Records

RELU = ("Relu", "--kernel", "plain", "--set", "rows=4", "--set", "columns=16")


def test_a_run_that_is_still_going_is_neither_resumed_nor_deleted(kreg, store):
    kreg("test", *RELU)
    live = store.run("1")
    live.exit = None
    store.begin(live)
    for arguments in (("test", "--resume"), ("test", *RELU, "--resume", "2"), ("runs", "2", "--delete")):
        assert "run 2 is still going" in kreg(*arguments, status=2).error
    assert "still going" in kreg("runs").out
    assert kreg("test", *RELU, "--resume", "--json").json["runs"] == [3]
    assert not Records().claim(live)

    store.release(live)
    assert kreg("test", "--resume", "--json").json["runs"] == [2]


@pytest.fixture
def stop_writes(monkeypatch):
    """Lets so many more writes through. Permissions would not do, since they do not bind root."""

    def after(count):
        write, left = Database.write, iter(range(count))

        def failing(self, *statements):
            if next(left, None) is None and not self.unsaved:
                self.read("PRAGMA query_only = ON")
            return write(self, *statements)

        monkeypatch.setattr(Database, "write", failing)

    return after


def test_a_command_that_could_not_write_does_not_claim_to_have(kreg, stop_writes, tmp_path):
    kreg("tune", *RELU, "--trials", "1")
    kreg("winners", "export", tmp_path / "winners.toml")
    stop_writes(0)
    assert "run 1 was not deleted" in kreg("runs", "1", "--delete", status=2).error
    assert "not imported" in kreg("winners", "import", tmp_path / "winners.toml", status=2).error
    assert "nothing was forgotten" in kreg("tune", *RELU, "--forget", status=2).error


@pytest.mark.parametrize("writes", [0, 1])
def test_a_run_that_was_not_stored_whole_has_no_number(kreg, stop_writes, writes):
    stop_writes(writes)
    answer = kreg("test", *RELU, "--json").json
    assert (answer["runs"], answer["results"][0]["id"]) == ([], None)


def test_a_cache_that_cannot_be_cleared_is_an_error(kreg, monkeypatch):
    def refuse(path, missing_ok=False):
        raise PermissionError(13, "Permission denied", str(path))

    blobs.BlobCache("binaries").put("key", b"data")
    monkeypatch.setattr(Path, "unlink", refuse)
    for arguments in (("clear",), ("--limit", "0")):
        assert "Permission denied" in kreg("cache", *arguments, status=2).error


def on_disk(home):
    return sum(path.stat().st_blocks * 512 for kind in blobs.KINDS for path in (home / kind).glob("*"))


def test_the_caches_stay_near_their_limit_on_disk_while_they_fill(home, monkeypatch):
    monkeypatch.setenv("KREG_CACHE_LIMIT_MB", "1")
    for number in range(600):
        blobs.BlobCache(("binaries", "sources")[number % 2]).put(f"key{number}", bytes(2000))
    assert 0.9 < on_disk(home) / 2**20 < 1.1


def test_trimming_spares_what_is_being_written_and_what_a_huge_file_would_push_out(home):
    blobs.BlobCache("binaries").put("key", b"data")
    os.utime(home / "binaries/key", (1, 1))
    with PackWriter(home / "captures/huge.pack") as writer:
        writer.add("x", np.zeros(2**21, np.uint8))
        blobs.trim(2**20)
    for spared, is_kept in ((["captures"], True), ([], False)):
        blobs.trim(2**20, spared)
        assert (home / "captures/huge.pack").exists() == is_kept
        assert (home / "binaries/key").exists()


def test_any_command_trims_what_it_leaves(home, kreg_cli):
    (home / "captures").mkdir(parents=True)
    script = "import sys, kreg.cli, kreg.cli.runs as runs, pathlib; runs.Records.tallies = lambda self: {}"
    script = script.format(f"[pathlib.Path({str(home)!r}, 'captures', n).write_bytes(bytes(900_000)) for n in 'ab']")
    command = [sys.executable, "-c", f"{script}; kreg.cli.main()", "runs"]
    subprocess.run(command, env=os.environ | {"KREG_CACHE_LIMIT_MB": "1"}, check=True)
    assert 0 < on_disk(home) <= 2**20


def test_a_closed_pipe_is_not_a_failed_kernel(home):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "kreg", "cache"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("last", ["Total,12,24", "Grand total:,,24", "**TOTAL**,99,99", "Sum,12,24", ",Total,24"])
def test_a_row_of_totals_is_no_layer(tmp_path, last):
    (tmp_path / "t.csv").write_text(f"name,rows,columns\nsum,4,8\ntotal_pool,8,16\n{last}\n")
    assert list(read_table(tmp_path / "t.csv").rows) == [2, 3]


def test_a_layer_may_be_called_sum(tmp_path):
    (tmp_path / "t.csv").write_text("name,rows,columns\na,4,8\nb,8,16\nsum,12,16\n")
    assert list(read_table(tmp_path / "t.csv").rows) == [2, 3, 4]


def test_a_huge_list_of_inputs_is_refused(kreg):
    sizes = ("--set", "rows=1", "--set", "columns=1", "--set", "inputs=10000000")
    assert "4,096" in kreg("test", "AddN", *sizes, status=2).error.replace("4096", "4,096")
