"""The ops that ONNX Runtime's exports of language models use."""

from functools import partial
from typing import Any

import numpy as np

from kreg.core.errors import KregError, Unsupported
from kreg.graph.builder import Builder, Value

from .axes import axis_of, reduced

_BY_HEAD = (0, 2, 1, 3)


def simplified_norm(
    g: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, outputs: int = 1
) -> list[Value]:
    axes = list(range(axis_of(axis, x.rank), x.rank))
    y = g.RMSNorm(x, axes=axes, epsilon=epsilon).astype(scale.dtype) * scale
    if outputs == 1:
        return [y]
    wide = x.astype("float32")
    return [y, g.Rsqrt(reduced(g, "Mean", wide * wide, axes) + epsilon)]


def skip_simplified_norm(
    g: Builder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = x + skip + bias if bias else x + skip
    y, inverse = simplified_norm(g, total, scale, epsilon=epsilon, outputs=2)
    return [y, inverse * 0, inverse, total]


def _part(g: Builder, x: Value, axis: int, start: int, count: int) -> Value:
    begin, size = [0] * x.rank, list(x.shape)
    begin[axis], size[axis] = start, count
    return g.Slice(x, begin, size)


def _widened(g: Builder, table: Value, interleaved: int) -> Value:
    """One element for each of a pair's two. Layers share their tables, and so share this."""

    def widen() -> Value:
        both = g.Pack([table, table], axis=2 if interleaved else 1)
        return both.reshape((table.shape[0], 2 * table.shape[1]))

    return g.once(("widened", table, interleaved), widen)


def _rows_from(g: Builder, table: Value, start: int, count: int) -> Value:
    if start + count > table.shape[0]:
        raise KregError(f"its tables of cosines and sines end at position {table.shape[0]}")
    return g.once(("rows", table, str(start), str(count)), lambda: _part(g, table, 0, start, count))


def _rotated(g: Builder, x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """x is [batch, tokens, heads, size], and the tables end in [tokens, the elements that turn]."""
    tables = [table.reshape((*table.shape[:-1], 1, table.shape[-1])) for table in (cos, sin)]
    turning, size = cos.shape[-1], x.shape[3]
    if turning == size:
        return g.Rotary(x, *tables, interleaved=bool(interleaved))
    turned = g.Rotary(_part(g, x, 3, 0, turning), *tables, interleaved=bool(interleaved))
    return g.ConcatV2([turned, _part(g, x, 3, turning, size - turning)], 3)


def rotary_embedding(
    g: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    if is_packed_batching or scale != 1:
        raise Unsupported("is_packed_batching and scale are not handled")
    turning = rotary_embedding_dim or 2 * cos.shape[1]
    if x.rank == 4:
        rows = x.transpose(_BY_HEAD)
    else:
        heads = num_heads or x.shape[2] // turning
        rows = x.reshape((*x.shape[:2], heads, x.shape[2] // heads))
    if positions.rank < 2:  # the first token's
        positions = positions.reshape(()) + g.counted(rows.shape[1], dtype=positions.dtype)
    g.expect(positions, 0, cos.shape[0] - 1, "the positions that the tables of cosines and sines cover")
    halves = [table if 2 * table.shape[1] == turning else _part(g, table, 1, 0, turning // 2) for table in (cos, sin)]
    wholes = [_widened(g, table, interleaved) for table in halves]
    tables = [g.once(("at", table, positions), partial(g.GatherV2, table, positions, 0)) for table in wholes]
    y = _rotated(g, rows, tables[0], tables[1], interleaved)
    return y.transpose(_BY_HEAD) if x.rank == 4 else y.reshape(x.shape)


def group_query_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    softcap: float = 0.0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    causal: int = 1,
) -> list[Value]:
    """`last_places` has the place in the cache of each sample's last token."""
    unhandled = {"position_ids": positions, "softcap": softcap, "smooth_softmax": smooth_softmax > 0}
    unhandled |= {"qk_output": qk_output, "causal = 0": not causal, "an input after attention_bias": any(others)}
    if refused := [name for name, given in unhandled.items() if given]:
        raise Unsupported(f"{refused[0]} is not handled")
    (batch, count), counts = query.shape[:2], (num_heads, kv_num_heads, kv_num_heads)
    size = query.shape[2] // (num_heads if key else sum(counts))
    if key and value:
        parts = [x.reshape((batch, count, n, size)) for x, n in zip((query, key, value), counts, strict=True)]
    else:
        packed = query.reshape((batch, count, sum(counts), size))
        parts = [_part(g, packed, 2, sum(counts[:at]), counts[at]) for at in range(3)]
    tables = [_widened(g, table, rotary_interleaved) for table in (cos, sin) if table and do_rotary]
    pasts, held = [past_key, past_value], past_key.shape[2] if past_key else 0

    def step(parts: list[Value], pasts: list[Any], start: int, bias: Value | None) -> list[Value]:
        q, k, v = parts
        if tables:
            here = [_rows_from(g, table, start, count) for table in tables]
            q, k = (_rotated(g, x, here[0], here[1], rotary_interleaved) for x in (q, k))
        news = [g.Transpose(x, _BY_HEAD) for x in (k, v)]
        presents = [g.ConcatV2([past, new], 2) if past else new for past, new in zip(pasts, news, strict=True)]
        y = _attend(g, g.Transpose(q, _BY_HEAD), presents, bias, scale, local_window_size)
        return [y.transpose(_BY_HEAD).reshape((q.shape[0], count, num_heads * size)), *presents]

    try:
        ends, length = last_places.array.reshape(-1) + 1, int(total.array.item())
    except Unsupported:  # the graph must serve every call, as it must with a context
        cause = "with a context no sample can be padded, so"
        g.expect(last_places, held + count - 1, held + count - 1, f"{cause} seqlens_k")
        g.expect(total, held + count, held + count, f"{cause} total_sequence_length")
        return step(parts, pasts, held, bias)
    if len(ends) != batch or not 0 < ends.min() <= ends.max() <= length or (length > count and ends.min() < count):
        raise KregError(f"seqlens_k is {(ends - 1).tolist()}, which does not fit {count} new tokens of {length}")
    starts = np.maximum(ends - count, 0).tolist()
    if set(starts) == {held}:
        return step(parts, pasts, held, bias)
    samples = []
    for row, start in enumerate(starts):  # each has a cache of its own length, in a buffer that may be longer
        own = [past and _part(g, _part(g, past, 0, row, 1), 2, 0, start) for past in pasts]
        added = bias and _part(g, _part(g, bias, 0, row % bias.shape[0], 1), 3, 0, start + count)
        y, *presents = step([_part(g, x, 0, row, 1) for x in parts], own, start, added)
        room = [(0, 0), (0, 0), (0, max(length, held) - start - count), (0, 0)]
        samples.append([y, *(g.Pad(present, room) for present in presents)])
    return [g.ConcatV2(list(rows), 0) if batch > 1 else rows[0] for rows in zip(*samples, strict=True)]


def _attend(g: Builder, q: Value, presents: list[Value], bias: Value | None, scale: float, window: int) -> Value:
    count, length = q.shape[2], presents[0].shape[2]
    masking: dict[str, Any] = {} if count == 1 else {"causal": True, "causal_offset": length - count}
    if 0 <= window < length:
        firsts = g.counted(count, length - count - window + 1, dtype="int32").reshape((count, 1))
        masking["mask"] = g.GreaterEqual(g.counted(length, dtype="int32"), firsts)
    return g.Attention(q, *presents, bias=bias and bias.astype("float32"), scale=scale, **masking)
