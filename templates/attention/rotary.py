"""Rotary position embedding, and the rewrites that find it."""

from dataclasses import replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import broadcast_shapes
from kreg.graph.builder import Builder, Value

from ..fusion.strided import Strided
from ..fusion.tracing import Reading, origins


def shape(x: Tensor, cosines: Tensor, sines: Tensor, x_view: Any) -> dict[str, Any]:
    source = Strided.of(x, x_view, "x_view")
    if len(source.shape) < 2 or source.shape[-1] % 2 or source.step != 1:
        raise KregError(f"x must have rows of an even number of adjacent elements, not the shape {source.shape}")
    for name, table in {"cos": cosines, "sin": sines}.items():
        Strided.dense(table.shape).broadcast(source.shape, name)
        if table.dtype != x.dtype:
            raise KregError(f"{name} is {table.dtype} and x is {x.dtype}; they must have one type")
    return {"y": source.shape, "source": source, "half": source.shape[-1] // 2}


def _partners(x: Array, interleaved: bool) -> Array:
    half = x.shape[-1] // 2
    pairs = x.reshape(*x.shape[:-1], *((half, 2) if interleaved else (2, half)))
    first, second = np.moveaxis(pairs, -1 if interleaved else -2, 0)
    return np.stack([-second, first], -1 if interleaved else -2).reshape(x.shape)


def rotated(x: Array, cosines: Array, sines: Array, interleaved: bool) -> Array:
    return x * cosines + _partners(x, interleaved) * sines


def rotated_sizes(x: Array, cosines: Array, sines: Array, interleaved: bool) -> Array:
    """As `rotated`, but neither term cancels the other."""
    return np.abs(x * cosines) + np.abs(_partners(x, interleaved) * sines)


def reference(x: Array, cosines: Array, sines: Array, source: Strided, interleaved: bool) -> Array:
    return rotated(source.of_array(x), cosines, sines, interleaved)


def magnitude(x: Array, cosines: Array, sines: Array, source: Strided, interleaved: bool) -> Array:
    return rotated_sizes(source.of_array(x), cosines, sines, interleaved)


def samples(pick: Picker) -> Sample:
    tokens, heads, size = pick.size("tokens", most=40), pick.size("heads", most=3), 2 * pick.size("half", most=65)
    table = pick.choice("table", [(tokens, 1, size), (2, tokens, 1, size), (size,)])
    attrs: dict[str, Any] = {"interleaved": pick.choice("interleaved", [False, True])}
    x: tuple[int, ...] = (2, tokens, heads, size)
    if pick.choice("view", [False, True]):
        attrs["x_view"] = (size, x, Strided.dense((2, tokens, heads + 2, size)).strides)
        x = (2 * tokens, (heads + 2) * size)
    return Sample({"x": x, "cosines": table, "sines": table}, attrs)


def _paired(g: Builder, first: Value, second: Value, interleaved: bool) -> Reading | None:
    """The rows whose halves, or even and odd elements, these are."""
    if first.rank < 2:
        return None
    half, step = first.shape[-1], 2 if interleaved else 1
    others = {(one.source, one.view) for one in origins(g, Reading.whole(second))}
    for one in list(origins(g, Reading.whole(first)))[::-1]:
        view = one.view
        beside = replace(view, start=view.start + (1 if interleaved else half))
        if view.shape == first.shape and view.strides[-1] == step and (one.source, beside) in others:
            return Reading(one.source, Strided(view.start, (*view.shape[:-1], 2 * half), (*view.strides[:-1], 1)))
    return None


def _rotary(g: Builder, rows: Reading, cos: Value, sin: Value, interleaved: bool) -> Value | None:
    shape = rows.view.shape
    if any(broadcast_shapes(table.shape, shape) != shape for table in (cos, sin)):
        return None
    return g.Rotary(rows.source, cos, sin, interleaved=interleaved, x_view=rows.view.attribute)


def rotated_half(g: Builder, x: Value, cos: Value, sin: Value, joined: Value, parts: list[Value]) -> Value | None:
    """x cos + [-second, first] sin"""
    interleaved = joined.op == "Pack"
    if len(parts) != 2 or parts[0].op != "Neg" or joined.attrs["axis"] % joined.rank != joined.rank - 1:
        return None
    rows = _paired(g, parts[1], parts[0].inputs["x"], interleaved)
    if not rows or not any(_same_elements(one, rows) for one in origins(g, Reading.whole(x))):
        return None
    return _rotary(g, rows, cos, sin, interleaved)


def _same_elements(first: Reading, second: Reading) -> bool:
    def key(view: Strided) -> tuple:
        return view.start, view.shape, [stride for n, stride in zip(view.shape, view.strides, strict=True) if n > 1]

    return first.source == second.source and key(first.view) == key(second.view)


def rotated_pairs(g: Builder, result: Value, parts: list[Value]) -> Value | None:
    """[first cos - second sin, first sin + second cos]"""
    if [part.op for part in parts] != ["Sub", "AddV2"] or result.attrs["axis"] % result.rank != result.rank - 1:
        return None
    terms = [term for part in parts for term in part.inputs.values()]
    if any(term.op != "Mul" or term.shape != parts[0].shape for term in terms):
        return None
    left, right, *added = (list(term.inputs.values()) for term in terms)
    for first, cos in (left, left[::-1]):
        for second, sin in (right, right[::-1]):
            fits = {frozenset(term) for term in added} == {frozenset((first, sin)), frozenset((second, cos))}
            whole = all(table.shape[-1:] == first.shape[-1:] for table in (cos, sin))
            if fits and whole and (rows := _paired(g, first, second, False)):
                return _rotary(g, rows, g.ConcatV2([cos, cos], -1), g.ConcatV2([sin, sin], -1), False)
    return None
