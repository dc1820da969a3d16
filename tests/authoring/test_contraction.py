import numpy as np
import pytest

from kreg import KregError
from kreg.cases.references import reference
from kreg.core.problem import Tensor

EXTENTS = {"p": 2, "q": 3, "i": 37, "j": 19, "k": 35, "l": 2}
# The notation, the inputs' indices, and the same in NumPy.
FORMULAS = [
    ("y[i,j] = sum(k, a[i,k] * b[k,j])", "ik kj", lambda a, b: a @ b),
    ("y[p,q,i,j] = 0.5 * sum(k, a[p,q,i,k] * b[q,j,k])", "pqik qjk", lambda a, b: a @ b.swapaxes(1, 2) / 2),
    ("y[i,j] = sum(k, (a[i,k] - b[j,k])**2)", "ik jk", lambda a, b: ((a[:, None] - b) ** 2).sum(2)),
    ("y[i,j] = sum((l,k), a[i,l,k] * b[l,k,j]) + c[j]", "ilk lkj j", lambda a, b, c: np.tensordot(a, b) + c),
    ("y[i] = sum(k, a[i,k] + 1)", "ik", lambda a: (a + 1).sum(1)),
    ("y[] = sum(k, a[k] * b[k])", "k k", lambda a, b: a @ b),
    ("y[i,j] = -a[i] * b[j]", "i j", lambda a, b: -np.outer(a, b)),
]


@pytest.mark.parametrize(("text", "indices", "expected"), FORMULAS, ids=[formula[0] for formula in FORMULAS])
def test_the_notation_gives_a_reference_and_a_kernel(own, plan_of, execute, text, indices, expected):
    registry, rng = own(f'[op.Mine]\ncontraction = "{text}"'), np.random.default_rng(0)
    shapes = ([EXTENTS[index] for index in word] for word in indices.split())
    arrays = {name: rng.integers(-3, 4, shape).astype(np.float32) for name, shape in zip("abc", shapes, strict=False)}
    problem = registry.problem("Mine", {name: Tensor(array.shape) for name, array in arrays.items()})
    np.testing.assert_array_equal(reference(registry, problem, arrays)["y"], expected(**arrays))
    plan = plan_of(registry, problem, "tiled", TILE=8, ROWS=2, DEPTH=16)
    assert ("__local" in plan.programs[0].source) == ("sum" in text and "i,j]" in text)
    np.testing.assert_array_equal(execute(plan, problem, **arrays), expected(**arrays))


def test_a_contraction_kernel_is_held_to_its_ops_reference(own, trials, device):
    registry = own('[kernel.MatMul.mine]\ncontraction = "y[i,j] = sum(k, a[i,k] + b[k,j])"\ntune = { TILE = [4] }')
    kernel = registry.kernel("MatMul", "mine")
    transposed = registry.problem("MatMul", {"a": Tensor((2, 3)), "b": Tensor((4, 3))}, {"transpose_b": True})
    assert "the index k" in registry.refusal(kernel, transposed, device)
    assert [trial.status for trial in trials(registry, "MatMul", most=1)] == ["fail"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y[i,j] = a[i,k] * b[k,j]", "k is neither the output's nor summed"),
        ("y[i,j] = sum(k, a[i,k])", "no input has the index j"),
        ("y[i] = sum(i, a[i])", "each once"),
        ("y[i] = sum(k, a[i + k])", "plain names"),
        ("y[i] = exp(a[i])", "is not allowed"),
        ("y[i] = sum(k, a[i,k])**2", "cannot be squared"),
        ("y[i] = y[i]", "different names"),
        ("y[i] = " + "(" * 9 + "a[i] + 1" + ")**2" * 9, "limited to 64 terms"),
        ("ik,kj->ij", "an example is"),
    ],
)
def test_bad_notation_is_explained(own, text, message):
    with pytest.raises(KregError, match=message):
        own(f'[op.Mine]\ncontraction = "{text}"')
