import contextlib
import csv
import io
import json
import random
from pathlib import Path

import pytest
import tomli

from kreg.cases.draws import Draw, draw_problem
from kreg.core.errors import KregError
from kreg.core.problem import Step, Tensor
from kreg.records.winners_file import read_winners, write_winners
from kreg.store.records import FORMAT, Record
from kreg.store.results import Winner

MINE = ("Relu", "--kernel", "mine", "-k", "1x16@")


def test_winners_travel_and_are_verified_on_arrival(kreg, project, monkeypatch, tmp_path):
    (tuned,) = kreg("tune", *MINE, "--json").json["results"]
    assert (tuned["trials"], len(tuned["rejected"]), tuned["config"]["WRONG"]) == (4, 2, 0)
    kreg("winners", "export", "team.toml")
    text = Path("team.toml").read_text()
    assert tomli.loads(text)["winner"][0]["config"] == tuned["config"]
    replayed = kreg("replay", "last", "--json").json["results"]
    assert len(replayed) == 5 and all(row["status"] == row["recorded_status"] for row in replayed)

    monkeypatch.setenv("KREG_HOME", str(tmp_path / "colleague"))
    Path("bad.toml").write_text(text.replace("WRONG = 0", "WRONG = 1"))
    kreg("winners", "import", "bad.toml", status=1)
    Path("bad.toml").write_text(text.replace('"mine"', '"mien"'))
    assert 'did you mean "mine"' in kreg("winners", "import", "bad.toml", status=2).out
    assert kreg("winners", "list", "--json").json["winners"] == []

    kreg("winners", "import", "team.toml")
    (timed,) = kreg("bench", "Relu", "-k", "1x16@", "--json").json["results"]
    assert (timed["kernel"], timed["config"], timed["basis"]) == ("mine", tuned["config"], "tuned")


def test_every_op_s_problems_survive_the_winners_file(registry, tmp_path):
    problems, rng = [], random.Random(0)
    for op in [*registry.ops.values(), *registry.quantized_ops.values()]:
        for _ in range(2 if op.shape or op.table.expr else 0):
            with contextlib.suppress(KregError):
                problems.append(draw_problem(registry, op, Draw(rng.choice(op.dtypes), rng, allow_long=False)))
    product = registry.problem("MatMul", {"a": Tensor((2, 3)), "b": Tensor((3, 4), const=True)}, tf32=True)
    steps = [Step("AddV2", ("$0", "operand0")), Step("LeakyRelu", ("$1",), {"alpha": 0.1})]
    problems.append(registry.with_epilogue(product, steps, {"operand0": Tensor((4,), const=True)}))
    write_winners(tmp_path / "all.toml", [Winner(problem, "plain", {"WG": 8}, "", 1.0) for problem in set(problems)])
    assert len(problems) > 100
    assert {entry.problem(registry) for entry in read_winners(tmp_path / "all.toml")} == set(problems)


def test_exporting_keeps_other_entries_and_comments(registry, tmp_path):
    path, problem = tmp_path / "team.toml", registry.problem("Relu", {"x": Tensor((4,))})
    write_winners(path, [Winner(problem, "plain", {"WG": 8}, "", 1.0, device=name) for name in "AB"])
    path.write_text(path.read_text().replace('device = "B"', 'device = "B"  # the lab\'s board'))
    write_winners(path, [Winner(problem, "plain", {"WG": 16}, "", 1.0, device=name) for name in "BC"])
    assert [(entry.device, entry.config["WG"]) for entry in read_winners(path)] == [("A", 8), ("B", 16), ("C", 16)]
    assert "# the lab's board" in path.read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[project]\nname = 'x'\n", "is not a winners file"),
        ("format = 2\n", "upgrade kreg"),
        ("format = 1\n<<<<<<< HEAD\n", "not valid TOML"),
        ("format = 1\n[winner]\n", "double brackets"),
        ("format = 1\n[[winner]]\nkernal = 'x'\n", 'winner 1: unknown key "kernal"'),
    ],
)
def test_a_bad_winners_file_is_neither_read_nor_overwritten(tmp_path, text, cause):
    path = tmp_path / "team.toml"
    path.write_text(text)
    for use in (read_winners, lambda path: write_winners(path, [])):
        with pytest.raises(KregError, match=cause):
            use(path)
    assert path.read_text() == text


def trial(config, us=None, status="pass", kernel="k"):
    return Record("trial", "Op", kernel, "case", status, config=config, us=us)


def test_trials_export(kreg, add_run):
    add_run([trial({"A": 1}, 9000.0), trial({"A": 2}, status="fail")], "tune")
    add_run([trial({"A": 1}, 1500.0), trial({"B": -3}, 10.0, kernel='=HYPERLINK("x")')], "tune")
    rows = list(csv.DictReader(io.StringIO(kreg("trials").out)))
    assert [(row["kernel"], row["us"], row["A"], row["B"]) for row in rows] == [
        ("k", "1500.0", "1", ""),
        ("k", "", "2", ""),
        ('\'=HYPERLINK("x")', "10.0", "", "-3"),
    ]
    passed, failed = kreg("trials", "op", "--kernel", "k", "--format", "t4").json["results"]
    assert (passed["configuration"], passed["invalidity"], passed["correctness"]) == ({"A": 1}, "correct", 1)
    assert passed["measurements"] == [{"name": "time", "value": 1.5, "unit": "ms"}]
    assert (failed["invalidity"], failed["correctness"]) == ("correctness", 0)
    assert "choose with --kernel" in kreg("trials", "--format", "kernel-tuner", status=2).error
    cache = json.loads(kreg("trials", "--run", 1, "--format", "kernel-tuner").out)["cache"]
    assert {key: entry["time"] for key, entry in cache.items()} == {"1": 9.0, "2": "RuntimeFailedConfig"}


def timed(us, plan, case="case", spread=0.01):
    return Record("bench", "Op", "k", case, "pass", us=us, spread=spread, plan=plan)


def verdict(status, case="case"):
    return Record("test", "Op", "k", case, status)


@pytest.mark.parametrize(
    ("before", "after", "changes", "status"),
    [
        ([verdict("pass")], [verdict("crash")], ["broke"], 1),
        ([verdict("pass")], [verdict("fail"), verdict("pass")], ["broke"], 1),
        ([verdict("pass")], [verdict("fail", "other")], ["broke"], 1),
        ([verdict("fail")], [verdict("pass")], ["fixed"], 0),
        ([verdict("fail")], [verdict("fail")], [], 0),
        ([timed(100.0, "a")], [timed(150.0, "b")], ["slower"], 1),
        ([timed(150.0, "a")], [timed(100.0, "b")], ["faster"], 0),
        ([timed(100.0, "a")], [timed(105.0, "b")], [], 0),
        ([timed(100.0, "a", spread=0.3)], [timed(150.0, "b")], [], 0),
        ([timed(100.0, "a")], [timed(150.0, "a")], ["drifted"], 0),
        ([timed(100.0, "a"), timed(10.0, "c", "same")], [timed(150.0, "b"), timed(14.0, "c", "same")], ["drifted"], 0),
    ],
)
def test_compare(kreg, add_run, before, after, changes, status):
    add_run(before, name="before"), add_run(after)
    assert [row["change"] for row in kreg("compare", "before", 2, "--json", status=status).json["changes"]] == changes
    assert all(change in kreg("compare", 1, status=status).out.lower() for change in changes)


def test_a_new_driver_can_make_the_same_code_regress(kreg, add_run):
    add_run([timed(100.0, "a")]), add_run([timed(150.0, "a")], driver="2"), add_run([verdict("pass")])
    assert "+50% (noise 10%)" in kreg("compare", 1, 2, status=1).out
    assert "share no result" in kreg("compare", 2, 3, status=2).error


def test_the_store_keeps_a_source_once_and_survives_garbage(kreg, store, add_run):
    add_run([timed(1.0, "source"), timed(1.0, "source", "other")]), add_run([timed(1.0, "source")])
    assert store.database.read("SELECT count(*) FROM sources") == [(2,)]  # the plan, and its program
    store.database.write(("UPDATE records SET body = x'ff00' WHERE run = 1 AND number = 1", ()))
    assert [row["id"] for row in kreg("runs", 1, "--json").json["results"]] == ["1.2"]
    store.database.write(("UPDATE sources SET data = x'00'", ()))
    assert "missing or damaged" in kreg("runs", "2.1", status=2).error
    store.database.write(("UPDATE runs SET format = ?", (FORMAT + 1,)))
    assert "upgrade kreg" in kreg("runs", status=2).error
