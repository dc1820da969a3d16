import numpy as np
import pytest

from kreg.capture.models import open_model
from kreg.cases.edge import Edges
from kreg.cases.fills import random_inputs
from kreg.cases.references import reference
from kreg.check.suite import Test, Tester
from kreg.core.case import Case
from kreg.core.problem import Tensor
from kreg.registry import load_registry
from kreg.tune.selection import Selector

RAW = 'source = "k.cl"\nlaunch = [{ entry = "k", args = ["x", "y", "int32(y.size)"], items = ["y.size"] }]\n'


@pytest.fixture
def own(tmp_path):
    def load(text, python=""):
        (tmp_path / "k.cl").write_text("")
        (tmp_path / "hooks.py").write_text(python)
        (tmp_path / "registry.toml").write_text(f"schema = 1\n{text}")
        return load_registry([tmp_path / "registry.toml"])

    return load


def test_designs_are_seeded_and_survive_the_cache(registry, device, home):
    def names(seed):
        return [case.name for case, _ in Edges(registry, registry.kernel("Conv2D", "plain"), device, seed=seed).cases()]

    assert names(0) == names(0) != names(1)


def test_data_can_be_rebuilt_from_a_cases_fields(registry, device):
    for case, _ in Edges(registry, registry.kernel("MatMul", "plain"), device, seed=3, level="quick").cases(True):
        np.testing.assert_equal(case.inputs(), random_inputs(registry, case.problem, case.fill, case.seed))


def test_sizes_sit_at_the_product_of_two_tunables(own, device):
    registry = own(f"[kernel.Relu.mine]\n{RAW}tune = {{ VEC = [12], WG = [100] }}")
    sizes = {point.output_size for point in Edges(registry, registry.kernel("Relu", "mine"), device).points}
    assert {1, 1199, 1200, 1201} <= sizes and max(sizes) > 1 << 20


@pytest.mark.parametrize("when", ["R == S == 5 and stride == (4, 4)", "C % 256 == 0 and K >= 512", "H == W == 56"])
def test_rules_outside_the_familys_ranges_are_met(own, device, when):
    registry = own(f'[kernel.Conv2D.mine]\n{RAW}when = ["{when}"]')
    kernel = registry.kernel("Conv2D", "mine")
    points = Edges(registry, kernel, device, level="quick").points
    assert points and not any(registry.refusal(kernel, point.problem, device) for point in points)


def test_full_takes_the_whole_product(own, device):
    registry = own(f'[kernel.Relu.mine]\n{RAW}tune = {{ A = [0, 1], B = [0, 1] }}\nwhen = ["x.rank == 2"]')
    points = Edges(registry, registry.kernel("Relu", "mine"), device, level="full").points
    levels = {(*p.config.values(), p.draw.picks["last"].level, p.draw.picks["rows"].level) for p in points}
    ordinary = ["one", "prime", "below", "at", "above"]
    assert {(a, b, x, y) for a in (0, 1) for b in (0, 1) for x in ordinary for y in ordinary} <= levels


def test_a_wrong_ref_is_caught_by_the_models_own_outputs(own, verdicts):
    registry = own('[op.Relu]\nexpr = "fabs(x)"\nref = "hooks.py:ref"', "def ref(x):\n    return abs(x)")
    assert "wrong reference" in verdicts(registry, "Relu", "plain", pack=open_model(None))[-1].trial.message


@pytest.mark.parametrize("hook", ["ref", "samples"])
def test_a_broken_hook_is_its_entrys_failure(own, verdicts, hook):
    hooks = {"ref": "hooks.py:fine"} | {hook: "hooks.py:broken"}
    entry = "".join(f'{key} = "{value}"\n' for key, value in hooks.items())
    registry = own(f'[op.Mine]\nexpr = "x"\n{entry}', "def fine(x):\n    return x\ndef broken():\n    return 1 / 0")
    trial = verdicts(registry, "Mine", "plain")[-1].trial
    assert trial.failed and "hooks.py:4: ZeroDivisionError" in trial.message


def test_without_tensorflow_captured_outputs_stand_in(own, verdicts, monkeypatch, home):
    for module in ("kreg.cases.references", "kreg.frameworks.process"):
        monkeypatch.setattr(f"{module}.has_tensorflow", lambda: False)
    monkeypatch.setattr("kreg.frameworks.oracle._child", None)
    registry = own('[op.Softsign]\nexpr = "x / (1 + fabs(x))"')
    for name in ("Relu", "Softsign"):
        monkeypatch.setattr(registry.op(name), "ref", None)
    results = verdicts(registry, "Relu", "plain", pack=open_model(None))
    *captured, rest = (result.trial for result in results)
    assert captured and all(trial.passed for trial in captured) and "need TensorFlow" in rest.message
    trial = verdicts(registry, "Softsign", "plain")[-1].trial
    assert trial.failed and "TensorFlow" in trial.message


def test_decayed_data_passes_with_a_warning(registry, runner):
    problem = registry.problem("Relu", {"x": Tensor((8,))})
    case = Case(problem, "captured", lambda: {"x": np.full(8, 1e-12, np.float32)})
    tester = Tester(registry, runner, Selector(registry, runner.device))
    trial = tester.run(Test("Relu", registry.kernel("Relu", "plain"), case)).trial
    assert trial.passed and "vacuous" in trial.warning


def test_an_op_that_always_gives_zeros_gets_no_such_warning(registry, runner):
    case = Case(registry.problem("ZerosLike", {"x": Tensor((8,))}), "captured", lambda: {"x": np.ones(8, np.float32)})
    tester = Tester(registry, runner, Selector(registry, runner.device))
    trial = tester.run(Test("ZerosLike", registry.kernel("ZerosLike", "plain"), case)).trial
    assert (trial.status, trial.warning) == ("pass", "")


def test_an_infinite_gradient_times_a_zero_share_is_nan(registry, runner):
    """As in TensorFlow, also where both neighbours are the same pixel."""
    problem = registry.problem("ResizeBilinearGrad", {"dy": Tensor((1, 2, 2, 1)), "x": Tensor((1, 1, 1, 1))})
    inputs = {"dy": np.float32([np.inf, 1, 1, 1]).reshape(1, 2, 2, 1), "x": np.zeros((1, 1, 1, 1), np.float32)}
    with np.errstate(invalid="ignore"):
        assert np.isnan(reference(registry, problem, inputs)["y"]).all()
    test = Test(problem.op, registry.kernel(problem.op, "plain"), Case(problem, "edge", lambda: inputs))
    assert Tester(registry, runner, Selector(registry, runner.device)).run(test).trial.passed
