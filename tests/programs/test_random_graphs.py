"""Random graphs with open axes, reductions, branches, loops and shape arithmetic, held to ONNX Runtime."""

import random

import numpy as np
import pytest

import kreg

CONSTANTS = {
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "first": np.array([0]),
    "second": np.array([1]),
    "last": np.array([-1]),
    "far": np.array([99]),
    "two": np.array(2),
    "one": np.array(1),
    "yes": np.array(True),
}


def random_step(rng, x, y, depth=0):
    """Nodes that compute the matrix `y` from the matrix `x`, whatever its sizes."""
    axis, number = rng.choice([("first", 0), ("second", 1)])
    reduce = rng.choice(["ReduceMean", "ReduceSum", "ReduceMax"])
    size = f"{y}s = Shape <start = {number}, end = {number + 1}> ({x})"
    steps = [
        f"{y}r = {reduce} ({x}, {axis}) {y} = Sub ({x}, {y}r)",
        f"{y}t = Transpose ({x}) {y}p = MatMul ({x}, {y}t) {y} = Tanh ({y}p)",
        f"{y} = Softmax <axis = {number}> ({x})",
        f"{y} = CumSum ({x}, one)",
        f"{y} = Transpose ({x})",
        f"{y} = Concat <axis = {number}> ({x}, {x})",
        f"{y} = Slice ({x}, last, first, {axis}, last)",
        f"{size} {y}f = Cast <to = 1> ({y}s) {y} = Div ({x}, {y}f)",
        f"{size} {y}n = Add ({y}s, second) {y}h = Div ({y}n, two) {y} = Slice ({x}, first, {y}h, {axis})",
        f"{size} {y}to = Concat <axis = 0> (last, {y}s) {y} = Reshape ({x}, {y}to)",
        f"{y}k = Add (count, second) {y} = Slice ({x}, first, {y}k, {axis})",
    ]
    if depth < 2:
        arms = [
            f"{name}_branch = {name} () => (float[] {y}{name[0]}) {{ {random_step(rng, x, y + name[0], depth + 1)} }}"
            for name in ("then", "else")
        ]
        branch = f"{y} = If ({y}c) <{', '.join(arms)}>"
        body = f"{y}g = Identity ({y}go) {y}m = Mul ({y}v, half) {y}w = Add ({y}m, {x})"
        loop = f"<body = turn (int64 {y}i, bool {y}go, float[] {y}v) => (bool {y}g, float[] {y}w) {{ {body} }}>"
        steps += [
            *[f"{y}z = ReduceSum <keepdims = 0> (x) {y}c = Greater ({y}z, zero) {branch}"] * 2,
            f"{size} {y}c = Greater ({y}s, two) {branch}",
            f"{y}n = Squeeze (count) {y} = Loop ({y}n, yes, {x}) {loop}",
            f"{size} {y}n = Squeeze ({y}s) {y} = Loop ({y}n, yes, {x}) {loop}",
        ]
    return rng.choice(steps)


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 106), marks=pytest.mark.slow)], ids=["few", "many"])
def test_a_random_graph_gives_the_runtimes_answer_or_a_refusal(onnx_file, by_runtime, seeds):
    refusals, calls = [], 0
    for seed in seeds:
        rng, values = random.Random(seed), np.random.default_rng(seed)
        nodes = " ".join(random_step(rng, *pair) for pair in (("x", "a"), ("a", "b"), ("b", "y")))
        path = onnx_file(f"g (float[N, M] x, int64[1] count) => (float[] y) {{ {nodes} }}", f"{seed}.onnx", **CONSTANTS)
        model = kreg.load(path)
        for shape, sign, count in [((1, 3), 1, 0), ((4, 3), -1, 2), ((4, 3), 1, 2)]:
            feeds = {"x": values.standard_normal(shape, np.float32) + np.float32(2 * sign), "count": np.array([count])}
            calls += 1
            try:
                got = model(feeds)["y"]
            except kreg.KregError as error:
                refusals.append(f"seed {seed}: {error}")
                continue
            np.testing.assert_allclose(got, by_runtime(path, **feeds)["y"], 1e-4, 1e-4, err_msg=nodes, strict=True)
    print(f"{len(refusals)} of {calls} calls were refused", *refusals, sep="\n")
    assert len(refusals) <= calls // 10
