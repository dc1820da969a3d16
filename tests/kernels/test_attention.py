"""Attention and its neighbours: strided views, what the rules find and leave, and the kernels that CI cannot run."""

import numpy as np
import pytest

from kreg import KregError
from kreg.core.device import Device
from kreg.core.files import TEMPLATES
from kreg.core.problem import Problem, Tensor
from kreg.graph.builder import Builder
from kreg.model_check.expectations import Expectations
from kreg.passes.fusion import fused
from kreg.registry.modules import load_module
from kreg.tune.selection import Selector

Strided = load_module(TEMPLATES / "fusion/strided.py").Strided
HOPPER = Device("H100", "NVIDIA CUDA", "1", "gpu", "nvidia", "sm_90", 132, 1024, 49152, 80 << 30, 20 << 30, 1, 90)
BY_HEAD = (0, 2, 1, 3)


def random_view(rng, size):
    """A reshape, a transpose and a slice of so many elements."""
    shape, left = [], size
    for _ in range(3):
        shape.append(int(rng.choice([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    view = Strided.dense((*shape, left)).permuted(rng.permutation(4).tolist())
    axis = rng.integers(4)
    skipped = int(rng.integers(view.shape[axis])) * int(rng.integers(2))
    extents = tuple(n - skipped * (index == axis) for index, n in enumerate(view.shape))
    return Strided(skipped * view.strides[axis], extents, view.strides)


def test_a_view_through_another_meets_the_same_elements():
    rng, source, composed = np.random.default_rng(0), np.arange(144), 0
    for _ in range(3000):
        layout = random_view(rng, source.size)
        moved = layout.of_array(source)
        view = random_view(rng, moved.size)
        if through := view.through(layout):
            composed += 1
            assert through.shape[-2:] == view.shape[-2:]
            assert np.array_equal(through.of_array(source).ravel(), view.of_array(moved).ravel()), (layout, view)
    assert composed > 1000


class Chain:
    def __init__(self, registry):
        self.registry, self.g, self.arrays, self.rng = registry, Builder(registry), {}, np.random.default_rng(1)

    def input(self, *shape, dtype="float32"):
        value, values = self.g.input(f"x{len(self.arrays)}", shape, dtype), self.rng.standard_normal(shape)
        self.arrays[value.name] = values > 0 if dtype == "bool" else values.astype(dtype)
        return value

    def weights(self, *shape):
        return self.g.constant(self.rng.standard_normal(shape) / 3)

    def launched(self, *outputs):
        """The layers that are left, once they are seen to mean the same."""
        net = self.g.finish({str(index): y for index, y in enumerate(outputs)})
        result = fused(self.registry, net)
        for key in net.outputs:
            before, after = (
                Expectations(self.registry, n, self.arrays.get).value(n.outputs[key]) for n in (net, result)
            )
            np.testing.assert_allclose(after.ravel(), before.ravel(), rtol=1e-4, atol=1e-5)
        return [layer.problem for layer in result.layers if layer.problem.op != "Reshape"]


@pytest.fixture
def chain(registry):
    return Chain(registry)


def ops(problems):
    return [problem.op for problem in problems]


def attend(chain, adjust=lambda scores: scores, after=lambda shares: shares, queries=5, keys=7):
    g, q = chain.g, chain.input(2, 3, queries, 8)
    k, v = chain.input(2, 3, keys, 8), chain.input(2, 3, keys, 4)
    return g.BatchMatMulV2(after(g.Softmax(adjust(g.BatchMatMulV2(q, k, adj_y=True)))), v)


def test_a_decoder_block_moves_no_data(chain):
    g, x = chain.g, chain.input(2, 6, 16)
    q, k, v = (g.Reshape(g.BatchMatMulV2(x, chain.weights(16, 8 * n)), (2, 6, n, 8)) for n in (4, 2, 2))
    q, k, v = (g.Transpose(part, BY_HEAD) for part in (q, k, v))
    k, v = (g.Reshape(g.BroadcastTo(g.ExpandDims(part, 2), (2, 2, 2, 6, 8)), q.shape) for part in (k, v))
    scores = g.AddV2(g.BatchMatMulV2(q, k, adj_y=True), np.where(np.tri(6), 0, -np.inf).astype(np.float32))
    joined = g.Reshape(g.Transpose(g.BatchMatMulV2(g.Softmax(scores), v), BY_HEAD), (2, 6, 32))
    problems = chain.launched(g.AddV2(g.BatchMatMulV2(joined, chain.weights(32, 16)), x))
    assert ops(problems) == ["MatMul", "Attention", "MatMul"]
    assert problems[1].attrs["causal"] and list(problems[1].inputs) == ["q", "k", "v"]
    assert Problem.from_json(problems[1].to_json()).attrs == problems[1].attrs


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize(
    "spelling", ["bias then scale", "two biases", "inverted mask", "mask then scale", "window", "past keys", "mild"]
)
def test_masks_and_biases_keep_their_meaning(chain, spelling, queries):
    g, past = chain.g, np.tri(queries, 7, 2)

    def hiding(shown, by=-1e9):
        return lambda s: g.AddV2(s, np.where(shown, 0, by).astype(np.float32))

    adjust = {
        "bias then scale": lambda s: g.Mul(g.AddV2(s, chain.input(3, 1, 7)), 0.5),
        "two biases": lambda s: g.AddV2(g.AddV2(s, chain.weights(3, queries, 7)), chain.weights(2, 1, 1, 7)),
        "inverted mask": lambda s: g.SelectV2(chain.input(2, 1, 1, 7, dtype="bool"), -3.0, s),
        "mask then scale": lambda s: g.RealDiv(g.SelectV2(chain.input(queries, 7, dtype="bool"), s, -3.0), 2.0),
        "window": hiding(past - np.tri(queries, 7, 0)),
        "past keys": hiding(past),
        "mild": hiding(past, -2.0),
    }[spelling]
    *_, last = problems = chain.launched(attend(chain, adjust, queries=queries))
    assert last.op == "Attention" and "Softmax" not in ops(problems)
    assert last.attrs["causal"] == (spelling == "past keys")


def test_attention_reads_through_gathers_with_onnx_s_wrapped_indices(chain):
    g, parts = chain.g, chain.g.Transpose(chain.input(5, 3, 2, 8), (1, 2, 0, 3))
    indices = [g.constant(np.int32(index)) for index in (0, 1, -1)]
    q, k, v = (g.GatherV2(parts, g.SelectV2(g.Less(i, 0), g.AddV2(i, 3), i), 0) for i in indices)
    assert ops(chain.launched(g.BatchMatMulV2(g.Softmax(g.BatchMatMulV2(q, k, adj_y=True)), v))) == ["Attention"]


def test_a_row_that_sees_nothing_gives_zeros_behind_a_guard(chain):
    g, bias = chain.g, np.where(np.tri(5, 7, -1), 0, -np.inf).astype(np.float32)
    (problem,) = chain.launched(attend(chain, lambda s: g.AddV2(s, bias), lambda p: g.SelectV2(g.IsNan(p), 0.0, p)))
    assert problem.attrs["guard"] == "nan"


@pytest.mark.parametrize("obstacle", ["capped", "negated", "other mask", "read twice"])
def test_what_is_not_attention_is_left_alone(chain, obstacle):
    g, kept = chain.g, []
    changes = {
        "capped": {"adjust": g.Tanh},
        "negated": {"adjust": lambda s: g.Mul(s, -1.0)},
        "other mask": {"after": lambda p: g.SelectV2(chain.input(5, 7, dtype="bool"), p, 0.0)},
        "read twice": {"after": lambda p: kept.append(p) or p},
    }[obstacle]
    assert "Attention" not in ops(chain.launched(attend(chain, **changes), *kept))


@pytest.mark.parametrize("positions", [(8, 8), (8, 1)])
def test_transposes_stay_around_an_op_that_minds_the_order(chain, positions):
    g, rows = chain.g, chain.g.Transpose(chain.input(8, 5, 8), (1, 0, 2))
    by_position, by_row = g.AddV2(rows, chain.weights(*positions)), g.Tanh(g.Transpose(chain.input(3, 5, 8), (1, 0, 2)))
    problems = chain.launched(g.Transpose(by_position, (1, 0, 2)), g.Transpose(by_row, (1, 0, 2)))
    assert ops(problems) == ["Transpose", "AddV2", "Transpose", "Tanh"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"k": Tensor((2, 3, 7, 9))}, "must end in"),
        ({"k": Tensor((2, 2, 7, 8))}, "does not broadcast"),
        ({"mask": Tensor((5, 6), "bool")}, "does not broadcast"),
        ({"q_view": (1, (6, 5, 8), (40, 8, 1))}, "reaches element 240"),
        ({"q_view": (0, (5, 8))}, "must be .start, shape, strides."),
        ({"y_view": (0, (6, 5, 8), (8, 8, 1))}, "a place of its own"),
    ],
)
def test_a_bad_problem_is_refused(registry, changes, cause):
    given = {"q": Tensor((2, 3, 5, 8)), "k": Tensor((2, 3, 7, 8)), "v": Tensor((2, 3, 7, 8))} | changes
    inputs = {name: given.pop(name) for name in list(given) if isinstance(given[name], Tensor)}
    with pytest.raises(KregError, match=cause):
        registry.problem("Attention", inputs, given)


@pytest.mark.parametrize(("name", "instruction"), [("*", "wgmma.mma_async"), ("mma", "ldmatrix")])
def test_tensor_core_attention_compiles_to_ptx(registry, ptx_of, name, instruction):
    tensors = dict.fromkeys("qkv", Tensor((2, 3, 197, 40), "float16")) | {"mask": Tensor((197,), "bool")}
    problem = registry.problem("Attention", tensors, {"causal": True})
    selector = Selector(registry, HOPPER)
    kernel, config, _ = next(selector.options(problem, name))
    assert instruction in ptx_of(selector.choose(problem, kernel, config).plan)
