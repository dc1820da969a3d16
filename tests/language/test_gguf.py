import random
import struct

import numpy as np
import pytest

import kreg
from kreg.capture.models import import_model, open_model
from kreg.cases.captured import captured_cases
from kreg.core.errors import KregError
from kreg.frameworks.request import Request
from kreg.graph.evaluator import value_of
from kreg.graph.tracing import traced

TOKENS = np.random.default_rng(1).integers(0, 50, (2, 9), np.int32)
BIASES = {f"blk.{index}.attn_{name}.bias": (size,) for index in (0, 1) for name, size in (("q", 64), ("v", 32))}


def by_references(registry, path, outputs=(), **inputs):
    straight = traced(registry, import_model(Request(path, outputs=outputs), registry), inputs)
    graph, values = straight.graph, {straight.graph.inputs[key]: array for key, array in straight.feeds.items()}
    producers = {name: layer for layer in graph.layers for name in layer.outputs.values()}
    return {
        key: value_of(registry, producers, name, graph.constants.get, values) for key, name in graph.outputs.items()
    }


@pytest.mark.parametrize(
    "made",
    [
        {},
        {"kind": "Q4_0", "kinds": {"token_embd": "Q8_0", "blk.1.attn_v": "Q8_0"}},
        {"kind": "F16", "extras": {"output.weight": (50, 64), "rope_freqs.weight": (8,)}},
        {"kind": "BF16", "extras": BIASES, "settings": {"rope.scaling.type": "linear", "rope.scaling.factor": 2.5}},
    ],
)
def test_the_graph_is_a_llama(registry, tiny_llama, made):
    model = tiny_llama(**made)
    wanted = np.stack([model.logits(row) for row in TOKENS])
    first = by_references(registry, model.path, ("all_logits", "logits"), input_ids=TOKENS[:, :6])
    pasts = {f"past.{index}": first[f"present.{index}"].astype("f") for index in (0, 1)}
    later = by_references(registry, model.path, input_ids=TOKENS[:, 6:], **pasts)
    np.testing.assert_allclose(first["all_logits"], wanted[:, :6], atol=2e-5)
    np.testing.assert_allclose(first["logits"], wanted[:, 5], atol=2e-5)
    np.testing.assert_allclose(later["logits"], wanted[:, -1], atol=2e-5)


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ({"architecture": "gemma3"}, 'its architecture is "gemma3", and kreg runs llama'),
        ({"settings": {"expert_count": 8}}, "llama.expert_count = 8 is not handled"),
        ({"settings": {"rope.scaling.type": "yarn"}}, "llama.rope.scaling.type = yarn is not handled"),
        ({"settings": {"attention.sliding_window": 4}}, "llama.attention.sliding_window = 4 is not handled"),
        ({"settings": {"attention.head_count": [4, 2]}}, "llama.attention.head_count = a list is not handled"),
        ({"settings": {"block_count": None}}, "lacks the setting llama.block_count"),
        ({"settings": {"feed_forward_length": 32}}, r"ffn_gate.weight has the shape \[96, 64\].* imply \[32, 64\]"),
        ({"extras": {"blk.1.ffn_up.weight": None}}, "lacks the tensor blk.1.ffn_up.weight"),
        ({"extras": {"blk.0.attn_q_norm.weight": (16,)}}, "blk.0.attn_q_norm.weight is not handled"),
        ({"kinds": {"ffn_down": "MXFP4"}}, "blk.0.ffn_down.weight is of the type MXFP4"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(tiny_llama, made, message):
    with pytest.raises(KregError, match=f"tiny.gguf: .*{message}"):
        kreg.load(tiny_llama(**made).path)


def test_a_model_that_is_too_large_is_refused_before_it_is_read(tiny_llama):
    with pytest.raises(KregError, match=r"its weights alone take 126\.9 KiB, and the budget is 64\.0 KiB"):
        kreg.load(tiny_llama("F16").path, memory="64K")


def test_a_damaged_file_is_named(tiny_llama):
    path = tiny_llama().path
    whole = path.read_bytes()
    kind_at = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 4 + 2 * 8
    damaged = {
        "is cut short: it has .* bytes, and blk.1.ffn_down.weight ends at": whole[:-40],
        "its header is cut short or damaged": whole[:300],
        "is not a GGUF file": b"<!DOCTYPE html>" + whole,
        "token_embd.weight has the unknown block type 99": whole[:kind_at]
        + struct.pack("I", 99)
        + whole[kind_at + 4 :],
        "version 7": whole[:4] + struct.pack("I", 7) + whole[8:],
    }
    for message, data in damaged.items():
        path.write_bytes(data)
        with pytest.raises(KregError, match=f"tiny.gguf: .*{message}"):
            kreg.load(path)


@pytest.mark.filterwarnings("ignore:overflow")
def test_any_damage_to_the_header_gives_a_model_or_an_error(registry, tiny_llama):
    path, rng, refused = tiny_llama().path, random.Random(0), 0
    whole = path.read_bytes()
    for _ in range(150):
        at = rng.randrange(whole.index(b"blk.1.ffn_down"))
        path.write_bytes(whole[:at] + bytes([rng.choice([0, 1, 127, 255])]) + whole[at + 1 :] * rng.choice([0, 1, 1]))
        try:
            import_model(Request(path), registry)
        except KregError as error:
            refused += str(error).startswith(str(path))
    assert refused > 75


def test_a_capture_has_real_activations_for_a_prompt_and_for_decoding(registry, tiny_llama):
    model = tiny_llama()
    pack = open_model(model.path, ["input_ids=[[3,1,4,1,5]]"], registry)
    cases, uncovered = captured_cases(registry, pack)
    assert not uncovered
    assert {registry.scope(case.problem)["T"] for case in cases if case.problem.op == "Attention"} == {1, 5}
    for output, tokens in {"logits": [3, 1, 4, 1, 5], "next_logits": [3, 1, 4, 1, 5, 5]}.items():
        np.testing.assert_allclose(pack.array(pack.graph.outputs[output])[0], model.logits(tokens)[-1], atol=2e-5)


def test_another_architecture_s_weights_are_test_data(registry, tiny_llama):
    model = tiny_llama(architecture="gemma3", kinds={"ffn_down": "MXFP4"})
    pack = open_model(model.path, registry=registry)
    cases, uncovered = captured_cases(registry, pack)
    assert len(cases) == 9 and not uncovered and "MXFP4 are left out" in pack.graph.notes[-1]
    gate = next(case for case in cases if "ffn_gate" in case.source)
    assert np.array_equal(gate.inputs()["b"], model.weights["blk.0.ffn_gate.weight"])


def test_a_model_generates_on_the_device(tiny_llama):
    made = tiny_llama("Q4_0")
    model, wanted = kreg.load(made.path), made.logits(TOKENS[0])
    assert list(model.inputs) == ["input_ids"]
    for start, stop in [(0, 5), (5, 6), (6, 7), (7, 9)]:
        np.testing.assert_allclose(model(TOKENS[:1, start:stop])["logits"][0], wanted[stop - 1], atol=5e-5)
    with pytest.raises(KregError, match="token ids must be from 0 to 49"):
        model([[50]])
    model.reset()
    np.testing.assert_allclose(model(TOKENS[:1, :5])["logits"][0], wanted[4], atol=5e-5)


def test_the_likeliest_token_can_be_fed_back(tiny_llama):
    made = tiny_llama("Q4_0")
    model, text = kreg.load(made.path, outputs=["next_token"]), TOKENS[:1, :5]
    tokens = text
    for _ in range(6):
        tokens = model(tokens)["next_token"]
        assert tokens.tolist() == [[made.logits(text[0])[-1].argmax()]]
        text = np.concatenate([text, tokens], 1)
