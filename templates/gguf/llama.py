"""The Llama family, as llama.cpp's converter stores it.

A layer has one cache, with the heads of its keys and then those of its values. Queries, keys and values come from one
product and one rotation, in which the values turn by an angle of 0.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.gguf_file import GgufFile
from kreg.graph.builder import Builder, Value

from ..fusion.strided import Strided
from .weights import Matrix, TensorSource

# Settings that say nothing about the computation, or only matter beside one that is refused.
_INFORMATIVE = ("vocab_size", "rope.scaling.original_context_length", "rope.scaling.finetuned", "pooling_type")
# Settings that are honoured at this value only.
_NEUTRAL = {"expert_count": 0, "expert_used_count": 0, "attention.causal": True, "rope.scaling.attn_factor": 1}
_BY_HEAD = (0, 2, 1, 3)


class _Settings:
    """Those of the file's architecture. What nobody has asked for is `left`."""

    def __init__(self, file: GgufFile) -> None:
        self.prefix = f"{file.architecture}."
        own = (key for key in file.settings if key.startswith(self.prefix))
        self.left = {key.removeprefix(self.prefix): file.settings[key] for key in own}

    def take(self, key: str, default: Any = None, kind: Any = int) -> Any:
        """A number above 0."""
        value = self.left.pop(key, default)
        if value is None:
            raise KregError(f"lacks the setting {self.prefix}{key}")
        if not isinstance(value, kind) or not 0 < value < math.inf:
            raise self.refusal(key, value)
        return value

    def refusal(self, key: str, value: Any) -> Unsupported:
        return Unsupported(f"its setting {self.prefix}{key} = {'a list' if value is list else value} is not handled")

    def require_all_honoured(self) -> None:
        for key, value in self.left.items():
            if key not in _INFORMATIVE and value != _NEUTRAL.get(key):
                raise self.refusal(key, value)


class _Layer:
    def __init__(self, tensors: TensorSource, name: str, width: int, heads: Sequence[int], size: int, inner: int):
        self.name = name
        self.attention_gain, self.feed_gain = (
            tensors.vector(f"{name}.{n}_norm.weight", width) for n in ("attn", "ffn")
        )
        parts = [tensors.matrix(f"{name}.attn_{n}", count * size, width) for n, count in zip("qkv", heads, strict=True)]
        self.projections = Matrix.stacked(parts)
        self.output = tensors.matrix(f"{name}.attn_output", width, heads[0] * size)
        self.gate, self.up = (tensors.matrix(f"{name}.ffn_{n}", inner, width) for n in ("gate", "up"))
        self.down = tensors.matrix(f"{name}.ffn_down", width, inner)


class Llama:
    def __init__(self, file: GgufFile) -> None:
        settings, tensors = _Settings(file), TensorSource(file)
        self.context, self.width = settings.take("context_length"), settings.take("embedding_length")
        self.heads = settings.take("attention.head_count")
        self.shared_heads = settings.take("attention.head_count_kv", self.heads)
        self.size = settings.take("attention.key_length", self.width // self.heads)
        if self.heads % self.shared_heads or self.size % 2:
            cause = f"{self.heads} heads of {self.size} elements, and {self.shared_heads} for keys"
            raise KregError(f"has {cause}; heads must have an even size, and share keys in equal groups")
        for key in ("attention.value_length", "rope.dimension_count"):
            if (size := settings.take(key, self.size)) != self.size:
                raise settings.refusal(key, size)
        self.epsilon = settings.take("attention.layer_norm_rms_epsilon", kind=float)
        self.frequencies = self._frequencies(settings, tensors)
        count, inner = settings.take("block_count"), settings.take("feed_forward_length")
        settings.require_all_honoured()
        self.embedding = tensors.matrix("token_embd", None, self.width)
        self.vocabulary, heads = self.embedding.rows, (self.heads, self.shared_heads, self.shared_heads)
        self.layers = [_Layer(tensors, f"blk.{n}", self.width, heads, self.size, inner) for n in range(count)]
        self.gain = tensors.vector("output_norm.weight", self.width)
        is_tied = "output.weight" not in file.tensors
        self.head = self.embedding if is_tied else tensors.matrix("output", self.vocabulary, self.width)
        tensors.require_all_used()
        self.caches = [(2 * self.shared_heads, self.size)] * count

    def _frequencies(self, settings: _Settings, tensors: TensorSource) -> Array:
        """For each element of the queries, keys and values. Neighbours form a pair."""
        base, scaling = settings.take("rope.freq_base", 1e4, float), settings.left.pop("rope.scaling.type", "linear")
        if scaling not in ("none", "linear"):
            raise settings.refusal("rope.scaling.type", scaling)
        older = settings.left.pop("rope.scale_linear", None) or 1.0
        settings.left["rope.scaling.factor"] = settings.left.get("rope.scaling.factor") or older  # 0 means none
        factor = settings.take("rope.scaling.factor", kind=float)
        pairs = base ** (-np.arange(0, self.size, 2) / self.size) / (factor if scaling == "linear" else 1)
        if "rope_freqs.weight" in tensors.left:
            pairs = pairs / tensors.vector("rope_freqs.weight", self.size // 2)
        turns = np.repeat([1, 0], [self.heads + self.shared_heads, self.shared_heads])
        return np.outer(turns, pairs.repeat(2)).astype(np.float32)

    def __call__(self, g: Builder, tokens: Value, pasts: Sequence[Value | None], wanted: Sequence[str]) -> list[Value]:
        (batch, count), prefix, presents = tokens.shape, f"{g.label}/" if g.label else "", []
        g.label = f"{prefix}token_embd"
        x = self.embedding.look_up(g, tokens).reshape((batch * count, self.width))
        start = pasts[0].shape[2] if pasts[0] else 0
        tables = g.RotaryTables(g.constant(self.frequencies, name="frequencies"), start=start, count=count)
        is_cut = set(wanted) <= {"logits", "next_token"}
        for layer, past in zip(self.layers, pasts, strict=True):
            g.label = f"{prefix}{layer.name}.attn"
            attended, present = self._attend(g, layer, x, batch, count, past, tables)
            presents.append(present)
            if is_cut and layer is self.layers[-1]:
                x, attended = (_last_token(g, rows, batch, count) for rows in (x, attended))
            x = layer.output.apply(g, attended) + x
            g.label = f"{prefix}{layer.name}.ffn"
            x = self._feed(g, layer, x) + x
        g.label = f"{prefix}output"
        x = self._normalised(g, x, self.gain)
        logits = cache(lambda: self.head.apply(g, x if is_cut else _last_token(g, x, batch, count)))
        results: dict[str, Callable[[], Value]] = {
            "logits": logits,
            "next_token": lambda: g.ArgMax(logits(), 1, output_type="int32").reshape((batch, 1)),
            "all_logits": lambda: self.head.apply(g, x).reshape((batch, count, self.vocabulary)),
            "hidden": lambda: x.reshape((batch, count, self.width)),
        }
        return [*(results[name]() for name in wanted), *presents]

    def _normalised(self, g: Builder, x: Value, gain: Array) -> Value:
        return g.RMSNorm(x, epsilon=self.epsilon) * g.constant(gain, name=f"{g.label}/gain")

    def _attend(
        self, g: Builder, layer: _Layer, x: Value, batch: int, count: int, past: Value | None, tables: Sequence[Value]
    ) -> tuple[Value, Value]:
        heads, shared, size = self.heads, self.shared_heads, self.size
        rows = self._normalised(g, x, layer.attention_gain)
        parts = [matrix.apply(g, rows) for matrix in layer.projections]
        joined = g.ConcatV2(parts, 1) if len(parts) > 1 else parts[0]
        turned = g.Rotary(joined.reshape((batch, count, heads + 2 * shared, size)), *tables, interleaved=True)
        new = g.Transpose(g.Slice(turned, (0, 0, heads, 0), (batch, count, 2 * shared, size)), _BY_HEAD)
        present = g.ConcatV2([past, new], 2) if past else new
        length, strides = present.shape[2], Strided.dense(present.shape).strides
        attended = g.Attention(
            turned,
            present,
            present,
            q_view=(0, (batch, heads, count, size), Strided.dense(turned.shape).permuted(_BY_HEAD).strides),
            k_view=(0, (batch, shared, length, size), strides),
            v_view=(shared * strides[1], (batch, shared, length, size), strides),
            y_view=Strided.dense((batch, count, heads, size)).permuted(_BY_HEAD).attribute,
            **({} if count == 1 else {"causal": True, "causal_offset": length - count}),
        )
        return attended.reshape((batch * count, heads * size)), present

    def _feed(self, g: Builder, layer: _Layer, x: Value) -> Value:
        rows = self._normalised(g, x, layer.feed_gain)
        gate = layer.gate.apply(g, rows)
        gate = gate * g.Sigmoid(gate)
        return layer.down.apply(g, layer.up.apply(g, rows) * gate)


def _last_token(g: Builder, rows: Value, batch: int, count: int) -> Value:
    if count == 1:
        return rows
    width = rows.shape[1]
    return g.Slice(rows.reshape((batch, count, width)), (0, count - 1, 0), (batch, 1, width)).reshape((batch, width))
