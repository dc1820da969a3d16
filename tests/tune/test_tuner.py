"""The tuner and the selector, on a runner that looks times up instead of measuring them."""

import re
from dataclasses import replace
from functools import partial

import pytest

from kreg.cases.fills import random_inputs
from kreg.check.tester import Test, Tester
from kreg.core.case import Case
from kreg.core.problem import Tensor
from kreg.core.trial import Trial
from kreg.registry import load_registry
from kreg.store.results import Results
from kreg.tune.finals import Finals
from kreg.tune.selection import Selector
from kreg.tune.tuner import Limits, Tuner

TEMPLATE = """// cost ${abs(A - (2 if y.size < 1000 else 5)) + 1}, A ${A}
${kernel("relu", x, y, items=[y.size], local=[1])} {
    ${y.store("get_global_id(0)", "fmax(x[get_global_id(0)], 0.0f)")};
}
"""
ENTRY = """
[kernel.Relu.mine]
source = "mine.cl.mako"
tune = { A = [1, 2, 3, 4, 5, 6], UNUSED = [0, 1] }
"""


class Lookup:
    slots = 2

    def __init__(self, device):
        self.device, self.measured = device, []

    def measure(self, job, best_us=None):
        self.measured.append(job.plan.key)
        return self.compare([job], 0)[0]

    def check(self, job):
        return Trial("pass")

    def compare(self, jobs, seconds):
        found = [re.match(r"// cost (\d+), A (\d+)", job.plan.programs[0].source) for job in jobs]
        return [Trial("fail", "wrong") if match[2] == "6" else Trial("pass", us=float(match[1])) for match in found]

    def cancel(self):
        pass


@pytest.fixture
def mine(tmp_path, home):
    (tmp_path / "mine.cl.mako").write_text(TEMPLATE)
    (tmp_path / "registry.toml").write_text(ENTRY)
    return load_registry([tmp_path / "registry.toml"])


def relu(registry, size):
    problem = registry.problem("Relu", {"x": Tensor((size,))})
    return Case(problem, "table", partial(random_inputs, registry, problem))


def tune(registry, device, sizes, **limits):
    runner = Lookup(device)
    return Tuner(registry, runner, Results(), Limits(**limits)).tune([relu(registry, n) for n in sizes], "mine"), runner


def test_a_small_space_is_exhausted_without_repeating_a_plan(mine, device):
    (study,), runner = tune(mine, device, [100])
    assert len(runner.measured) == len(set(runner.measured)) == 6
    assert (study.winner.config["A"], study.winner.us, study.default_us) == (2, 1, 2)
    assert [(candidate.config["A"], candidate.trial.status) for candidate in study.rejected] == [(6, "fail")]


def test_a_second_run_goes_on_from_the_first(mine, device):
    _, first = tune(mine, device, [100], trials=2)
    (study,), second = tune(mine, device, [100])
    assert (len(first.measured), len(second.measured), study.reused) == (2, 4, 2)
    assert not set(first.measured) & set(second.measured)


def test_winners_are_used_and_an_unseen_shape_borrows_the_nearest(mine, device):
    tune(mine, device, [100, 10_000])
    selector = Selector(mine, device, Results())
    chosen = {size: selector.choose(relu(mine, size).problem) for size in (100, 150, 7000)}
    assert {size: (choice.config["A"], choice.basis) for size, choice in chosen.items()} == {
        100: (2, "tuned"),
        150: (2, "borrowed"),
        7000: (5, "borrowed"),
    }


def test_a_changed_template_outdates_winners_and_trials(mine, device, tmp_path):
    tune(mine, device, [100])
    (tmp_path / "mine.cl.mako").write_text(TEMPLATE + "// changed\n")
    assert Selector(mine, device, Results()).choose(relu(mine, 100).problem).kernel.name == "plain"
    (study,), runner = tune(mine, device, [100])
    assert (study.reused, len(runner.measured)) == (0, 6)


class Unlucky(Lookup):
    """The search happens to time the fastest configuration, A = 2, while the device is at its slowest."""

    def measure(self, job, best_us=None):
        trial = super().measure(job, best_us)
        return replace(trial, us=9.0 if trial.us == 1 else trial.us / 2) if trial.passed else trial


def test_on_a_drifting_device_an_unlucky_candidate_still_wins(mine, device):
    results, runner = Results(), Unlucky(device)
    (study,) = Tuner(mine, runner, results, Limits()).tune([relu(mine, 10)], "mine")
    assert study.passed[-1].config["A"] == 2
    Finals(Selector(mine, device, results), runner, results, lambda: 60.0, searched=300, problems=1).conclude(study)
    assert (study.winner.config["A"], study.winner.us) == (2, 1)


def test_a_spent_budget_starts_nothing(mine, device):
    (study,), runner = tune(mine, device, [100], deadline=0.0)
    assert (study.winner, runner.measured) == (None, [])


def test_a_rewrite_that_the_driver_refuses_falls_back(tmp_path, home, device, caplog):
    (tmp_path / "mine.cl.mako").write_text(TEMPLATE + '<% plan.rewrite("in no binary", "") %>')
    (tmp_path / "registry.toml").write_text(ENTRY + "priority = 9\n")
    registry = load_registry([tmp_path / "registry.toml"])
    assert Selector(registry, device).choose(relu(registry, 100).problem).kernel.name == "plain"
    assert "the driver refuses Relu.mine" in caplog.text


@pytest.mark.parametrize(("built_in", "status"), [(True, "skip"), (False, "build-error")])
def test_a_refused_rewrite_fails_only_a_users_kernel(tmp_path, device, runner, monkeypatch, built_in, status):
    (tmp_path / "mine.cl.mako").write_text(TEMPLATE + '<% plan.rewrite("in no binary", "") %>')
    (tmp_path / "registry.toml").write_text(ENTRY)
    registry = load_registry([tmp_path / "registry.toml"])
    monkeypatch.setattr("kreg.check.tester.is_built_in", lambda kernel: built_in)
    test = Test("Relu", registry.kernel("Relu", "mine"), relu(registry, 100))
    trial = Tester(registry, runner, Selector(registry, device)).run(test).trial
    assert trial.status == status
    assert 'its binary has no "in no binary"' in trial.message
