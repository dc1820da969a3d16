"""A model is compiled a bounded number of times, whatever sizes it is called with, and is right at each."""

import logging

import numpy as np
import pytest

import kreg
from kreg import KregError
from kreg.compile.engine import engine_for

ENCODER = """g (int64[B, L] ids, float[B, L] mask) => (float[B, L, 16] y, float[B, 16] mean, int64[2] sizes) {
    sizes = Shape (ids) length = Shape <start = 1> (ids) batch = Shape <end = 1> (ids)
    words = Gather (table, ids) places = Slice (positions, zero, length, zero) x = Add (words, places)
    n = LayerNormalization (x, gain)
    split = Concat <axis = 0> (batch, length, heads) p = MatMul (n, w) r = Reshape (p, split)
    q = Transpose <perm = [0, 2, 1, 3]> (r) k = Transpose <perm = [0, 2, 3, 1]> (r)
    s = MatMul (q, k) bias = Unsqueeze (mask, middle) biased = Add (s, bias) shares = Softmax (biased)
    o = MatMul (shares, q) t = Transpose <perm = [0, 2, 1, 3]> (o) like = Shape (x) joined = Reshape (t, like)
    y = Add (joined, x) total = ReduceSum <keepdims = 0> (y, one)
    count = Cast <to = 1> (length) mean = Div (total, count)
}"""
DECODER = """g (int64[B, T] ids, int64[B, S] attention_mask, float[B, 2, P, 8] past_key, float[B, 2, P, 8] past_value)
    => (float[B, 2, T, 8] y, float[B, 2, S, 8] present_key, float[B, 2, S, 8] present_value) {
    x = Gather (table, ids) r = Reshape (x, heads) q = Transpose <perm = [0, 2, 1, 3]> (r) v = Tanh (q)
    present_key = Concat <axis = 2> (past_key, q) %s
    ps = Shape (past_key) before = Gather (ps, two) ms = Shape (attention_mask) after = Gather (ms, one)
    own = Range (before, after, one) seen = Range (zero, after, one) rows = Unsqueeze (own, last)
    causal = LessOrEqual (seen, rows)
    flags = Cast <to = 9> (attention_mask) kept = Unsqueeze (flags, middle) shown = And (causal, kept)
    k = Transpose <perm = [0, 1, 3, 2]> (present_key) s = MatMul (q, k) masked = Where (shown, s, hidden)
    shares = Softmax (masked) y = MatMul (shares, present_value)
}"""
APPENDED = "present_value = Concat <axis = 2> (past_value, v)"
DECAYED = "faded = Mul (past_value, half) present_value = Concat <axis = 2> (faded, v)"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def agree(got, want, tolerance=2e-4):
    for key, array in got.items():
        np.testing.assert_allclose(array, want[key], tolerance, tolerance, strict=True)


def built():
    return engine_for().session.compiled, len(engine_for().calls)


@pytest.fixture
def encoder(onnx_file):
    weights = {"table": normal(50, 16), "positions": normal(90, 16), "gain": normal(16), "w": normal(16, 16) / 4}
    return onnx_file(ENCODER, zero=[0], one=[1], heads=[2, 8], middle=[1, 2], **weights)


@pytest.fixture
def decoder(onnx_file):
    def save(values=APPENDED):
        numbers = {"zero": 0, "one": 1, "two": 2, "last": [1], "middle": [1, 2], "heads": [0, 0, 2, 8]}
        floats = {"table": normal(50, 16), "hidden": np.float32(-np.inf), "half": np.float32(0.5)}
        return onnx_file(DECODER % values, **numbers, **floats)

    return save


def sentences(batch, length):
    return {"ids": np.random.default_rng(length).integers(0, 50, (batch, length)), "mask": normal(batch, length)}


def test_new_lengths_and_batches_compile_nothing(encoder, by_runtime):
    model = kreg.load(encoder)
    for sizes in [(2, 7), (3, 20), (2, 5)]:  # at fixed sizes, at open ones, and with the launches joined
        model(sentences(*sizes))
    before, draw = built(), np.random.default_rng(0)
    for sizes in [
        (2, 2),
        (9, 90),
        (4, 4),
        (2, 16),
        *zip(draw.integers(2, 9, 12), draw.integers(2, 90, 12), strict=True),
    ]:
        agree(model(sentences(*sizes)), by_runtime(encoder, **sentences(*sizes)))
    assert built() == before
    with pytest.raises(KregError, match="do not broadcast"):
        model(sentences(2, 91))
    agree(model(sentences(5, 33)), by_runtime(encoder, **sentences(5, 33)))
    assert built() == before
    agree(model(sentences(1, 33)), by_runtime(encoder, **sentences(1, 33)))


def test_a_branch_on_a_size_is_taken_anew_for_each(onnx_file):
    text = """g (float[N] x) => (float[N] y) {
        n = Size (x) c = Equal (n, special)
        y = If (c) <then_branch = t () => (float[] a) { a = Neg (x) },
            else_branch = e () => (float[] b) { b = Abs (x) }>
    }"""
    model = kreg.load(onnx_file(text, special=37))
    for length in (5, 6, 36, 37, 38, 1, 0, 37):
        x = normal(length)
        np.testing.assert_array_equal(model(x)["y"], -x if length == 37 else np.abs(x))


def test_an_op_that_needs_its_size_is_compiled_for_each(onnx_file, caplog):
    model = kreg.load(onnx_file("g (float[N, N] x) => (float[N, N] y) { e = EyeLike (x) y = Add (x, e) }"))
    with caplog.at_level(logging.INFO, "kreg"):
        for size in (3, 4, 5):
            np.testing.assert_array_equal(model(normal(size, size))["y"], normal(size, size) + np.eye(size, dtype="f"))
    assert caplog.text.count("compiled for each new set of shapes") == 1


@pytest.mark.parametrize("values", [APPENDED, DECAYED], ids=["appended", "rewritten"])
def test_a_cache_on_the_device_gives_what_past_and_present_do(decoder, by_runtime, values):
    path, tokens = decoder(values), np.random.default_rng(0).integers(0, 50, (2, 40))
    model, mask = kreg.load(path, context=40), np.arange(40) != np.array([[2], [9]])
    assert list(model.inputs) == ["ids", "attention_mask"]
    assert model.outputs == {"y": ((1, 2, 1, 8), "float32")}

    def generate(counts):
        past = {"past_key": np.zeros((2, 2, 0, 8), "f"), "past_value": np.zeros((2, 2, 0, 8), "f")}
        for end, count in zip(np.cumsum(counts), counts, strict=True):
            feeds = {"ids": tokens[:, end - count : end], "attention_mask": mask[:, :end].astype(np.int64)}
            want = by_runtime(path, **feeds, **past)
            agree(model(feeds), want)
            past = {key: want[key.replace("past", "present")] for key in past}

    for _ in range(2):  # a schedule joins its launches in its second call
        generate([5, 1, 3])
        model.reset()
    before = built()
    generate([9, 1, 1, 17, *[1] * 12])
    assert built() == before
    with pytest.raises(KregError, match=r"1 new token.* after 40 go past the context of 40"):
        model(tokens[:, :1], np.ones((2, 41)))
    model.reset()
    generate([1, 1, 1, 2])
    with pytest.raises(KregError, match="the caches hold a batch of 2"):
        model(tokens[:1, :1], np.ones((1, 6)))


@pytest.mark.parametrize(
    ("context", "cause"), [(0, "number of tokens"), ("4", "number of tokens"), (8, "no past input")]
)
def test_a_context_needs_a_decoder(encoder, context, cause):
    with pytest.raises(KregError, match=cause):
        kreg.load(encoder, context=context)


@pytest.mark.parametrize("lengths", [[3], [3, 4, 5]], ids=["fixed", "open"])
def test_what_a_mapping_expects_is_checked_in_each_call(onnx_file, tmp_path, lengths):
    (tmp_path / "hook.py").write_text(
        "OPEN_SIZES = True\ndef within(g, x):\n    g.expect(x, 0, x.size, 'a count')\n    return x\n"
    )
    (tmp_path / "registry.toml").write_text('[onnx."own.Within"]\nhook = "hook.py:within"\n')
    path = onnx_file("g (int64[N] x) => (int64[N] y) { d = Add (x, x) w = own.Within (d) y = Add (w, x) }")
    model = kreg.load(path, registry=tmp_path / "registry.toml")
    for length in lengths:
        assert model(np.ones(length, int))["y"].tolist() == [3] * length
    with pytest.raises(KregError, match=f"a count must be from 0 to {length}, not 6"):
        model(np.full(length, 3))


def test_a_users_hook_sees_whole_numbers(onnx_file, tmp_path):
    (tmp_path / "hook.py").write_text("def odd(g, x):\n    return x * 2 if x.size in {4, 6} else x\n")
    (tmp_path / "registry.toml").write_text('[onnx."own.Odd"]\nhook = "hook.py:odd"\n')
    path = onnx_file("g (float[N] x) => (float[N] y) { y = own.Odd (x) }")
    model = kreg.load(path, registry=tmp_path / "registry.toml")
    assert [model(np.ones(length))["y"][0] for length in (3, 5, 6)] == [1, 1, 2]


def test_an_update_leaves_its_input_as_it_was():
    x, part = normal(4, 6), normal(4, 2)

    @kreg.fuse
    def both(x, part):
        doubled = kreg.ops.AddV2(x, x)
        changed = kreg.ops.UpdateSlice(doubled, part, axis=1, start=3)
        return kreg.ops.Sub(kreg.ops.UpdateSlice(changed, part, axis=1, start=0), doubled)

    want = np.concatenate([part, 2 * x[:, 2:3], part, 2 * x[:, 5:]], 1)
    np.testing.assert_array_equal(both(x, part), want - 2 * x)
    np.testing.assert_array_equal(kreg.ops.UpdateSlice(x, part, axis=1, start=4)[:, :4], normal(4, 6)[:, :4])


def test_sums_and_products_of_sizes_need_no_fixed_size(onnx_file, by_runtime):
    text = """g (float[B, L, 4] x) => (float[N, 4] y, float[M] z) {
        outer = Shape <end = 2> (x) rows = ReduceProd <keepdims = 0> (outer) both = ReduceSum <keepdims = 0> (outer)
        first = Unsqueeze (rows, zero) flat = Concat <axis = 0> (first, four) r = Reshape (x, flat) y = Relu (r)
        end = Unsqueeze (both, zero) all = Reshape (x, rest) z = Slice (all, zero, end)
    }"""
    path = onnx_file(text, zero=[0], four=[4], rest=[-1])
    model = kreg.load(path)
    for shape in [(2, 5), (3, 7), (2, 6)]:
        model(normal(*shape, 4))
    before = built()
    for shape in [(4, 9), (5, 2)]:
        agree(model(normal(*shape, 4)), by_runtime(path, x=normal(*shape, 4)))
    assert built() == before


def test_a_convolutional_network_takes_any_batch(onnx_file, by_runtime):
    text = """g (float[B, 3, 9, 9] x) => (float[B, 8, 4, 4] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first) r = Relu (a)
        d = Conv <pads = [1, 1, 1, 1], group = 8> (r, each)
        y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
    }"""
    path = onnx_file(text, first=normal(8, 3, 3, 3), each=normal(8, 1, 3, 3))
    model = kreg.load(path)
    for batch in (2, 3, 4):
        model(normal(batch, 3, 9, 9))
    before = built()
    for batch in (17, 5):
        agree(model(normal(batch, 3, 9, 9)), by_runtime(path, x=normal(batch, 3, 9, 9)))
    assert built() == before


def test_a_shape_that_recurs_soon_gets_the_kernel_that_needs_fixed_sizes(onnx_file, tmp_path):
    (registry := tmp_path / "registry.toml").write_text(
        '[kernel.MatMul.blocked]\nlike = "MatMul.blocked"\nopen_sizes = []\n'
    )
    x, w = normal(12, 8), normal(8, 8)
    model = kreg.load(onnx_file("g (float[N, 8] x) => (float[N, 8] y) { y = MatMul (x, w) }", w=w), registry=registry)
    for rows in (9, 10):
        model(x[:rows])
    calls, counts = model._runner.engine.calls, []
    for _ in range(3):
        agree(model(x), {"y": x @ w})
        counts.append(len(calls))
    assert np.diff(counts).tolist() == [0, 1]
