import numpy as np
import pytest

from kreg.cases.fills import FILLS, random_inputs
from kreg.check.compare import clusters, judge
from kreg.check.expected import Tolerance, TooLarge, prepare
from kreg.core.case import Case
from kreg.core.problem import Step, Tensor

STATED = [Tolerance(), Tolerance(1e9), Tolerance(1e9, normwise=True)]


def product(registry, k, fill="normal", inputs=None):
    problem = registry.problem("MatMul", {"a": Tensor((4, k)), "b": Tensor((k, 5))})
    inputs = inputs or random_inputs(registry, problem, fill)
    return inputs["a"], inputs["b"], prepare(registry, Case(problem, "edge", lambda: inputs)).expected["y"]


def ten_bits(array):
    return ((array.astype(np.float32).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def in_order(terms):
    return np.cumsum(terms, axis=-1, dtype=np.float32)[..., -1]


ORDERS = {
    "forward": in_order,
    "backward": lambda terms: in_order(terms[..., ::-1]),
    "pairwise": lambda terms: np.ascontiguousarray(terms).sum(-1),
    "lanes": lambda terms: in_order(np.stack([in_order(terms[..., n::16]) for n in range(16)], -1)),
    "by size": lambda terms: in_order(np.take_along_axis(terms, np.abs(terms).argsort(), -1)),
}


@pytest.mark.parametrize("k", [17, 600, 4608, 70_000])
def test_any_order_of_summation_passes(registry, k):
    for fill in FILLS:
        a, b, expected = product(registry, k, fill)
        terms = a[:, None, :] * b.T[None]
        terms[np.abs(terms) < np.finfo(np.float32).tiny] = 0
        for name, order in (ORDERS | ({"by sign": lambda t: in_order(np.sort(t))} if k < 10_000 else {})).items():
            assert judge("y", order(terms), expected, Tolerance()).used <= 1, (fill, name)


def test_equal_terms_may_drift(registry):
    a, b = np.full((4, 60_000), 0.1, np.float32), np.full((60_000, 5), 0.7, np.float32)
    expected = product(registry, 60_000, inputs={"a": a, "b": b})[2]
    assert judge("y", in_order(a[:, None, :] * b.T[None]), expected, Tolerance()).used <= 1


@pytest.mark.parametrize("k", [1, 64, 4608, 200_000])
def test_ten_bits_fail_whatever_the_factor_and_the_length(registry, k):
    a, b, expected = product(registry, k)
    operands_cut = (ten_bits(a).astype(np.float64) @ ten_bits(b)).astype(np.float32)
    one_signed = product(registry, k, "negative")[2]
    for tolerance in STATED:
        assert judge("y", operands_cut, expected, tolerance).used > 1
        assert judge("y", ten_bits(expected.value), expected, tolerance).used > 1
        assert judge("y", ten_bits(one_signed.value), one_signed, tolerance).used > 1
    assert judge("y", operands_cut, expected, Tolerance(rtol=1e-2, atol=1.0)).used <= 1


def test_one_lost_term_shows_in_a_long_sum(registry):
    a, b, expected = product(registry, 70_000)
    assert judge("y", a[:, 1:] @ b[1:], expected, Tolerance()).used > 1


@pytest.mark.parametrize("size", [100, (1 << 20) + 1])
def test_an_exact_op_is_held_to_the_bit(registry, size):
    problem = registry.problem("Relu", {"x": Tensor((size,))})
    workload = prepare(registry, Case(problem, "edge", lambda: random_inputs(registry, problem)))
    right = np.maximum(workload.inputs["x"], 0)
    assert judge("y", right, workload.expected["y"], Tolerance()).used == 0
    right[right.argmax()] = np.nextafter(right.max(), np.float32(0))
    assert judge("y", right, workload.expected["y"], Tolerance(1e9)).wrong.sum() == 1


def test_infinities_become_nan_only_where_the_entry_says_so(registry):
    a, b, expected = product(registry, 8, "infinite")
    with np.errstate(invalid="ignore"):
        right = a @ b
    spoilt = np.where(np.isinf(right), np.float32(np.nan), right)
    assert judge("y", right, expected, Tolerance()).used <= 1
    assert judge("y", spoilt, expected, Tolerance()).used > 1
    assert judge("y", spoilt, expected, Tolerance(inf_to_nan=True)).used <= 1
    assert judge("y", np.full_like(right, np.nan), expected, Tolerance(inf_to_nan=True)).used > 1


def test_a_reference_that_cannot_fit_is_refused_before_any_data_is_made(registry, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 4096)
    with pytest.raises(TooLarge, match="too large to check"):
        prepare(registry, Case(registry.problem("Relu", {"x": Tensor((10**9,))}), "table", pytest.fail))


def test_wrong_elements_along_two_borders_are_named_as_such():
    wrong = np.zeros((33, 40), bool)
    wrong[28:], wrong[:, 39] = True, True
    assert clusters(wrong) == "they cluster on axis 0 in 28..32 of 33 or axis 1 at 39 of 40"
    wrong[3, 3] = True
    assert clusters(wrong) == "they are spread throughout"


def test_a_flushed_step_of_an_epilogue_may_be_scaled_up(registry):
    """x * sigmoid(x) at -89: the sigmoid is subnormal, and the product is not."""
    swish = [Step("Sigmoid", ("$0",)), Step("Mul", ("$0", "$1"))]
    problem = registry.with_epilogue(registry.problem("Neg", {"x": Tensor((2,))}), swish, {})
    expected = prepare(registry, Case(problem, "edge", lambda: {"x": np.float32([89, 50])})).expected["y"]
    right = expected.value.astype(np.float32)
    assert judge("y", right * np.float32([0, 1]), expected, Tolerance()).wrong is None
    assert judge("y", right * np.float32([1, 0]), expected, Tolerance()).wrong is not None


@pytest.mark.parametrize("block", [1, 4, 11, 36])
def test_an_epilogue_in_blocks_has_the_allowance_of_the_whole(registry, monkeypatch, block):
    steps = [
        Step("AddV2", ("$0", "bias")),
        Step("Gelu", ("$1",)),
        Step("Mul", ("$2", "gate")),
        Step("Sub", ("$3", "c")),
    ]
    operands = {"bias": Tensor((5,)), "gate": Tensor((3, 1, 5)), "c": Tensor(())}
    problem = registry.with_epilogue(registry.problem("Exp", {"x": Tensor((3, 7, 5))}), steps, operands)
    case = Case(problem, "edge", lambda: random_inputs(registry, problem))
    whole = prepare(registry, case).expected["y"]
    monkeypatch.setattr("kreg.check.expected._BLOCK", block)
    cut = prepare(registry, case).expected["y"]
    np.testing.assert_allclose(cut.value, whole.value, rtol=1e-14)
    np.testing.assert_allclose(cut.error, whole.error, rtol=1e-6)
