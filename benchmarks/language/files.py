"""Writes the GGUF files that the benchmarks run: `python benchmarks/language/files.py FOLDER`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000,
}
Kind = gguf.GGMLQuantizationType


def _writer(path: Path, config: dict) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    return writer


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def small_model(folder: Path, kind: str) -> Path:
    """From the model's safetensors. Beside Q4_0 the embedding is Q8_0, as llama.cpp's own tool makes it here."""
    path = folder / f"SmolLM2-135M-Instruct-{kind}.gguf"
    if path.exists():
        return path
    import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, words = (
        json.loads(Path(hf_hub_download(SMALL, f"{name}.json")).read_bytes()) for name in ("config", "tokenizer")
    )
    folder.mkdir(parents=True, exist_ok=True)
    writer = _writer(path.with_suffix(".part"), config)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(words["model"]["vocab"], key=words["model"]["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in words["model"]["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for theirs, stored in load_file(hf_hub_download(SMALL, "model.safetensors")).items():
        name, values = names.get_name(theirs, try_suffixes=[".weight"]), stored.astype(np.float32)
        if name.endswith(("attn_q.weight", "attn_k.weight")):  # GGUF has the two elements of a rotated pair together
            values = values.reshape(-1, 2, half, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        own = "F32" if values.ndim == 1 else "Q8_0" if (name, kind) == ("token_embd.weight", "Q4_0") else kind
        writer.add_tensor(name, gguf.quantize(values, Kind[own]), raw_dtype=Kind[own])
    _finish(writer)
    return path.with_suffix(".part").rename(path)


def random_model(path: Path, config: dict) -> Path:
    """Every matrix is Q4_0, and no two are alike."""
    rng, writer = np.random.default_rng(0), _writer(path, config)
    width, inner, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    layer |= {
        "attn_output": (width, width),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    blocks = range(config["num_hidden_layers"])
    matrices = {"token_embd": (words, width), "output": (words, width)}
    matrices |= {f"blk.{index}.{name}": shape for index in blocks for name, shape in layer.items()}
    pool = rng.integers(0, 256, (max(words, inner) * width // 32 + len(matrices), 18), np.uint8)
    scales = rng.choice([-1, 1], (len(pool), 1)) * width**-0.5 / 5
    pool[:, :2] = scales.astype(np.float16).view(np.uint8)
    for start, (name, (rows, columns)) in enumerate(matrices.items()):
        stored = pool[start : start + rows * columns // 32].reshape(rows, -1)
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=Kind.Q4_0)
    for name in ["output", *(f"blk.{index}.{part}" for index in blocks for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", rng.uniform(0.5, 1.5, width).astype(np.float32))
    _finish(writer)
    return path


if __name__ == "__main__":
    for kind in ("BF16", "Q4_0"):
        print(small_model(Path(sys.argv[1]), kind))
