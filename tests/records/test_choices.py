"""What is chosen after a configuration has failed, was refused, or was never checked."""

import math
from dataclasses import replace

import pytest

from kreg.cases.edge import BUDGETS
from kreg.cases.supply import CaseSupply
from kreg.check.settings import Checks
from kreg.check.suite import Suite
from kreg.core.errors import BuildError, DoesNotFit, Unsupported
from kreg.core.problem import Tensor
from kreg.core.trial import Trial
from kreg.registry import load_registry
from kreg.store.results import Results
from kreg.tune.selection import Selector

# With STEP = 8, this leaves out the last y.size % 8 elements.
STEPS = """// step ${STEP}
${kernel("relu", x, y, items=[y.size])} {
    const int i = get_global_id(0);
    if (i < ${y.size // STEP * STEP}) ${y.store("i", "fmax(x[i], 0.0f)")};
}
"""
ENTRY = '[kernel.Relu.steps]\nsource = "steps.cl.mako"\ndtypes = ["float32"]\ntune = { STEP = [1, 8] }\n'
SIZE = ("--set", "rows=4", "--set", "columns=16")
TUNE = ("tune", "Relu", "--kernel", "steps", *SIZE, "--json")


@pytest.fixture(autouse=True)
def few_edge_cases(monkeypatch):
    few = replace(BUDGETS["quick"], builds=(3, 3), shared=4, fills=0)
    monkeypatch.setattr("kreg.cases.edge.budget_for", lambda *request: few)


def chosen(device, shape, pattern="*"):
    registry = load_registry()
    choice = Selector(registry, device, Results()).choose(registry.problem("Relu", {"x": Tensor(shape)}), pattern)
    return choice.kernel.name, choice.config, choice.basis


@pytest.fixture
def steps(project, tmp_path, runner, monkeypatch):
    """STEP = 8 is timed as the faster one."""

    def compare(jobs, seconds):
        return [Trial("pass", us=1.0 if "step 8" in job.plan.programs[0].source else 2.0) for job in jobs]

    monkeypatch.setattr(runner, "compare", compare)
    (tmp_path / "steps.cl.mako").write_text(STEPS)
    (tmp_path / "registry.toml").write_text(ENTRY)


@pytest.fixture
def unchecked_winner(steps, kreg, monkeypatch):
    """As the first release, or a run whose budget ended, leaves it."""
    with monkeypatch.context() as patch:
        patch.setattr("kreg.check.winners.is_users", lambda kernel: False)
        (row,) = kreg(*TUNE).json["results"]
    assert (row["config"], row["lent"]) == ({"STEP": 8}, False)


def test_only_a_configuration_that_passes_its_edge_cases_is_lent(steps, kreg, device, tmp_path):
    (row,) = kreg(*TUNE).json["results"]
    assert (row["config"], row["lent"]) == ({"STEP": 1}, True)
    assert [(entry["config"], entry["status"]) for entry in row["rejected"]] == [({"STEP": 8}, "fail")]
    assert chosen(device, (3, 21)) == ("steps", {"STEP": 1}, "borrowed")

    # This edit leaves the winner's own plan as it was.
    (tmp_path / "steps.cl.mako").write_text(STEPS.replace("y.size // STEP * STEP", "y.size // 2 * 2"))
    assert chosen(device, (4, 16))[2] == "tuned"
    assert chosen(device, (3, 21))[0] == "plain"


def test_an_unchecked_winner_serves_its_own_shape_until_it_fails(unchecked_winner, kreg, device, tmp_path, caplog):
    assert chosen(device, (4, 16)) == ("steps", {"STEP": 8}, "tuned")
    assert chosen(device, (3, 21))[0] == "plain"

    for _ in range(2):
        kreg("test", "Relu", "--kernel", "steps", "--set", "rows=3", "--set", "columns=21", status=1)
    assert chosen(device, (4, 16))[0] == "plain"
    assert "Relu.steps STEP=8 has failed on x=3x21" in caplog.text

    (tmp_path / "registry.toml").write_text(ENTRY + 'require = ["y.size % STEP == 0"]\n')
    assert chosen(device, (4, 16)) == ("steps", {"STEP": 8}, "tuned")


def test_a_failure_lasts_until_the_source_changes_or_it_is_forgotten(project, kreg, device, tmp_path):
    entry = tmp_path / "registry.toml"
    entry.write_text(entry.read_text().replace("{ WG = [64, 32], WRONG = [0, 1] }", "{ WG = [32], WRONG = [0] }"))
    test = ("test", "Relu", "--kernel", "mine", *SIZE)
    project("0.001f")
    kreg(*test, "--atol", "1e-9", status=1)
    assert chosen(device, (7,), "mine")[0] == "mine"

    kreg(*test, status=1)
    with pytest.raises(Unsupported, match=r"Relu.mine WG=32 WRONG=0 has failed on x=4x16.*--forget"):
        chosen(device, (7,), "mine")
    assert kreg("bench", *test[1:], "--json", status=1).json["results"][0]["status"] == "fail"

    project("0.0f")
    assert chosen(device, (7,), "mine")[0] == "mine"
    project("0.001f")
    Results().forget(device, "Relu", "mine")
    assert chosen(device, (7,), "mine")[0] == "mine"


@pytest.mark.parametrize("mishap", [Trial("timeout", "slow"), Trial("crash", "SIGKILL", cause="killed")])
def test_a_timeout_or_a_killed_worker_is_tried_again(kreg, runner, monkeypatch, mishap):
    tune = ("tune", "Relu", "--kernel", "plain", *SIZE, "--trials", "1", "--json")
    with monkeypatch.context() as patch:
        patch.setattr(runner, "measure", lambda job, best_us: mishap)
        kreg(*tune, status=1)
    counts = [kreg(*tune, *more).json["results"][0]["reused"] for more in ((), (), ("--forget",))]
    assert counts == [0, 1, 0]


@pytest.fixture
def groups_of_32(runner, monkeypatch):
    """A driver that reports large groups for the device, and allows each kernel 32. Lists the groups refused."""
    refused = []

    def limited(run):
        def attempt(job, *rest):
            group = max(math.prod(launch.local or ()) for launch in job.plan.launches)
            refused.extend([group] * (group > 32))
            return Trial.of(DoesNotFit("too large", 32)) if group > 32 else run(job, *rest)

        return attempt

    monkeypatch.setattr(runner, "check", limited(runner.check))
    monkeypatch.setattr(runner, "measure", limited(runner.measure))
    return refused


@pytest.fixture
def large_first(project, tmp_path):
    entry = tmp_path / "registry.toml"
    text = entry.read_text().replace("{ WG = [64, 32], WRONG = [0, 1] }", "{ WG = [128, 96, 64, 32], WRONG = [0] }")
    entry.write_text(text)


@pytest.mark.parametrize("command", [("test",), ("bench",), ("tune", "--trials", "1")])
def test_a_kernels_own_group_limit_is_met_and_remembered(large_first, groups_of_32, kreg, device, command):
    for _ in range(2):
        (row,) = kreg(*command, "Relu", "--kernel", "mine", *SIZE, "--json").json["results"]
        assert row["config"]["WG"] == 32
    assert groups_of_32 == [128]
    assert chosen(device, (4, 16), "mine")[1]["WG"] == 32


def test_edge_cases_run_within_the_limit_unless_the_user_set_the_group(large_first, groups_of_32, kreg):
    rows = kreg("test", "Relu", "--kernel", "mine", "--quick", "--json").json["results"]
    assert groups_of_32 and {(row["status"], row["config"]["WG"]) for row in rows} == {("pass", 32)}
    kreg("test", "Relu", "--kernel", "mine", *SIZE, "--set", "WG=64", status=2)


def test_a_kernel_that_does_not_build_gives_way_to_the_plain_one(project, kreg, device, tmp_path, caplog):
    project("undeclared")
    with (tmp_path / "registry.toml").open("a") as entry:
        entry.write('priority = 9\nprefer = ["true"]\n')
    assert kreg("bench", "Relu", *SIZE, "--json").json["results"][0]["kernel"] == "plain"
    assert "Relu.mine WG=64 WRONG=0 does not build" in caplog.text
    assert chosen(device, (4, 16))[0] == "plain"
    for command in ("test", "bench"):
        (row,) = kreg(command, "Relu", "--kernel", "mine", *SIZE, "--json", status=1).json["results"]
        assert row["status"] == "build-error"


@pytest.mark.parametrize("error", [BuildError("no"), DoesNotFit("no"), DoesNotFit("no", 8)])
def test_a_driver_that_refuses_everything_is_offered_every_kernel_and_then_named(registry, device, error):
    gpu = replace(device, kind="gpu", arch="", max_work_group=256, max_work_items=(), vector_width=4)
    problem = registry.problem("MatMul", {"a": Tensor((64, 64)), "b": Tensor((64, 64))})
    offered = []

    def refuse(choice):
        offered.append((choice.kernel, choice.plan.key))
        raise error

    with pytest.raises(type(error), match=r"MatMul\.\w+ on a=64x64.*: no; the device took no other"):
        Selector(registry, gpu).first_usable(problem, refuse)
    assert len(set(offered)) == len(offered)
    assert {kernel.name for kernel, _ in offered} >= {"tiled", "plain"}


@pytest.mark.parametrize(("rule", "status"), [("WG <= device.max_work_group", "skip"), ("y.size < 0", "fail")])
def test_a_kernel_without_a_case_skips_only_if_the_device_is_why(project, tmp_path, device, rule, status, monkeypatch):
    monkeypatch.setattr("kreg.cases.explore._ATTEMPTS", 50)
    entry = tmp_path / "registry.toml"
    entry.write_text(entry.read_text().replace("WG <= 128", rule))
    registry, small = load_registry(), replace(device, max_work_group=16, max_work_items=())
    runner = type("Idle", (), {"device": small})
    (test,) = Suite(CaseSupply(registry), runner, Selector(registry, small), Checks()).collect(["Relu"], "mine")
    assert test.verdict.status == status
    assert (rule in test.verdict.message) == (status == "skip")
