"""TensorFlow's ops that follow from shapes, change types or draw random numbers."""

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import dtype_named
from kreg.core.expr import cdiv
from kreg.core.size import is_open
from kreg.graph.builder import Builder, Value


def shape_of(g: Builder, *inputs: Value, out_type: str) -> list[Value]:
    return [g.constant(x.shape, out_type) for x in inputs]


def size_of(g: Builder, x: Value, *, out_type: str) -> Value:
    return g.constant(x.size, out_type)


def rank_of(g: Builder, x: Value) -> Value:
    return g.constant(x.rank, "int32")


def filled_like(g: Builder, x: Value, *, value: int) -> Value:
    return g.filled(x.shape, value, x.dtype)


def cast(g: Builder, x: Value, *, DstT: str) -> Value:
    return g.Cast(x, DstT=DstT, name=f"{g.label}:0") if "float64" not in (x.dtype, DstT) else x.astype(DstT)


def count(g: Builder, start: Value, limit: Value, delta: Value) -> Value:
    first, last, step = (x.array.item() for x in (start, limit, delta))
    if is_open((first, last)):
        return g.counted(max(cdiv(last - first, step), 0), first, step, start.dtype)
    return g.constant(np.arange(first, last, step), start.dtype)


def uniform(g: Builder, shape: Value, *, dtype: str) -> Value:
    """As in TensorFlow, the steps are those of the type between 1 and 2, so that 1 plus a draw is below 2."""
    sizes, steps = shape.array.tolist(), round(0.5 / dtype_named(dtype).roundoff)
    return g.random(sizes, dtype, lambda rng: rng.integers(0, steps, sizes) / steps, within=(0, 1 - 1 / steps))


def integers(g: Builder, shape: Value, low: Value, high: Value) -> Value:
    sizes, least, past = shape.array.tolist(), low.array.item(), high.array.item()
    return g.random(sizes, low.dtype, lambda rng: rng.integers(least, past, sizes))


def normal(g: Builder, shape: Value, *, dtype: str, within: float = np.inf) -> Value:
    sizes = shape.array.tolist()

    def draw(rng: np.random.Generator) -> Array:
        values = np.asarray(rng.standard_normal(sizes, np.float32))
        while (outside := np.abs(values) > within).any():
            values[outside] = rng.standard_normal(np.count_nonzero(outside))
        return values

    return g.random(sizes, dtype, draw)
