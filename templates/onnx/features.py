"""ONNX's feature extractors, on numbers."""

from collections.abc import Sequence

import numpy as np

from kreg.graph.builder import Builder, Value

from .movement import gather


def binarize(g: Builder, x: Value, *, threshold: float) -> Value:
    return g.Greater(x.astype("float32"), threshold).astype(x.dtype)


def extract(g: Builder, x: Value, indices: Value) -> Value:
    return gather(g, x.reshape((1, x.size)) if x.rank == 1 else x, indices.reshape([indices.size]), axis=-1)


def count_grams(
    g: Builder,
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Value:
    """TfIdfVectorizer. It compares every window with every n-gram of the pool, so it suits small pools."""
    rows, first = x.reshape((1, x.size)) if x.rank == 1 else x, 0
    counts = g.constant(np.zeros((max(ngram_indexes) + 1, rows.shape[0])), "int32")
    for length, items in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = items.reshape(-1, length)
        targets, first = ngram_indexes[first : first + len(grams)], first + len(grams)
        gaps = range(1, 2 + max_skip_count * (length > 1))
        spans = [range(at, at + length * gap, gap) for gap in gaps for at in range(rows.shape[1] - (length - 1) * gap)]
        if spans and len(grams) and min_gram_length <= length <= max_gram_length:
            met = g.All(g.Equal(g.GatherV2(rows, np.array(spans)[:, None], 1), grams), [3])
            found = g.Sum(met.astype("int32"), [1]).transpose((1, 0))
            counts = g.ScatterRows(counts, np.array(targets), found, reduction="add")
    y = (g.Minimum(counts, 1) if mode == "IDF" else counts).astype("float32").transpose((1, 0))
    y = y * np.array(weights) if weights and mode != "TF" else y
    return y.reshape([y.size]) if x.rank == 1 else y
