"""The ops that only fusion produces: LayerNorm, RMSNorm, Gelu, ChannelShuffle and TransposeConcat."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..elementwise.unary import erfc


def _axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise KregError(f"a tensor of {rank} axes has no axis {axis!r}")
    return axis % rank


def layer_norm_shape(x: Tensor, axes: Sequence[int] | int) -> dict[str, Any]:
    """`count` elements make each of `groups` groups. `run` elements in a row are all of one group, or all of others."""
    reduced = sorted({_axis(axis, x.rank) for axis in (axes if isinstance(axes, Sequence) else [axes])})
    if not reduced:
        raise KregError("axes must name at least one axis")
    wide = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    along = not wide or wide[-1] in reduced
    run = 1
    while wide and (wide[-1] in reduced) == along:
        run *= x.shape[wide.pop()]
    count = math.prod(x.shape[axis] for axis in reduced)
    sizes = {"count": count, "groups": x.size // max(count, 1), "along": along, "run": run, "centred": True}
    return {"y": x.shape, "reduced": tuple(reduced), **sizes}


def rms_norm_shape(x: Tensor, axes: Sequence[int] | int) -> dict[str, Any]:
    return layer_norm_shape(x, axes) | {"centred": False}


def rms_norm(x: Array, reduced: tuple[int, ...], epsilon: float) -> Array:
    return x / np.sqrt(np.square(x).mean(reduced, keepdims=True) + epsilon) if x.size else x


def _deviation(x: Array, reduced: tuple[int, ...], epsilon: float) -> Array:
    return np.sqrt(x.var(reduced, keepdims=True) + epsilon)


def layer_norm(x: Array, reduced: tuple[int, ...], epsilon: float) -> Array:
    return (x - x.mean(reduced, keepdims=True)) / _deviation(x, reduced, epsilon) if x.size else x


def layer_norm_magnitude(x: Array, reduced: tuple[int, ...], epsilon: float) -> Array:
    return (np.abs(x) + np.abs(x).mean(reduced, keepdims=True)) / _deviation(x, reduced, epsilon) if x.size else x


def layer_norm_samples(pick: Picker) -> Sample:
    axes = pick.choice("axes", [(-1,), (1, 2), (1, 2, 3), (1, 3), (1,)])
    last = pick.size("channels", most=66, long=1000)
    shape = (pick.size("batch", most=3), pick.size("height", most=9), pick.size("width", most=5), last)
    return Sample({"x": shape}, {"axes": axes, "epsilon": pick.choice("epsilon", [1e-5, 1e-3])})


def gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        return x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


def gelu_samples(pick: Picker) -> Sample:
    shape = (pick.size("rows", most=5), pick.size("last", most=1100))
    return Sample({"x": shape}, {"approximate": pick.choice("approximate", [False, True])})


def shuffle_shape(x: Tensor, groups: int, axis: int) -> dict[str, Any]:
    axis = _axis(axis, x.rank)
    if groups < 1 or x.shape[axis] % groups:
        raise KregError(f"{x.shape[axis]} channels do not make {groups} groups")
    return {"y": x.shape, "C": x.shape[axis], "inner": math.prod(x.shape[axis + 1 :])}


def shuffle(x: Array, groups: int, axis: int, C: int) -> Array:
    return x.take(np.arange(C).reshape(groups, C // groups).T.reshape(-1), axis)


def shuffle_samples(pick: Picker) -> Sample:
    groups, axis = pick.choice("groups", [2, 3, 8, 1]), pick.choice("axis", [-1, 1])
    shape = [pick.size("batch", most=3), pick.size("height", most=9), pick.size("width", most=17)]
    shape[axis] *= groups
    return Sample({"x": tuple(shape)}, {"groups": groups, "axis": axis})


def transpose_concat_shape(x: Sequence[Tensor], perm: Sequence[int], rows: int) -> dict[str, Any]:
    for part in x:
        if sorted(_axis(axis, part.rank) for axis in perm) != list(range(part.rank)):
            raise KregError(f"{perm} is not an order of the axes of {part}")
        if rows < 1 or part.size % rows or part.dtype != x[0].dtype:
            raise KregError(f"each input must have one type and make {rows} whole rows, and {part} does not")
    return {"y": (rows, sum(part.size for part in x) // rows)}


def transpose_concat(x: Sequence[Array], perm: Sequence[int], rows: int) -> Array:
    return np.concatenate([part.transpose(perm).reshape(rows, part.size // rows) for part in x], axis=1)


def transpose_concat_samples(pick: Picker) -> Sample:
    batch, size = pick.size("batch", most=3), pick.size("size", most=9)
    channels = pick.size("channels", most=33)
    parts = [(batch, channels + index, size, index + 1) for index in range(pick.choice("parts", [2, 1, 4]))]
    perm = pick.choice("perm", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 1, 0, 2)])
    return Sample({"x": parts}, {"perm": perm, "rows": batch})
