"""SmolLM2-135M-Instruct, unquantised: 64 greedy tokens from kreg and from transformers, and kreg's memory meanwhile."""

import argparse
import time
from pathlib import Path

import numpy as np
from files import SMALL, small_model

import kreg

QUESTION = "Explain in some detail why the sky is blue."
COUNT = 64


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the GGUF file is kept")
    path = small_model(parser.parse_args().folder, "BF16")
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": QUESTION}], add_generation_prompt=True)
    prompt = chat["input_ids"]
    model, ours, memory, seconds = kreg.load(path), [], [], []
    for _ in range(COUNT):
        began = time.perf_counter()
        logits = model(np.array([ours[-1:] or prompt]))["logits"][0]
        seconds.append(time.perf_counter() - began)
        ours.append(int(logits.argmax()))
        memory.append(resident_mib())
    peer = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    began = time.perf_counter()
    ids = torch.tensor([prompt])  # without a mask, the ends of its turns would be taken for padding
    made = peer.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=COUNT, do_sample=False, eos_token_id=None
    )
    peer_seconds, theirs = time.perf_counter() - began, made[0, len(prompt) :].tolist()
    print(tokenizer.decode(ours))
    print(f"{sum(a == b for a, b in zip(ours, theirs, strict=True))} of {COUNT} tokens are the same")
    print(f"memory: {memory[2]:.0f} MiB after 3 tokens, {memory[-1]:.0f} MiB after {COUNT}")
    print(f"kreg's first two calls: {seconds[0]:.1f} s and {seconds[1]:.1f} s; later at most {max(seconds[2:]):.2f} s")
    print(f"ms a token: kreg {np.median(seconds) * 1e3:.0f}, transformers {peer_seconds / COUNT * 1e3:.0f}")


if __name__ == "__main__":
    main()
