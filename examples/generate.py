"""Answers a question with a Llama model: `python examples/generate.py MODEL.gguf TOKENIZER "Why is the sky blue?"`."""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import kreg

# How SmolLM2 and many other chat models mark their turns. Llama 3 has other marks.
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a .gguf file")
parser.add_argument("tokenizer", help="its tokenizer.json, or the model's name on Hugging Face")
parser.add_argument("question")
parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
parser.add_argument("--temperature", type=float, default=0, help="0 always takes the likeliest token")
args = parser.parse_args()

tokenizer = (Tokenizer.from_file if Path(args.tokenizer).is_file() else Tokenizer.from_pretrained)(args.tokenizer)
coder = tokenizer.compile()
tokens = list(coder.encode(CHAT.format(args.question)).ids)
model = kreg.load(args.model, context=len(tokens) + args.tokens)
generator, stream = np.random.default_rng(), coder.decode_stream()
for _ in range(args.tokens):
    logits = model([tokens])["logits"][0]  # the model remembers the tokens of earlier calls
    tokens = [int(np.argmax(logits + args.temperature * generator.gumbel(size=logits.shape)))]
    text = stream.step(tokens[0]) or ""  # a token may end inside a character
    if text == END:
        break
    print(text, end="", flush=True)
print()
