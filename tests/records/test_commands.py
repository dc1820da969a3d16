import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from kreg.cli.verdicts import print_verdicts
from kreg.core.errors import KregError
from kreg.store.records import Record

MINE = ("Relu", "--kernel", "mine", "--no-fuse")
RIGHT = (*MINE, "--set", "WRONG=0")
ONE_CASE = ("-k", "captured and 1x16@")


def test_a_run_is_recorded_with_its_setting(kreg, project, device):
    tested = kreg("test", *RIGHT, *ONE_CASE, "--name", "nightly", "--seed", 7, "--repeat", 2, "--json").json
    kreg("test", *RIGHT, *ONE_CASE, "--no-record")
    kreg("test", *RIGHT, *ONE_CASE, "--record-host")
    first, second = kreg("runs", "--json").json["runs"]
    assert (first["id"], first["name"], first["seed"], first["exit"]) == (tested["runs"][0], "nightly", 7, 0)
    assert (first["device"], first["driver"], first["counts"]) == (str(device), device.driver, {"pass": 2})
    assert {"kreg", "numpy", "pyopencl"} <= first["versions"].keys()
    assert first["host"] is None and second["host"]
    assert "fmax(x[i], 0.0f)" in kreg("runs", "nightly.1").out
    kreg("runs", "nightly", "--delete")
    assert 'no run "nightly"' in kreg("runs", "nightly", status=2).error


def test_a_dry_run_lists_what_the_real_one_runs(kreg, project, store):
    listed = kreg("test", *RIGHT, "--quick", "--dry-run", "--json").json["results"]
    assert [row["spaces"] for row in kreg("tune", *RIGHT, *ONE_CASE, "--dry-run", "--json").json["results"]] == [
        {"mine": 2}
    ]
    assert kreg("bench", *RIGHT, *ONE_CASE, "--dry-run", "--json").json["results"][0]["us"] is None
    assert not store.runs()
    tested = kreg("test", *RIGHT, "--quick", "--json").json["results"]
    assert [row["case"] for row in listed] == [row["case"] for row in tested]


@pytest.mark.parametrize("flags", [("-k", "edge", "--seed", 3), ("-k", "captured"), ("--fuzz", 60)])
def test_a_failure_reproduces_and_replays_after_its_source_has_changed(kreg, project, flags):
    project("-0.5f")
    results = kreg("test", *RIGHT, *flags, "--fail-fast", "--json", status=1).json["results"]
    *before, failure = results
    assert failure["status"] == "fail" and all(row["status"] == "pass" for row in before)

    again = kreg(*shlex.split(failure["reproduce"])[1:], "--json", status=1).json["results"]
    assert [(row["case"], row["config"]) for row in again] == [(failure["case"], failure["config"])]

    project("0.0f")
    kreg("replay", failure["id"], "--current")
    Path("relu.cl").unlink()
    (replayed,) = kreg("replay", failure["id"], "--json", status=1).json["results"]
    assert replayed["message"] == again[0]["message"] and replayed["message"] in failure["message"]


def test_a_replay_uses_the_same_data_for_every_kind_of_case(kreg, home, tmp_path):
    tested = kreg(
        "test", "Neg", "BiasAdd", "--no-fuse", "--quick", "--strict", "--save-outputs", tmp_path / "a", "--json"
    ).json
    assert {row["origin"] for row in tested["results"]} == {"captured", "derived", "edge"}
    kreg("replay", "last", "--save-outputs", tmp_path / "b")
    files = [path.relative_to(tmp_path / "a") for path in (tmp_path / "a").rglob("*.npy")]
    assert {"x.input.npy", "y.npy", "y.expected.npy"} <= {file.name for file in files}
    for file in files:
        np.testing.assert_array_equal(np.load(tmp_path / "a" / file), np.load(tmp_path / "b" / file))


def test_set_runs_each_value_and_obeys_the_rules(kreg, project):
    rows = kreg("test", *RIGHT, *ONE_CASE, "--set", "WG=16,32,256", "--json").json["results"]
    assert [(row["status"], (row["config"] or {}).get("WG")) for row in rows] == [
        ("pass", 16),
        ("pass", 32),
        ("skip", None),
    ]
    (row,) = kreg("bench", "matmul", "--shapes", "gemm", "--set", "m=4", "--set", "n=5", "--set", "k=6", "--json").json[
        "results"
    ]
    assert row["case"].startswith("a=4x6,b=6x5@") and row["count"] == 10 and row["us"] > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--set", "WGG=64"), 'did you mean "WG"'),
        (("--set", "WG=big"), "takes values such as 64, 32"),
        (("--set", "WG=0"), "takes values such as 64, 32"),
        (("--set", "WG"), "NAME=VALUE"),
        (("-k", "nothing"), "matches none"),
        (("--name", "12"), "cannot name a run"),
        (("--timeout", "nan"), "not a number"),
        (("--batch", "4-1"), "positive sizes"),
        (("--shapes", "gemm"), 'no column "m"'),
        (("--save-outputs", "relu.cl"), "cannot be made a folder"),
    ],
)
def test_bad_options_are_refused_before_anything_is_recorded(kreg, project, store, flags, cause):
    assert cause in kreg("test", *MINE, *flags, status=2).error
    assert not store.runs()


def test_resume_finishes_a_killed_run(kreg, project, store, monkeypatch, tmp_path_factory):
    two_cases = ("-k", "captured and (1x16@ or 8x8x64@)")
    command = [sys.executable, "-m", "kreg", "test", *RIGHT, *two_cases, "--repeat", "3000", "--name", "long"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not store.tallies() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    run = store.run("long")
    finished = store.records(run)
    assert run.exit is None and finished
    run.options["repeat"] = len(finished) // 2 + 2  # so that little is left
    store.append(run)

    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert len(kreg("test", "--resume", "--json").json["results"]) == 2 * run.options["repeat"]
    (resumed,) = store.runs()
    assert resumed.exit == 0 and store.records(resumed)[: len(finished)] == finished
    assert "no interrupted test run" in kreg("test", "--resume", status=2).error


@pytest.mark.parametrize("command", ["test", "bench", "tune"])
def test_resume_keeps_no_verdict_about_an_older_source(kreg, project, store, command):
    flags = (*RIGHT, *ONE_CASE, "--set", "WG=64")
    kreg(command, *flags)
    run = store.run("last")
    run.exit = None
    store.append(run)
    project("-0.01f")
    kreg(command, "--resume", *flags, status=1)
    assert [record.status for record in store.records(store.run("1")) if record.kind != "trial"] == ["fail"]
    assert len(store.runs()) == 1


def test_a_saved_reference_holds_an_op_that_has_no_other(kreg, project, monkeypatch):
    def no_tensorflow(*arguments):
        raise KregError("TensorFlow has no such op")

    def define(expr):
        Path("registry.toml").write_text(f'[op.Bump]\nexpr = "{expr}"\nattrs = {{}}\ndtypes = ["float32"]\n')

    monkeypatch.setattr("kreg.cases.references.ask_tensorflow", no_tensorflow)
    flags = ("Bump", "--quick", "--no-fuse", "-k", "derived")
    define("x * 0.5f + 1")
    kreg("test", *flags, "--save-reference")
    (file,) = Path("references/Bump").iterdir()
    saved = file.read_bytes()
    with np.load(file) as arrays:
        np.testing.assert_allclose(arrays["output.y"], arrays["input.x"] * 0.5 + 1, atol=1e-6)
    kreg("bench", "Bump")
    kreg("replay", "last")

    define("x * 0.5f + 2")
    kreg("test", *flags, "--save-reference", status=1)
    assert file.read_bytes() == saved
    kreg("test", *flags, "--replace-reference")
    kreg("test", "Bump", "--quick", "--no-fuse")

    file.write_bytes(saved[:100])
    assert "not a readable reference" in kreg("test", *flags, status=2).error


def test_many_kernels_print_as_a_grid_of_ops(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    records = [Record("test", f"Operation{n // 2}", f"k{n}", "case", "pass") for n in range(220) for _ in range(20)]
    records[0] = Record("test", "Operation0", "k0", "case", "fail", message="wrong values", reproduce="kreg test it")
    print_verdicts(records, 0)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 35 and max(map(len, lines)) <= 120
    assert "FAIL Operation0 1/40" in lines[1] and "  reproduce: kreg test it" in lines
    assert sum(line.count("ok Operation") for line in lines) == 109
