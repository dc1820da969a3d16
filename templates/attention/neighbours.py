"""Rewrites that take the ops on either side of an Attention into its loads and stores."""

from typing import Any

import numpy as np

from kreg.graph.builder import Builder, Value

from ..fusion.products import merged
from ..fusion.strided import Strided
from ..fusion.tracing import Readers, Reading, earliest, is_reshape, named_sizes, rebuilt, reshaped


def transpose_into_attention(g: Builder, result: Value, x: Value, readers: Readers) -> Value | None:
    """The results are stored where the transpose would have put them."""
    attended = x
    while is_reshape(g, attended) and readers(attended) == 1:
        (attended,) = attended.inputs.values()
    if attended.op != "Attention" or readers(attended) > 1 or not x.size:
        return None
    moved = Strided.dense(result.shape).permuted(np.argsort([axis % x.rank for axis in result.attrs["perm"]]).tolist())
    places = named_sizes(g, attended)["results"].through(moved)
    return (
        reshaped(g, rebuilt(g, attended, y_view=places.attribute), result.shape)
        if places and places.step == 1
        else None
    )


def _reading(g: Builder, reader: Value, key: str, source: Value) -> dict[str, Any]:
    """Arguments that make `reader` take its input `key` from where `source`, which has the same values, first lay."""
    found = earliest(g, Reading(source, Strided.of(source.tensor, reader.attrs[f"{key}_view"], key)))
    return {key: found.source, f"{key}_view": found.view.attribute}


def merge_projections(g: Builder, result: Value, readers: Readers) -> Value | None:
    """Queries, keys and values that come from one input take one product, and are read out of its columns."""
    takers = {key: (x, "x") if x.op == "Rotary" else (result, key) for key, x in result.inputs.items() if key in "qkv"}
    sources = {key: taker.inputs[name] for key, (taker, name) in takers.items()}
    alone = [
        x
        for key, x in sources.items()
        if readers(x) == 1 and (takers[key][0] == result or readers(takers[key][0]) == 1)
    ]
    columns, changes = merged(g, alone, readers), dict[str, Any]()
    for key, (taker, name) in takers.items():
        if sources[key] in columns:
            arguments = _reading(g, taker, name, columns[sources[key]])
            if taker != result:
                if Strided(*arguments["x_view"]).shape != taker.shape:
                    return None
                arguments = {key: rebuilt(g, taker, **arguments)}
            changes |= arguments
    return rebuilt(g, result, **changes) if changes else None
