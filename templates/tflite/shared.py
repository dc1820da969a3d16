"""LiteRT's operators that are TensorFlow's own, with the same inputs, and so share their mappings."""

from typing import Any

from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value
from kreg.importers.tflite.binding import DeclaredResult

from ..tensorflow import selection, signals


def floats(inputs: list[Any]) -> list[Any]:
    if any(x and x.quant for x in inputs):
        raise Unsupported("it has no quantised form")
    return inputs


def where(g: Builder, inputs: list[Value]) -> Value:
    return selection.where(g, *floats(inputs))


def unique(g: Builder, inputs: list[Value], outputs: list[DeclaredResult]) -> list[Value]:
    return selection.unique(g, *floats(inputs), out_idx=outputs[1].dtype)[:2]


def gather_nd(g: Builder, inputs: list[Value]) -> Value:
    return selection.gather_nd(g, *floats(inputs))


def scatter_nd(g: Builder, inputs: list[Value]) -> Value:
    return selection.scatter_into_zeros(g, *floats(inputs))


def segments(g: Builder, inputs: list[Value], reduction: str) -> Value:
    return selection.segments(g, *floats(inputs), reduction=reduction)


def reverse_sequence(g: Builder, inputs: list[Value], seq_dim: int, batch_dim: int) -> Value:
    return selection.reverse_sequence(g, *floats(inputs), seq_dim=seq_dim, batch_dim=batch_dim)


def suppress(g: Builder, inputs: list[Value]) -> list[Value]:
    return selection.suppress(g, *floats(inputs), pad_to_max_output_size=True)


def spectrum(g: Builder, inputs: list[Value]) -> Value:
    return signals.forward(g, *inputs)


def real(g: Builder, x: Value) -> Value:
    return signals.part(g, x, index=0)


def imaginary(g: Builder, x: Value) -> Value:
    return signals.part(g, x, index=1)
