"""ONNX Runtime's ops for language models, against ONNX Runtime."""

import numpy as np
import pytest

import kreg
from kreg.core.errors import KregError
from kreg.graph.evaluator import value_of
from kreg.graph.tracing import traced

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
import_onnx = pytest.importorskip("kreg.importers.onnx").import_onnx
RNG = np.random.default_rng(0)
ANGLES = RNG.uniform(0, 6, (16, 16)).astype("f")


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def tables(pairs):
    return {"cos": np.cos(ANGLES[:, :pairs]), "sin": np.sin(ANGLES[:, :pairs])}


def model_of(signature, body, constants):
    text = f'<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> g {signature} {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(c), name) for name, c in constants.items())
    return model, runtime.InferenceSession(model.SerializeToString())


def both(registry, body, outputs, inputs, **constants):
    """kreg's outputs by the ops' references, each with ONNX Runtime's."""
    names = {"float32": "float", "int32": "int32", "int64": "int64"}
    declared = ", ".join(f"{names[x.dtype.name]}{list(x.shape) or ''} {key}" for key, x in inputs.items())
    model, session = model_of(
        f"({declared}) => ({', '.join(f'float[] {y}' for y in outputs.split())})", body, constants
    )
    straight = traced(registry, import_onnx(model, registry), inputs)
    graph, values = straight.graph, {straight.graph.inputs[key]: array for key, array in straight.feeds.items()}
    producers = {name: layer for layer in graph.layers for name in layer.outputs.values()}
    ours = [value_of(registry, producers, graph.outputs[y], graph.constants.get, values) for y in outputs.split()]
    return list(zip(ours, session.run(None, inputs), strict=True))


def agree(pairs):
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.astype("f"), theirs, atol=1e-5, strict=True)


def test_simplified_normalisations(registry):
    body = """y, inverse = SimplifiedLayerNormalization <axis = 1, epsilon = 0.1> (x, wide)
        z, , , total = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, skip, gain, bias)
        w = com.microsoft.SkipSimplifiedLayerNormalization (x, skip, gain)"""
    constants = {"wide": normal(3, 8), "gain": normal(8), "bias": normal(8)}
    agree(both(registry, body, "y inverse z total w", {"x": normal(2, 3, 8), "skip": normal(1, 3, 8)}, **constants))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attrs"),
    [
        ((2, 3, 32), [[4, 1, 9], [0, 15, 2]], 4, ""),
        ((2, 4, 3, 8), [5], 4, ""),
        ((2, 3, 32), [5], 2, ", num_heads = 4, rotary_embedding_dim = 4"),
    ],
)
def test_rotary_embedding(registry, interleaved, shape, positions, pairs, attrs):
    body = f"y = com.microsoft.RotaryEmbedding <interleaved = {interleaved}{attrs}> (x, at, cos, sin)"
    agree(both(registry, body, "y", {"x": normal(*shape), "at": np.array(positions)}, **tables(pairs)))


def attention(registry, count, held, ends, attrs="", packed=False, pairs=0, bias=False):
    batch, size = len(ends), 32
    inputs = {"q": normal(batch, count, (8 if packed else 4) * size)}
    inputs |= {} if packed else {key: normal(batch, count, 2 * size) for key in "kv"}
    inputs |= {key: normal(batch, 2, held, size) for key in ("pk", "pv")}
    inputs |= {"last": np.int32(ends) - 1, "total": np.array(max(ends), np.int32)}
    inputs |= {"bias": normal(batch, 1, count, max(ends))} if bias else {}
    rest = (", cos, sin" if pairs else ", , " * bias) + ", , bias" * bias
    body = f"""y, keys, values = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = {int(pairs > 0)}{attrs}>
        (q, {", " if packed else "k, v"}, pk, pv, last, total{rest})"""
    return both(registry, body, "y keys values", inputs, **(tables(pairs) if pairs else {}))


@pytest.mark.parametrize(
    "case",
    [
        {"count": 5, "held": 0, "ends": [5, 5], "pairs": 16},
        {"count": 1, "held": 6, "ends": [7, 7], "pairs": 8, "packed": True, "attrs": ", rotary_interleaved = 1"},
        {"count": 3, "held": 4, "ends": [7], "attrs": ", scale = 0.3, local_window_size = 3", "bias": True},
    ],
)
def test_group_query_attention(registry, case):
    agree(attention(registry, **case))


@pytest.mark.parametrize(("count", "held", "ends"), [(1, 6, [7, 3]), (1, 10, [4, 6]), (4, 0, [4, 2]), (4, 10, [4, 4])])
def test_padded_samples_and_buffers_with_room(registry, count, held, ends):
    """What lies past a sample's end means nothing."""
    (y, *caches) = attention(registry, count, held, ends, pairs=16)
    for row, end in enumerate(ends):
        agree([(y[0][row, :end], y[1][row, :end]), *((a[row, :, :end], b[row, :, :end]) for a, b in caches)])
    assert all(ours.shape == theirs.shape for ours, theirs in caches)


def test_what_is_not_handled_is_refused(registry):
    with pytest.raises(KregError, match="softcap is not handled"):
        attention(registry, 1, 2, [3], ", softcap = 30.0")


def test_a_decoder_keeps_its_caches_on_the_device(tmp_path):
    pasts = ", ".join(f"float[B, 2, P, 16] past_key_values.0.{kind}" for kind in ("key", "value"))
    presents = ", ".join(f"float[B, 2, S, 16] present.0.{kind}" for kind in ("key", "value"))
    signature = f"(int64[B, T] input_ids, int64[B, S] attention_mask, {pasts}) => (float[B, T, 64] y, {presents})"
    body = """x = Gather (table, input_ids)
        rows = SimplifiedLayerNormalization <axis = -1> (x, gain)
        ends = ReduceSum (attention_mask, one)  places = Sub (ends, one)  last = Cast <to = 6> (places)
        sizes = Shape (attention_mask)  length = Gather (sizes, second)  total = Cast <to = 6> (length)
        y, present.0.key, present.0.value = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (rows, , , past_key_values.0.key, past_key_values.0.value, last, total, cos, sin)"""
    constants = {"table": normal(20, 128), "gain": normal(128), "one": [1], "second": 1, **tables(8)}
    quoted = [text.replace(".0.", "_0_") for text in (signature, body)]
    proto, _ = model_of(*quoted, constants)
    for holder in (*proto.graph.input, *proto.graph.output):
        holder.name = holder.name.replace("_0_", ".0.")
    for names in (proto.graph.node[-1].input, proto.graph.node[-1].output):
        names[:] = [name.replace("_0_", ".0.") for name in names]
    onnx.save(proto, tmp_path / "decoder.onnx")
    session, model = (
        runtime.InferenceSession(tmp_path / "decoder.onnx"),
        kreg.load(tmp_path / "decoder.onnx", context=12),
    )
    caches = [normal(1, 2, 0, 16)] * 2
    for count in (5, 1, 1, 1):
        inputs = {"input_ids": RNG.integers(0, 20, (1, count))}
        inputs["attention_mask"] = np.ones((1, caches[0].shape[2] + count), np.int64)
        y, *caches = session.run(
            None, inputs | {"past_key_values.0.key": caches[0], "past_key_values.0.value": caches[1]}
        )
        np.testing.assert_allclose(model(inputs)["y"], y, atol=1e-5)
    with pytest.raises(KregError, match="no sample can be padded"):
        model(input_ids=[[1]], attention_mask=[[0] + [1] * 8])
