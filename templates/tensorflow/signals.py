"""The real Fourier transform, and the ops that take its result apart.

No kernel takes complex tensors. One stands in the graph under the name of the float pairs that hold it, so any op
that is not here refuses it.
"""

from collections.abc import Sequence

from kreg.core.errors import Unsupported
from kreg.core.problem import Tensor
from kreg.graph.builder import Builder, Value

from ..onnx.axes import sliced
from ..onnx.signals import real_inverse, resized

_MARK = "/as complex"


def as_complex(g: Builder, pairs: Value) -> Value:
    return g.declare(g.dense(pairs).name + _MARK, Tensor(pairs.shape[:-1], "complex64"))


def pairs_of(g: Builder, x: Value) -> Value:
    name, found, _ = x.name.rpartition(_MARK)
    if not found or name not in g.graph.tensors:
        raise Unsupported("the only complex tensors that are supported are those of a real Fourier transform")
    return g.value(name)


def spectrum(g: Builder, x: Value, lengths: Sequence[int]) -> Value:
    """Over as many of the last axes as there are lengths."""
    y = g.Fourier(resized(g, x.reshape((*x.shape, 1)), lengths[-1]), onesided=True)
    for axis, length in enumerate(lengths[:-1], x.rank - len(lengths)):
        y = resized(g, y.moveaxis(axis, -2), length)
        y = (g.Fourier(y) if length > 1 else y).moveaxis(-2, axis)
    return as_complex(g, y)


def forward(g: Builder, x: Value, lengths: Value) -> Value:
    return spectrum(g, x, lengths.array.tolist())


def inverse(g: Builder, x: Value, length: Value) -> Value:
    y = real_inverse(g, pairs_of(g, x), length.array.item())
    return y.reshape(y.shape[:-1])


def part(g: Builder, x: Value, *, index: int) -> Value:
    return sliced(g, pairs_of(g, x), [*map(range, x.shape), range(index, index + 1)]).reshape(x.shape)


def magnitude(g: Builder, x: Value) -> Value:
    return g.Sqrt(g.Sum(g.Square(pairs_of(g, x)), [-1]))
