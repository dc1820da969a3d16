"""The steps that ONNX's Loop and Scan are made of, its sequences, and its random ops."""

from collections.abc import Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.onnx_model import type_name
from kreg.graph.builder import Builder, Draw, Value

from ..movement.axes import axis_of

Rows = list[Value]


def same(g: Builder, x: Value | Rows) -> list[Value | Rows]:
    return [x]


def goes_on(g: Builder, turn: Value, limit: Value | None = None, going: Value | None = None) -> Value:
    tests = ([g.Less(turn, limit.reshape(()))] if limit else []) + ([going.reshape(())] if going else [])
    return g.LogicalAnd(*tests) if len(tests) == 2 else tests[0]


def next_turn(g: Builder, turn: Value) -> Value:
    return turn + 1


def length(g: Builder, x: Value, *, axis: int) -> Value:
    return g.constant(x.shape[axis], "int64")


def row(g: Builder, x: Value, turn: Value, *, axis: int, backwards: int) -> Value:
    return g.GatherV2(x, g.Sub(x.shape[axis] - 1, turn) if backwards else turn, axis_of(axis, x.rank))


def construct(g: Builder, *items: Value) -> list[Rows]:
    return [list(items)]


def insert(g: Builder, rows: Rows, item: Value, position: Value | None = None) -> list[Rows]:
    at = len(rows) if position is None else _position(position, len(rows), len(rows))
    return [[*rows[:at], item, *rows[at:]]]


def erase(g: Builder, rows: Rows, position: Value | None = None) -> list[Rows]:
    at = _position(position or g.constant(-1), len(rows), len(rows) - 1)
    return [rows[:at] + rows[at + 1 :]]


def split(g: Builder, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int) -> list[Rows]:
    """`sizes` lists the parts' lengths, or is the length of all but the last."""
    axis = axis_of(axis, x.rank)
    if sizes and sizes.rank:
        lengths = sizes.array.tolist()
    elif (step := int(sizes.array) if sizes else 1) > 0:
        lengths = [min(step, x.shape[axis] - start) for start in range(0, x.shape[axis], step)]
    else:
        raise KregError(f"its parts cannot have the length {step}")
    parts = g.SplitV(x, lengths, axis, num_split=len(lengths)) if len(lengths) > 1 else [x] * len(lengths)
    return [parts if sizes or keepdims else [part.reshape(x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]]


def item_at(g: Builder, rows: Rows, position: Value) -> Value:
    return rows[_position(position, len(rows), len(rows) - 1)]


def _position(position: Value, count: int, last: int) -> int:
    at = int(position.array.item())
    if not -count <= at <= last:
        raise KregError(f"the position {at} is outside a sequence of {count}")
    return at + count if at < 0 else at


def count(g: Builder, rows: Rows) -> Value:
    return g.constant(len(rows), "int64")


def joined(g: Builder, rows: Rows, *, axis: int, new_axis: int) -> Value:
    return g.Pack(rows, axis=axis) if new_axis else g.ConcatV2(rows, axis)


def stack(g: Builder, rows: Rows, *, axis: int, backwards: int, empty: Array | None) -> Value:
    if rows:
        return g.Pack(rows[::-1] if backwards else rows, axis=axis)
    if empty is None:
        raise Unsupported("the loop never turned, and its body does not declare the shape of what it gathers")
    return g.constant(np.moveaxis(empty, 0, axis), empty.dtype.name)


def _like(x: Value | None, shape: Sequence[int], dtype: int) -> tuple[Sequence[int], str]:
    return x.shape if x else shape, type_name(dtype) if dtype else x.dtype if x else "float32"


def uniform(
    g: Builder, x: Value | None = None, *, low: float, high: float, shape: Sequence[int] = (), dtype: int = 0
) -> Value:
    sizes, name = _like(x, shape, dtype)
    return g.random(sizes, name, lambda rng: low + (high - low) * rng.random(sizes, np.float32))


def normal(
    g: Builder, x: Value | None = None, *, mean: float, scale: float, shape: Sequence[int] = (), dtype: int = 0
) -> Value:
    sizes, name = _like(x, shape, dtype)
    return g.random(sizes, name, lambda rng: mean + scale * rng.standard_normal(sizes, np.float32))


def bernoulli(g: Builder, chances: Value, *, dtype: int = 0) -> Value:
    drawn = uniform(g, chances.astype("float32"), low=0, high=1)
    return g.Less(drawn, chances.astype("float32")).astype(type_name(dtype) if dtype else chances.dtype)


def dropout(
    g: Builder,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    opset: int,
    outputs: int,
    seed: int | None = None,
) -> list[Value]:
    if not (training and training.array.item()) or (rate and rate.const and not rate.array.item()):
        return [x, g.constant(np.ones(x.shape), "bool" if opset >= 10 else x.dtype)] if outputs > 1 else [x]
    rate, shape = rate.astype("float32").reshape(()) if rate else g.constant(0.5), x.shape
    drawn = g.random(shape, "float32", (lambda rng: rng.random(shape)) if seed is None else _seeded(seed, shape))
    kept = g.GreaterEqual(drawn, rate)
    return [(x.astype("float32") * kept.astype("float32") / g.Sub(1, rate)).astype(x.dtype), kept]


def _seeded(seed: int, shape: Sequence[int]) -> Draw:
    """The stream of ONNX's reference evaluator. It goes on from call to call, until a reset brings a new generator."""
    streams: dict[np.random.Generator, np.random.RandomState] = {}

    def draw(generator: np.random.Generator) -> Array:
        if generator not in streams:
            streams.clear()
            streams[generator] = np.random.RandomState(seed % 2**32)
        return streams[generator].random_sample(shape)

    return draw


def multinomial(g: Builder, logits: Value, *, dtype: int, sample_size: int) -> Value:
    """The largest of logits with Gumbel noise is a draw from their softmax."""
    sizes = (logits.shape[0], sample_size, logits.shape[1])
    noise = g.random(sizes, "float32", lambda rng: rng.gumbel(size=sizes))
    noisy = logits.astype("float32").reshape((sizes[0], 1, sizes[2])) + noise
    return g.ArgMax(noisy, 2, output_type=type_name(dtype))
