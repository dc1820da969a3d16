"""A Llama in fp16 with random weights, as fast as PyTorch decodes it. One block is compiled, and serves every layer."""

import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu


def _block(x, weights, cache, turns, place, visible):
    gain, qkv, output, feed_gain, gate_up, down = weights
    shared, size = cache.shape[2], cache.shape[4]
    every = linear(rms_norm(x, gain.shape, gain), qkv).view(1, -1, 1, size)
    first, second = every[:, :-shared].float().unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = turns
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], -1).flatten(-2).to(x.dtype)
    cache[:, :, :, place] = torch.stack([turned[:, -shared:], every[:, -shared:]])
    queries = turned[:, :-shared].reshape(1, shared, -1, size)  # a group's queries are rows, so no key is repeated
    x = x + linear(scaled_dot_product_attention(queries, cache[0], cache[1], visible).reshape(1, -1), output)
    gate, up = linear(rms_norm(x, feed_gain.shape, feed_gain), gate_up).chunk(2, -1)
    return x + linear(silu(gate) * up, down)


class TorchDecoder:
    """Each call replays a CUDA graph, and gives the next token."""

    def __init__(self, config: dict, context: int, device: str = "cuda") -> None:
        def normal(*shape: int) -> torch.Tensor:
            return torch.randn(shape, dtype=torch.float16, device=device) * shape[-1] ** -0.5

        width, inner, shared = config["hidden_size"], config["intermediate_size"], config["num_key_value_heads"]
        size = width // config["num_attention_heads"]
        shapes = [
            (width,),
            (width + 2 * shared * size, width),
            (width, width),
            (width,),
            (2 * inner, width),
            (width, inner),
        ]
        self.layers = [
            ([normal(*shape) for shape in shapes], normal(2, 1, shared, context, size))
            for _ in range(config["num_hidden_layers"])
        ]
        self.embedding, self.head = (normal(config["vocab_size"], width) for _ in range(2))
        self.gain, self.places = normal(width), torch.arange(context, device=device)
        angles = self.places[:, None] * config["rope_theta"] ** (-torch.arange(0, size, 2, device=device) / size)
        self.turns = torch.stack([angles.cos(), angles.sin()])
        self.token, self.place = (torch.zeros(1, dtype=torch.long, device=device) for _ in range(2))
        self.block = torch.compile(_block, fullgraph=True, dynamic=False) if device == "cuda" else _block
        self.replay = self._step
        for _ in range(3):
            self._step()
        if device == "cuda":
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self._step()
            self.replay = self.graph.replay

    def _step(self) -> None:
        x, turns, visible = self.embedding[self.token], self.turns[:, self.place], (self.places <= self.place)[None]
        for weights, cache in self.layers:
            x = self.block(x, weights, cache, turns, self.place, visible)
        self.token.copy_(linear(rms_norm(x, self.gain.shape, self.gain), self.head).argmax(-1))
        self.place += 1

    def start_at(self, place: int) -> None:
        self.place.fill_(place)

    def __call__(self) -> int:
        self.replay()
        return int(self.token)
