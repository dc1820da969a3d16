"""Decoding with Llama-8B's shapes on a GPU: kreg with random Q4_0 weights, and PyTorch in fp16.

Each takes 64 greedy steps after 128 tokens, and the host gets every token before the next step starts.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from files import LLAMA_8B, random_model
from torch_decoder import TorchDecoder

import kreg

PROMPT, DECODED, ROUNDS = 128, 64, 5
TINY = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1024}


def step_ms(step) -> float:
    began = time.perf_counter()
    for _ in range(DECODED):
        step()
    return (time.perf_counter() - began) / DECODED * 1e3


class Ours:
    def __init__(self, path: Path, precision: str) -> None:
        self.model = kreg.load(path, context=PROMPT + DECODED, precision=precision, outputs=["next_token"])
        logits = kreg.load(path, context=PROMPT + DECODED, precision=precision)(np.arange(PROMPT)[None])["logits"]
        assert np.isfinite(logits).all()
        self.prompt()
        assert self.token == logits.argmax()
        self.step()

    def prompt(self) -> float:
        self.model.reset()
        began = time.perf_counter()
        self.token = self.model(np.arange(PROMPT, dtype=np.int32)[None])["next_token"]
        return (time.perf_counter() - began) * 1e3

    def step(self) -> None:
        self.token = self.model(self.token)["next_token"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", nargs="+", default=["fp16"], help="kreg is measured at each")
    parser.add_argument("--tiny", action="store_true", help="try the script on a small model, with no GPU")
    args = parser.parse_args()
    config = LLAMA_8B | (TINY if args.tiny else {})

    def prepare(folder: str) -> dict[str, Ours]:
        path = random_model(Path(folder) / "random.gguf", config)
        return {precision: Ours(path, precision) for precision in args.precision}

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        pending = pool.submit(prepare, folder)
        peer = TorchDecoder(config, PROMPT + DECODED, "cpu" if args.tiny else "cuda")
        ours, rounds = pending.result(), []
        for _ in range(ROUNDS):
            peer.start_at(PROMPT)
            rounds.append(
                [step_ms(peer), *(ms for model in ours.values() for ms in (model.prompt(), step_ms(model.step)))]
            )
    theirs, *own = np.median(rounds, axis=0)
    print(f"PyTorch fp16: {theirs:.2f} ms a token")
    for precision, prompt, step in zip(ours, own[::2], own[1::2], strict=True):
        print(f"kreg {precision}: {step:.2f} ms a token ({theirs / step:.2f}x); {prompt:.0f} ms for the prompt")


if __name__ == "__main__":
    main()
