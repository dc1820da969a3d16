"""Gradients of matrix products, convolutions, pools and resizes, and of their gradient ops."""

import math
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from kreg.core.window import Window
from kreg.graph.builder import Builder, Value
from kreg.passes.gradients import NoGradient
from kreg.registry import Op

from ..onnx.windows import largest_positions

Labelled = tuple[Value, Sequence[Hashable]]


def _wide(x: Value, labels: Sequence[Hashable]) -> list[Hashable]:
    return [label for label, extent in zip(labels, x.shape, strict=True) if extent != 1]


def contracted(g: Builder, op: str, factors: Sequence[Labelled], like: Value, labels: Sequence[Hashable]) -> Value:
    """The factors' product in the shape of `like`, summed over the labels that it lacks."""
    kept = _wide(like, labels)
    if len(set(kept)) < len(kept):
        raise NoGradient(f"{op} has no gradient for an input that repeats an index")
    letters = dict(zip(dict.fromkeys(x for _, each in factors for x in each), string.ascii_letters, strict=False))
    values = [x.reshape([extent for extent in x.shape if extent != 1]) for x, _ in factors]
    terms = ["".join(letters[label] for label in _wide(*factor)) for factor in factors]
    result = "".join(letters[label] for label in kept if letters.get(label, "-") in "".join(terms))
    while len(terms) > 2:
        later = "".join(x for x in dict.fromkeys(terms[0] + terms[1]) if x in "".join([*terms[2:], result]))
        values[:2], terms[:2] = [g.Einsum(values[:2], equation=f"{terms[0]},{terms[1]}->{later}")], [later]
    y = g.Einsum(values, equation=f"{','.join(terms)}->{result}")
    y = y.reshape([n if letters.get(label, "-") in result else 1 for label, n in zip(labels, like.shape, strict=True)])
    return y if y.shape == like.shape else g.BroadcastTo(y, like.shape)


def _labelled(x: Value, term: str) -> Labelled:
    """The axes of an ellipsis are numbered from its end."""
    before, _, after = term.partition("...")
    return x, [*before, *range(len(before + after) - x.rank, 0), *after]


def einsum(g: Builder, seed: Value, x: Sequence[Value], equation: str) -> dict[str, list[Value]]:
    *terms, result = equation.replace(" ", "").replace("->", ",").split(",")
    *inputs, output = map(_labelled, [*x, seed], [*terms, result])
    return {
        "x": [contracted(g, "Einsum", [output, *inputs[:at], *inputs[at + 1 :]], *inputs[at]) for at in range(len(x))]
    }


def matmul(g: Builder, op: Op, seed: Value, a: Value, b: Value, attrs: dict[str, bool]) -> dict[str, Value]:
    flags = ("transpose_a", "transpose_b") if "transpose_a" in attrs else ("adj_x", "adj_y")
    flip_a, flip_b = (attrs[flag] for flag in flags)

    def product(left: Value, right: Value, *flips: bool) -> Value:
        return g.call(op.name, left, right, **dict(zip(flags, flips, strict=True)))

    of_a = product(b, seed, flip_b, True) if flip_a else product(seed, b, False, not flip_b)
    if b.rank == 2 < a.rank and not flip_a:  # one product over all rows, with no sum after it
        a, seed = (each.reshape((math.prod(each.shape[:-1]), each.shape[-1])) for each in (a, seed))
    return {"a": of_a, "b": product(seed, a, True, flip_a) if flip_b else product(a, seed, not flip_a, False)}


def convolution(g: Builder, op: Op, seed: Value, wanted: Sequence[str], **names: Any) -> dict[str, Value]:
    """A convolution and its two gradient ops each give one of x, w and dy from the other two."""
    forward = op.name.partition("Backprop")[0]
    attrs = {name: value for name, value in names["attrs"].items() if name not in op.table.params}
    x, w, dy = (names[name] if name in op.inputs else seed for name in ("x", "w", "dy"))
    ways = {
        "x": lambda: g.call(f"{forward}BackpropInput", w, dy, x.shape, **attrs),
        "w": lambda: g.call(f"{forward}BackpropFilter", x, dy, w.shape, **attrs),
        "dy": lambda: g.call(forward, x, w, **attrs),
    }
    return {name: ways[name]() for name in wanted}


def max_pool(g: Builder, seed: Value, x: Value, y: Value, attrs: dict[str, Any]) -> Value:
    return g.MaxPoolGrad(x, y, seed, **attrs)


def max_pool_gradient(g: Builder, seed: Value, x: Value, rows: Window, cols: Window, planar: bool) -> dict[str, Any]:
    x, seed = (each.moveaxis(1, 3) if planar else each for each in (x, seed))
    images, height, width, channels = x.shape
    firsts = np.arange(images).reshape(-1, 1, 1, 1) * height * width * channels + np.arange(channels)
    places = largest_positions(g, x, [rows, cols]) * channels + g.constant(firsts, "int64")
    met = g.GatherV2(seed.reshape([seed.size]), places, 0)
    return {"x": None, "pooled": None, "dy": met.moveaxis(3, 1) if planar else met}


def average_pool(g: Builder, seed: Value, x: Value, attrs: dict[str, Any]) -> Value:
    return g.AvgPoolGrad(seed, x.shape, **attrs)


def average_pool_gradient(g: Builder, seed: Value, attrs: dict[str, Any]) -> Value:
    return g.AvgPool(seed, **{name: value for name, value in attrs.items() if name != "input_shape"})


def resize(g: Builder, op: Op, seed: Value, x: Value, align_corners: bool, half_pixel_centers: bool) -> Value:
    original = x if op.name == "ResizeBilinear" else x.shape[1:3]
    return g.call(f"{op.name}Grad", seed, original, align_corners=align_corners, half_pixel_centers=half_pixel_centers)


def resize_gradient(
    g: Builder, op: Op, seed: Value, dy: Value, align_corners: bool, half_pixel_centers: bool
) -> dict[str, Value | None]:
    modes = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return {"dy": g.call(op.name.removesuffix("Grad"), seed, dy.shape[1:3], **modes), "x": None}
