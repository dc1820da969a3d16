"""Lets a cache take new keys from where they were computed, and Attention read them where they lie in it."""

from collections.abc import Iterator

from kreg.graph.builder import Builder, Value

from ..fusion.examples import Maker
from ..fusion.strided import Strided
from ..fusion.tracing import Reading, named_sizes, origins, rebuilt


def _first_place(g: Builder, source: Value, view: Strided) -> Reading:
    """The earliest tensor that has the view's elements, in the same shape and in rows that are as easy to read."""
    *_, first = (
        one
        for one in origins(g, Reading(source, view))
        if len(one.view.shape) == len(view.shape) and one.view.step <= view.step and one.view.run >= min(view.run, 8)
    )
    return first


def update_through_view(g: Builder, result: Value, update: Value) -> Value | None:
    first = _first_place(g, update, named_sizes(g, result)["source"])
    return None if first.source == update else rebuilt(g, result, update=first.source, update_view=first.view.attribute)


def attend_through_views(g: Builder, result: Value) -> Value | None:
    changes = dict[str, object]()
    for key in "qkv":
        source = result.inputs[key]
        view = Strided.of(source.tensor, result.attrs[f"{key}_view"], key)
        first = _first_place(g, source, view)
        if first.source != source:
            changes |= {key: first.source, f"{key}_view": first.view.attribute}
    return rebuilt(g, result, **changes) if changes else None


def cached(g: Builder, activation: Maker) -> Iterator[Value]:
    k, v = (g.Slice(activation((2, 2, 9, 8)), (0, 0, 0, 0), (2, 2, 7, 8)) for _ in "kv")
    yield g.Attention(g.Transpose(activation((2, 3, 4, 8)), (0, 2, 1, 3)), k, v, causal=True, causal_offset=4)


def updated(g: Builder, activation: Maker) -> Iterator[Value]:
    new = g.Transpose(g.Slice(activation((2, 3, 6, 8)), (0, 0, 2, 0), (2, 3, 4, 8)), (0, 2, 1, 3))
    yield g.UpdateSlice(activation((2, 4, 9, 8)), new, axis=2, start=5)
