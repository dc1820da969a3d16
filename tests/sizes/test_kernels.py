"""Kernels that take their sizes at run time: choosing them, and testing them."""

import random

import numpy as np
import pytest

from kreg.cases.edge import Edges
from kreg.check.open_sizes import OpenCases
from kreg.codegen import lower
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Step, Tensor
from kreg.core.size import OpenSizes, at_sizes, broadcast_shapes, is_open
from kreg.registry import load_registry
from kreg.runtime.profiles import profiles
from kreg.store.results import Results, Winner
from kreg.tune.selection import Selector

VALUES = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 100, 127, 128, 129, 384, 512]


def weights(*shape):
    return Tensor(shape, const=True)


def heads_of(b, t, start):
    return start, (b, 6, t, 64), (t * 1152, 64, 1152, 1)


def transformer_problems(b, t):
    x, ids, scores = Tensor((b, t, 384)), Tensor((b, t), "int64"), Tensor((b, 6, t, t))
    packed, heads, cache = Tensor((b * t, 1152)), Tensor((b, 6, t, 64)), Tensor((b, 2, 2048, 64))
    views = {f"{name}_view": heads_of(b, t, 384 * at) for at, name in enumerate("qkv")}
    seen = (0, (b, 2, t + 40, 64), cache.strides)
    yield "MatMul", {"a": Tensor((b * t, 384)), "b": weights(384, 1536)}, {}
    yield "BatchMatMulV2", {"a": x, "b": weights(384, 384)}, {}
    yield "BatchMatMulV2", {"a": heads, "b": heads}, {"adj_y": True}
    yield "BatchMatMulV2", {"a": scores, "b": heads}, {}
    yield "Attention", {**dict.fromkeys("qkv", packed), "bias": Tensor((b, 1, 1, t))}, views
    decoding = {"causal": True, "causal_offset": 40, "k_view": seen, "v_view": seen}
    yield "Attention", {"q": heads, "k": cache, "v": cache}, decoding
    yield "Rotary", {"x": heads, "cosines": Tensor((t, 64)), "sines": Tensor((t, 64))}, {}
    yield from ((op, {"x": x}, {}) for op in ("LayerNorm", "RMSNorm", "Gelu", "Cast"))
    yield "Softmax", {"x": scores}, {}
    yield "Lookup", {"x": weights(1000, 384), "indices": ids}, {}
    yield "GatherV2", {"x": weights(1000, 384), "indices": ids}, {"axis": 0}
    yield "AddV2", {"a": scores, "b": Tensor((b, 1, 1, t))}, {}
    yield from (("Mean", {"x": x}, {"axis": axis}) for axis in (1, 2))
    yield "Sum", {"x": Tensor((b, t))}, {"axis": 1}
    yield from (("Transpose", {"x": heads}, {"perm": perm}) for perm in ((0, 2, 1, 3), (0, 1, 3, 2)))
    yield "Slice", {"x": x}, {"begin": (0, t - 1, 0), "size": (-1, 1, -1)}
    yield "ConcatV2", {"x": [heads, Tensor((b, 6, 9, 64))]}, {"axis": 2}
    yield "BroadcastTo", {"x": Tensor((b, 1, 1, t))}, {"shape": scores.shape}
    yield "Tile", {"x": Tensor((1, t))}, {"multiples": (b, 1)}
    yield "Iota", {}, {"shape": (t,), "start": b}


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_one_choice_serves_every_batch_and_length(registry, device, target):
    gpu = next(profile for profile in profiles().values() if profile.kind == "gpu")
    selector, sizes = Selector(registry, device if target == "cpu" else gpu), OpenSizes()
    for op, inputs, attrs in transformer_problems(sizes.add("open_b", 2), sizes.add("open_t", 7)):
        choice = selector.choose(registry.problem(op, inputs, attrs))
        holds = sizes.test()
        assert all(holds({"open_b": b, "open_t": t}) for b in VALUES[:8] for t in VALUES), (op, sizes.conditions)
        plan = at_sizes(choice.plan, {"open_b": 5, "open_t": 100})
        assert plan.programs == choice.plan.programs and not is_open(plan)
        if op in ("MatMul", "BatchMatMulV2", "Attention"):
            assert choice.kernel.name != "plain"


def product(registry, rows, n=64):
    return registry.problem("MatMul", {"a": Tensor((rows, 32)), "b": weights(32, n)})


def test_a_single_row_gets_the_fixed_plan_and_keeps_it_to_itself(registry, device):
    sizes, selector = OpenSizes(), Selector(registry, device)
    choice = selector.choose(product(registry, sizes.add("open_m", 1)))
    assert choice.plan == selector.choose(product(registry, 1)).plan
    assert [rows for rows in range(9) if sizes.test()({"open_m": rows})] == [1]


def test_each_winner_holds_for_a_range_of_sizes(registry, device, home):
    kernel, results = registry.kernel("MatMul", "plain"), Results()
    tuned = {(4, 64): 16, (16, 64): 16, (64, 64): 64, (1024, 64): 256, (200, 48): 16}
    problems = {product(registry, *shape): {"WG": group} for shape, group in tuned.items()}
    plans = {problem: lower(registry, kernel, problem, config, device).key for problem, config in problems.items()}
    for problem, config in problems.items():
        results.set_winners(device, [Winner(problem, "plain", config, plans[problem], 1.0)])
    for rows, group, first, last in ((3, 16, 2, 32), (33, 64, 33, 256), (257, 256, 257, 1999)):
        sizes = OpenSizes()
        choice = Selector(registry, device, results).choose(product(registry, sizes.add("open_m", rows)))
        holds = sizes.test()
        assert (choice.config, choice.basis) == ({"WG": group}, "tuned")
        assert [m for m in range(2000) if holds({"open_m": m})] == list(range(first, last + 1))


def test_what_cannot_be_open_is_refused(registry, device):
    selector, size = Selector(registry, device), OpenSizes().add("open_n", 64)
    with pytest.raises(Unsupported, match="blocked: it needs a fixed N"):
        selector.choose(product(registry, 8, size), "blocked")
    with pytest.raises(Unsupported, match="loopy: it takes no open sizes"):
        selector.choose(product(registry, size), "loopy")
    packed = registry.problem("BatchMatMulV2", {"a": Tensor((3, 8, 32)), "b": weights(3, 32, size)})
    with pytest.raises(Unsupported, match="pack runs once"):
        selector.choose(packed, "blocked")


def test_an_epilogue_gets_the_sizes_that_it_needs(registry, device):
    sizes = OpenSizes()
    b, t = sizes.add("open_b", 2), sizes.add("open_t", 7)
    problem = registry.problem("LayerNorm", {"x": Tensor((b, t, 16))})
    problem = registry.with_epilogue(problem, [Step("AddV2", ("$0", "places"))], {"places": Tensor((t, 16))})
    (program,) = Selector(registry, device).choose(problem).plan.programs
    assert "places, int open_t) {" in program.source and "places, open_t)" in program.source


def test_slices_and_broadcasts_of_open_sizes_agree_with_numpy(registry):
    rng = random.Random(0)
    for _ in range(150):
        sizes, step = OpenSizes(), rng.choice([1, 1, 2, -1, -3])
        n = sizes.add("open_n", rng.randint(1, 9))
        begin, end = (rng.choice([rng.randint(-11, 11), n - 1, n]) for _ in range(2))
        attrs = {"begin": (begin,), "end": (end,), "strides": (step,)}
        problem = registry.problem("StridedSlice", {"x": Tensor((n,))}, attrs)
        (move,), other = registry.scope(problem)["moves"], rng.choice([1, n, n.example])
        shape, holds = broadcast_shapes((n, 1), (other, 3)), sizes.test()
        for values in filter(holds, ({"open_n": value} for value in range(1, 14))):
            extent, first, last, rows = at_sizes([n, begin, end, other], values)
            taken = np.arange(extent)[first:last:step]
            assert at_sizes(problem.outputs["y"].shape, values) == taken.shape
            assert not taken.size or at_sizes(move.read_start, values) == taken[0]
            assert at_sizes(shape, values) == np.broadcast_shapes((extent, 1), (rows, 3))


TEMPLATE = """
${kernel("relu", x, y, items=[y.size], local=[64])} {
    const int i = get_global_id(0);
    if (i < ${END}) ${y.store("i", f"fmax({x.load('i')}, 0.0f)")};
}
"""


def own_kernel(folder, end, keys='open_sizes = ["*"]'):
    (folder / "relu.cl.mako").write_text(TEMPLATE.replace("END", end))
    (folder / "own.toml").write_text(f'[kernel.Relu.mine]\nsource = "relu.cl.mako"\n{keys}\n')
    return ["test", "Relu", "--kernel", "mine", "--quick", "-k", "open-", "--registry", folder / "own.toml"]


def test_a_kernel_that_is_right_only_at_its_example_fails_and_replays(kreg, tmp_path):
    rows = kreg(*own_kernel(tmp_path, "example(y.size)"), "--json", status=1).json["results"]
    failed = [row for row in rows if row["status"] == "fail"]
    kreg("replay", failed[0]["id"], status=1)
    kreg("replay", failed[0]["id"], "--current", status=1)
    command = own_kernel(tmp_path, "y.size")
    kreg("replay", failed[0]["id"], "--current")
    rows = kreg(*command, "--json").json["results"]
    assert len({row["case"] for row in rows}) >= 6


def test_a_kernel_that_takes_no_open_size_after_all_is_told_so(device, tmp_path):
    own_kernel(tmp_path, "int(y.size)")
    registry = load_registry([tmp_path / "own.toml"])
    edges = Edges(registry, registry.kernel("Relu", "mine"), device, level="quick")
    with pytest.raises(KregError, match=r"no size of the op's samples can be open.*relu.cl.mako:4"):
        OpenCases(edges, "quick").cases()


def test_an_opencl_file_takes_open_sizes_as_arguments(kreg, device, tmp_path):
    (tmp_path / "relu.cl").write_text(
        "__kernel void relu(__global const float *x, __global float *y, int n) {\n"
        "    if (get_global_id(0) < n) y[get_global_id(0)] = fmax(x[get_global_id(0)], 0.0f);\n}\n"
    )
    launch = 'launch = [{ entry = "relu", args = ["x", "y", "int32(y.size)"], items = ["y.size"], local = [64] }]'
    (tmp_path / "own.toml").write_text(f'[kernel.Relu.mine]\nsource = "relu.cl"\nopen_sizes = ["*"]\n{launch}\n')
    own = ["Relu", "--kernel", "mine", "--registry", tmp_path / "own.toml"]
    assert len(kreg("test", *own, "--quick", "-k", "open-", "--json").json["results"]) >= 6
    shown = [*own, "--shapes", "elementwise", "--open"]
    assert "launch relu(x, y, (open_0 * " in kreg("show", *shown, "x:0").out
    assert "write TENSOR:AXIS" in kreg("show", *shown, "x:9", status=2).error


def test_another_source_does_not_inherit_open_sizes(tmp_path):
    own_kernel(tmp_path, "y.size", 'like = "*.plain"')
    assert not load_registry([tmp_path / "own.toml"]).kernel("Relu", "mine").table.open_sizes
    own_kernel(tmp_path, "y.size", 'open_sizes = ["*"]\nlayouts = { x = "slices" }')
    with pytest.raises(KregError, match="open_sizes: is for OpenCL files and templates that take dense tensors"):
        load_registry([tmp_path / "own.toml"])
