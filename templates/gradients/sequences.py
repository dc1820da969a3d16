"""Gradients of the recurrent layers, through their steps spelled out, and of the Fourier transform."""

from collections.abc import Sequence
from typing import Any

from kreg.graph.builder import Builder, Value
from kreg.passes.gradients import pullback
from kreg.registry import Op

from ..recurrent.op import step
from .expressions import built


class _OnGraph:
    """What `step` computes with, for values of a graph."""

    def __init__(self, g: Builder) -> None:
        self.g = g

    def parts(self, x: Value, count: int) -> list[Value]:
        return self.g.Split(x, -1, num_split=count)

    def product(self, a: Value, b: Value) -> Value:
        return self.g.MatMul(a, b)

    def complement(self, x: Value) -> Value:
        return self.g.Sub(1, x)

    def within(self, x: Value, limit: float) -> Value:
        return self.g.Minimum(self.g.Maximum(x, -limit), limit) if limit else x

    def activated(self, function: Any, x: Value) -> Value:
        if function.name in ("Sigmoid", "Tanh", "Relu"):
            return self.g.call(function.name, x)
        names = {"v": x, "alpha": float(function.alpha), "beta": float(function.beta)}
        return built(self.g, function.expression, names, x.dtype)


def recurrent(
    g: Builder, op: Op, seeds: dict[str, Value | None], wanted: Sequence[str], **names: Any
) -> dict[str, Value]:
    def slices(x: Value | None, axis: int = 0) -> Any:
        return x and g.Unpack(x, num=x.shape[axis], axis=axis)

    def results(*varied: Value) -> list[Value]:
        given: dict[str, Any] = names | dict(zip(wanted, varied, strict=True))
        layer = given | {"r": slices(given["r"]), "bias": slices(given["bias"])}
        layer["peepholes"] = given["peepholes"] and [slices(side) for side in slices(given["peepholes"])]
        hidden, cells, ys = slices(given["h"]), slices(given["c"] or given["h"]), []
        for side, inputs in enumerate(map(slices, slices(given["x"], 2))):
            for t in range(len(inputs))[:: -1 if given["backward"][side] else 1]:
                h, c = step(_OnGraph(g), inputs[t], hidden[side], cells[side], side, layer)
                live = g.Greater(given["lengths"], t).reshape((-1, 1)) if given["lengths"] else None
                news = zip((h, c, h), (hidden[side], cells[side], 0), strict=True)
                hidden[side], cells[side], inputs[t] = (
                    g.SelectV2(live, new, old) if live else new for new, old in news
                )
            ys.append(g.Pack(inputs))
        return [g.Pack(ys, axis=2), g.Pack(hidden), g.Pack(cells)][: len(seeds)]

    return dict(zip(wanted, pullback(g, results, [names[name] for name in wanted], [*seeds.values()]), strict=True))


def fourier(g: Builder, seed: Value, x: Value, inverse: bool, length: int, bins: int) -> Value:
    """The transform's adjoint is the opposite transform, apart from their scales."""
    whole = g.Pad(seed, [*[(0, 0)] * (x.rank - 2), (0, length - bins), (0, 0)])
    return g.Slice(g.Fourier(whole, inverse=not inverse) * (1 / length if inverse else length), [0] * x.rank, x.shape)
