"""What users stored with release 0.1 opens whole, and what they wrote against it still works.

Everything comes from release_0.1/, which freeze_release.py made with that release, so no git history is needed.
"""

import importlib.util
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kreg as api
from kreg.codegen import lower
from kreg.records.limits import stored_limits
from kreg.registry import load_registry
from kreg.store.records import Records
from kreg.store.results import Results
from kreg.tune.selection import Selector

RELEASE = Path(__file__).parent / "release_0.1"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
TODAY = runpy.run_path(str(RELEASE.parent / "freeze_release.py"))


@pytest.fixture(autouse=True)
def stored(tmp_path, tmp_path_factory, home, monkeypatch):
    """The user's folder, with their KREG_HOME in it. Gives what the release showed of their records."""
    shutil.copytree(RELEASE / "project", tmp_path, dirs_exist_ok=True)
    zipfile.ZipFile(RELEASE / "stored.zip").extractall(tmp_path)
    for kind in ("binaries", "sources"):
        (shared := tmp_path_factory.getbasetemp() / f"release-{kind}").mkdir(exist_ok=True)
        (home / kind).symlink_to(shared)
    # Stored data must not need TensorFlow, which is also slow to start.
    find = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda name, *rest: None if name == "tensorflow" else find(name, *rest)
    )
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("shown.json").read_text())


def within(then, now):
    """`now` without the keys that later releases have added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: within(then[key], value) for key, value in now.items() if key in then}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, then, now))
    return now


def test_the_database_shows_all_that_it_showed(kreg, stored, home):
    for run in stored["runs"]:
        del run["started"]  # it is shown in the local time zone
        assert within(run, kreg("runs", run["id"], "--json").json) == run
    assert within(stored["winners"], kreg("winners", "list", "--json").json) == stored["winners"]
    assert kreg("trials").out.splitlines() == stored["trials"].splitlines()
    assert stored_limits(Records().run("timed").device).gflops > 0
    assert not list(home.glob("*.damaged-*"))


def test_every_recorded_plan_and_problem_keeps_its_key():
    store = Records()
    records = [record for run in store.runs() for record in store.records(run)]
    assert len(records) > 30
    for record in records:
        assert (store.plan(record.plan).key, store.problem(record.problem).key) == (record.plan, record.problem)


def test_winners_and_trials_are_used_where_their_kernel_is_unchanged():
    store, results, registry = Records(), Results(), load_registry()
    device = store.run("raw").device
    selector, used = Selector(registry, device, results), set()
    for winner in results.winners(device):
        kernel = registry.kernel(winner.problem.op, winner.kernel)
        today = lower(registry, kernel, winner.problem, winner.config, device)
        if [p.source for p in today.programs] == [p.source for p in store.plan(winner.plan).programs]:
            choice = selector.choose(winner.problem, winner.kernel)
            assert (choice.basis, choice.config) == ("tuned", winner.config)
            assert winner.plan in {trial.plan for trial in results.trials(device, winner.problem)}
            used.add(str(kernel))
    assert used > {"Relu.mine", "SquaredLength.two_steps"}


def test_recorded_results_replay_with_their_verdicts(kreg, device):
    for run, status in (("faulty", 1), ("template", 0), ("model", 0)):
        rows = kreg("replay", run, "--device", device.platform, "--json", status=status).json["results"]
        assert rows and all(row["status"] == row["recorded_status"] for row in rows)


def test_an_interrupted_run_resumes(kreg, device):
    store = Records()
    run = store.run("faulty")
    run.exit, run.folder, run.device = None, str(Path.cwd()), replace(device, extensions=())
    store.append(run)
    answer = kreg("test", "--resume", "--json", status=1).json
    assert (answer["runs"], answer["compiled"]) == ([run.id], 0)


@pytest.mark.parametrize("name", ["onnx", "tensorflow", "tflite"])
def test_a_pack_gives_the_outputs_that_it_gave(name):
    arrays = dict(np.load(f"{name}.npz"))
    inputs, outputs = ({k.split(" ", 1)[1]: v for k, v in arrays.items() if k.startswith(s)} for s in ("in", "out"))
    found = api.load(f"{name}.pack")(inputs)
    assert found.keys() == outputs.keys()
    for key, expected in outputs.items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-5, atol=1e-7)


def test_saved_references_still_hold_a_kernel(kreg):
    test = ("test", "Bump", "--quick", "--model", "onnx.pack", "--json")
    rows = kreg(*test).json["results"]
    assert sum(row["status"] == "pass" for row in rows) >= len(list(Path("references/Bump").iterdir())) > 3
    Path("registry.toml").write_text(Path("registry.toml").read_text().replace("x * 0.5f + 1", "x * 0.5f + 2"))
    kreg(*test, "-x", status=1)


def test_a_winners_file_is_updated_in_place(kreg):
    before = Path("winners.toml").read_text()
    kreg("winners", "export", "winners.toml")
    assert Path("winners.toml").read_text() == before


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_an_export_is_replaced_and_serves_a_program_built_on_its_headers(kreg):
    shutil.copytree("exported/include", "released")
    Path("exported/notes.txt").write_text("the user's own")
    kreg("export", "onnx.pack", "-o", "exported", "--target", "portable")
    listed = json.loads(Path("exported/export.json").read_text())["files"]
    found = {path.relative_to("exported").as_posix() for path in Path("exported").rglob("*") if path.is_file()}
    assert found == {*listed, "export.json", "notes.txt"}

    intel = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(":") if "libintelocl" in path]
    environment = os.environ | ({"OCL_ICD_VENDORS": intel[0]} if intel else {})
    for command in ("cmake -B build", "cmake --build build --target app", "build/app"):
        done = subprocess.run(command.split(), capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout == "y 1 8 32 6 0\n"


def test_commands_end_as_they_did_and_keep_their_json_keys(kreg):
    lost = {}
    for line, then in INTERFACE["commands"].items():
        answer = kreg(*shlex.split(line), "--json", status=then["status"])
        lost[line] = set(then["keys"].split()) - TODAY["key_paths"](answer.json)
    assert {line: keys for line, keys in lost.items() if keys} == {}


def test_no_flag_registry_key_op_or_kernel_is_gone():
    assert set(INTERFACE["flags"]) <= set(TODAY["flags"]())
    assert set(INTERFACE["registry_keys"]) <= set(TODAY["registry_keys"]())
    today = TODAY["kernel_names"]()
    lost = {op: set(names.split()) - set(today.get(op, "").split()) for op, names in INTERFACE["kernels"].items()}
    assert {op: names for op, names in lost.items() if names} == {}


@pytest.mark.parametrize("name", INTERFACE["callables"])
def test_functions_take_the_arguments_that_they_took(name):
    pytest.importorskip("onnx")
    then, now = INTERFACE["callables"][name], TODAY["parameters"](name)
    TODAY["signature_of"](name).bind(*then["by_position"], **dict.fromkeys({*then["by_name"]} - {*then["by_position"]}))
    assert now["by_position"][: len(then["by_position"])] == then["by_position"]
    assert set(now["required"]) <= set(then["required"])


def test_the_documented_imports_and_calls_work():
    pytest.importorskip("onnx")
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
