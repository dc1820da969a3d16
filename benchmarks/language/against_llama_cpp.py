"""SmolLM2-135M-Instruct in Q4_0 on the CPU: a prompt, decoding and perplexity, for kreg and llama.cpp in turn.

Build the peer for this processor, with `pip install --no-binary llama-cpp-python llama-cpp-python`.
"""

import argparse
import os
import time
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp
import numpy as np
from files import small_model

import kreg

PROMPT, DECODED, WINDOW = 128, 64, 256


class Ours:
    def __init__(self, path: Path, every_position: bool, **options: str) -> None:
        self.output = "all_logits" if every_position else "logits"
        self.model = kreg.load(path, context=WINDOW, outputs=[self.output], **options)
        self.reset = self.model.reset

    def __call__(self, tokens: list[int]) -> np.ndarray:
        return self.model(np.array([tokens], np.int32))[self.output][0]


class Theirs:
    def __init__(self, path: Path, every_position: bool) -> None:
        cores = len(os.sched_getaffinity(0))
        threads = {"n_threads": cores, "n_threads_batch": cores}
        self.model = llama_cpp.Llama(str(path), n_ctx=WINDOW, logits_all=every_position, verbose=False, **threads)
        self.reset = self.model.reset

    def __call__(self, tokens: list[int]) -> np.ndarray:
        """Only with `every_position` does it copy the logits out."""
        self.model.eval(tokens)
        return self.model.scores[: len(tokens)]


def rates(model: Ours | Theirs, tokens: list[int]) -> tuple[float, float]:
    """Tokens a second in the prompt, and in decoding."""
    model.reset()
    began = time.perf_counter()
    model(tokens[:PROMPT])
    prompted = time.perf_counter()
    for token in tokens[PROMPT : PROMPT + DECODED]:
        model([token])
    return PROMPT / (prompted - began), DECODED / (time.perf_counter() - prompted)


def perplexity(model: Ours | Theirs, tokens: list[int], windows: int) -> float:
    losses = []
    for window in np.reshape(tokens[: windows * WINDOW], (windows, WINDOW)):
        model.reset()
        logits = model(window.tolist())[:-1].astype(np.float64)
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(WINDOW - 1), window[1:]])
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the GGUF file is kept")
    parser.add_argument("--precision", nargs="+", default=["fp32"], help="kreg is measured at each")
    parser.add_argument("--rounds", type=int, default=5, help="of timing; the medians are given")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens of Python's manual, for perplexity")
    args = parser.parse_args()
    path = small_model(args.folder, "Q4_0")
    words = [word for key in ("objects", "execmodel", "types") for word in topics[key].split()]
    tokens = llama_cpp.Llama(str(path), vocab_only=True, verbose=False).tokenize(
        " ".join(words).encode(), add_bos=False
    )

    def models(every_position: bool) -> dict[str, Ours | Theirs]:
        ours = {f"kreg {precision}": Ours(path, every_position, precision=precision) for precision in args.precision}
        return {"llama.cpp": Theirs(path, every_position), **ours}

    if args.rounds:
        timed = models(False)
        rounds = [[rates(model, tokens) for model in timed.values()] for _ in range(args.rounds + 1)]
        medians = np.median(rounds[1:], axis=0)
        for name, (prompt, decoding), (a, b) in zip(timed, medians, medians / medians[0], strict=True):
            print(f"{name:12} prompt {prompt:4.0f} tokens/s ({a:.2f}x)   decoding {decoding:5.1f} tokens/s ({b:.2f}x)")
    if args.windows:
        found = {name: perplexity(model, tokens, args.windows) for name, model in models(True).items()}
        for name, value in found.items():
            print(f"{name:12} perplexity {value:.3f} ({value / found['llama.cpp'] - 1:+.2%})")


if __name__ == "__main__":
    main()
