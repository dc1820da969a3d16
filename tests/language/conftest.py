"""Tiny Llama models as GGUF files, and a plain implementation to hold kreg's to."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

gguf = pytest.importorskip("gguf")

WIDTH, HEADS, SHARED, SIZE, INNER, WORDS, LAYERS = 64, 4, 2, 16, 96, 50, 2
SETTINGS = {
    "context_length": 24,
    "embedding_length": WIDTH,
    "block_count": LAYERS,
    "feed_forward_length": INNER,
    "attention.head_count": HEADS,
    "attention.head_count_kv": SHARED,
    "attention.layer_norm_rms_epsilon": 1e-3,
    "rope.freq_base": 100.0,
}


def shapes(extras):
    layer = {"attn_norm": (WIDTH,), "attn_q": (HEADS * SIZE, WIDTH), "attn_output": (WIDTH, HEADS * SIZE)}
    layer |= {"attn_k": (SHARED * SIZE, WIDTH), "attn_v": (SHARED * SIZE, WIDTH), "ffn_norm": (WIDTH,)}
    layer |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    every = {f"blk.{index}.{name}.weight": shape for index in range(LAYERS) for name, shape in layer.items()}
    return {"token_embd.weight": (WORDS, WIDTH), "output_norm.weight": (WIDTH,)} | every | extras


@dataclass
class TinyLlama:
    path: Path
    weights: dict  # as the file holds them, in float64
    stretch: float

    def _product(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def _normalised(self, x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3) * self.weights[f"{name}.weight"]

    def _turned(self, x):
        speeds = 100.0 ** (-np.arange(SIZE // 2) * 2 / SIZE) / self.weights.get("rope_freqs.weight", 1) / self.stretch
        pairs = x.reshape(len(x), -1, SIZE).view(complex)
        return (pairs * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)).view(float)

    def logits(self, tokens):
        x = self.weights["token_embd.weight"][tokens]
        for name in (f"blk.{index}" for index in range(LAYERS)):
            q, k, v = (self._product(self._normalised(x, f"{name}.attn_norm"), f"{name}.attn_{n}") for n in "qkv")
            k, v = (each.repeat(HEADS // SHARED, 1) for each in (self._turned(k), v.reshape(len(x), -1, SIZE)))
            powers = np.tril(np.exp(np.einsum("thd,shd->hts", self._turned(q), k) / np.sqrt(SIZE)))
            attended = np.einsum("hts,shd->thd", powers / powers.sum(-1, keepdims=True), v)
            x = x + self._product(attended.reshape(len(x), -1), f"{name}.attn_output")
            gate, up = (
                self._product(self._normalised(x, f"{name}.ffn_norm"), f"{name}.ffn_{n}") for n in ("gate", "up")
            )
            x = x + self._product(gate / (1 + np.exp(-gate)) * up, f"{name}.ffn_down")
        head = "output" if "output.weight" in self.weights else "token_embd"
        return self._product(self._normalised(x, "output_norm"), head)


@pytest.fixture
def tiny_llama(tmp_path):
    def write(kind="F32", kinds=None, settings=None, extras=None, architecture="llama"):
        """`kinds` maps parts of names to other types. A setting or an extra tensor that is None is left out."""
        rng, path, weights = np.random.default_rng(0), tmp_path / "tiny.gguf", {}
        writer, settings = gguf.GGUFWriter(path, architecture), SETTINGS | (settings or {})
        for key, value in settings.items():
            if value is not None:
                writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
        writer.add_token_list([f"word{index}" for index in range(WORDS)])
        writer.add_token_scores([0.0] * WORDS)
        for name, shape in shapes(extras or {}).items():
            if shape is None:
                continue
            values = rng.normal(0, shape[1] ** -0.5, shape) if len(shape) > 1 else rng.uniform(0.5, 1.5, shape)
            own = next((own for part, own in (kinds or {}).items() if part in name), kind) if len(shape) > 1 else "F32"
            stored = gguf.quantize(values.astype(np.float32), own := gguf.GGMLQuantizationType[own])
            writer.add_tensor(name, stored, raw_dtype=own)
            weights[name] = gguf.dequantize(stored, own).astype(float)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return TinyLlama(path, weights, settings.get("rope.scaling.factor", 1))

    return write
