import contextlib
import json
import math

import pytest

from kreg.check.runner import LocalRunner
from kreg.check.winners import edge_failure
from kreg.codegen import lower
from kreg.core.problem import Tensor


@pytest.mark.parametrize(
    ("name", "level", "kind"),
    [
        ("Relu.bad_skips_zeros", "quick", "output not written"),
        ("Relu.bad_copies", "quick", "wrong values"),
        ("Relu.bad_no_tail_guard", "quick", "out-of-bounds write past the end of y"),
        ("Relu.bad_drops_tail", "quick", "output not written"),
        ("Relu.bad_one_before", "quick", "out-of-bounds write before the start of y"),
        ("Relu.bad_changes_input", "quick", "input modified"),
        ("Relu.bad_ten_bits", "quick", "too few bits"),
        ("Relu.bad_crashes", "quick", "crash"),
        ("Softmax.bad_overflows", "quick", "overflow"),
        ("MatMul.bad_drops_odd_term", "quick", "wrong values"),
        ("MatMul.bad_adds_to_output", "quick", "read before it was written"),
        ("Relu.bad_one_tunable", "default", "wrong values"),
        ("Relu.bad_past_16_bits", "default", "wrong values"),
        ("Relu.bad_at_the_tile", "default", "wrong values"),
        ("Relu.bad_clamps_huge", "quick", "wrong values"),
        ("Relu.bad_one_ulp", "quick", "this op is exact"),
        ("Relu.bad_lucky_zero", "quick", "out of bounds"),
        ("Relu.bad_read_under_min", "quick", "out-of-bounds memory"),
        ("Relu.bad_adds_past_end", "quick", "out-of-bounds write past the end of y"),
        ("Relu.bad_far_write", "quick", "far out of bounds"),
        ("Relu.bad_unset_local", "quick", "read"),
        ("Relu.bad_unset_scratch", "quick", "unwritten"),
        ("Relu.bad_scratch_overrun", "quick", "out-of-bounds write past the end of m"),
        ("Relu.bad_second_call", "quick", "state kept between calls"),
        ("Relu.bad_remembers", "quick", "state kept between calls"),
    ],
)
def test_a_planted_fault_fails_and_is_named(planted, verdicts, name, level, kind):
    trial = verdicts(planted, *name.split("."), level=level)[-1].trial
    assert trial.failed and kind in trial.message


def test_a_hang_is_one_result(planted, verdicts, cpu_devices):
    with contextlib.closing(LocalRunner(cpu_devices[0], timeout=0.5, slots=1)) as runner:
        assert verdicts(planted, "Relu", "bad_hangs", runner, level="quick")[-1].trial.status == "timeout"


@pytest.mark.parametrize("op", ["Relu", "Softmax", "MatMul"])
def test_right_kernels_pass(planted, verdicts, op):
    results = verdicts(planted, op, "good")
    assert len(results) > 50 and all(result.trial.passed for result in results)
    assert len({result.test.case.name for result in results}) == len(results)


def test_a_narrow_kernel_still_gets_cases(planted, verdicts):
    results = verdicts(planted, "Relu", "good_narrow", level="quick")
    assert results and all(result.trial.passed for result in results)


def test_strict_adds_nan_and_empty_tensors(planted, verdicts):
    assert verdicts(planted, "Relu", "strict_swallows_nan", level="quick")[-1].trial.passed
    assert (
        "expected nan" in verdicts(planted, "Relu", "strict_swallows_nan", level="quick", strict=True)[-1].trial.message
    )
    results = verdicts(planted, "MatMul", "good", level="quick", strict=True)
    assert all(result.trial.passed for result in results)
    assert any(not result.test.case.problem.inputs["a"].size for result in results)


@pytest.mark.parametrize(
    ("name", "found"),
    [("MatMul.race_no_barrier", ["data race", "line 20"]), ("Relu.sanitize_unused_read", ["out-of-bounds read"])],
)
def test_oclgrind_sees_what_values_do_not(planted, verdicts, name, found):
    trial = verdicts(planted, *name.split("."), keep=lambda test: test.sanitize, level="quick", sanitize=True)[-1].trial
    assert trial.failed and all(text in trial.message for text in found)


def test_fuzzing_shrinks_a_failure_and_spells_it(planted, verdicts):
    failure = verdicts(planted, "Relu", "fuzz_past_700", fuzz=600)[-1]
    assert failure.test.case.problem.inputs["x"].shape == (701,)
    (again,) = verdicts(planted, "Relu", "fuzz_past_700", draw=failure.test.draw)
    assert again.trial.message == failure.trial.message


def test_a_failure_maps_where_it_is(planted, verdicts):
    found = verdicts(planted, "Relu", "bad_copies", level="quick")[-1].trial.error_map
    assert len(found.cells) == min(math.prod(found.shape[:-1]), 32)
    assert 0 < max(map(max, found.cells)) <= 1 and json.dumps(found.cells)


def test_a_winner_is_held_to_shapes_that_it_was_not_tuned_on(planted, cpu_runner):
    problem, config = planted.problem("Relu", {"x": Tensor((1024,))}), {"WG": 64}

    def failure(name):
        kernel = planted.kernel("Relu", name)
        plan = lower(planted, kernel, problem, config, cpu_runner.device)
        return edge_failure(planted, cpu_runner, kernel, problem, config, plan)

    assert failure("good") is None
    assert "output not written" in failure("bad_drops_tail").message


def test_the_tuner_rejects_every_wrong_mode(kreg_cli, faults, cpu_devices, home):
    words = ["--registry", faults / "tuning.toml", "--kernel", "mixed", "--device", cpu_devices[0].platform]
    table = ["--timeout", "2", "--set", "WG=64", "-k", "x=1x16@", "--json"]
    (result,) = kreg_cli("tune", "Relu", *words, *table, status=None).json["results"]
    assert result["config"]["MODE"] == 0
    rejected = {entry["config"]["MODE"]: entry["status"] for entry in result["rejected"]}
    assert rejected == {1: "fail", 2: "crash", 3: "timeout", 4: "fail", 5: "fail", 6: "build-error"}
