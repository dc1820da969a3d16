"""Ops that join tensors along an axis, or take one apart."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from .axes import axis_of, integer, integers, one_type, pick_axis, pick_shape, with_extent
from .moves import CopyLoop, Move


def _pieces(whole: Shape, axis: int, extents: Sequence[int], joining: bool) -> list[Move]:
    rows, inner = math.prod(whole[:axis]), math.prod(whole[axis + 1 :])
    moves, pitch = [], whole[axis] * inner
    for index, (extent, start) in enumerate(zip(extents, itertools.accumulate(extents, initial=0), strict=False)):
        run = CopyLoop(extent * inner, 1, 1)
        if joining:
            moves.append(Move.of(f"x{index}", "y", [CopyLoop(rows, run.extent, pitch), run], write_start=start * inner))
        else:
            moves.append(Move.of("x", f"y{index}", [CopyLoop(rows, pitch, run.extent), run], read_start=start * inner))
    return moves


def concat_shape(x: Sequence[Tensor], axis: int) -> dict[str, Any]:
    one_type(*x)
    axis = axis_of(axis, x[0].rank)
    if any(part.rank != x[0].rank or part.shape != with_extent(x[0].shape, axis, part.shape[axis]) for part in x):
        raise KregError(f"the shapes {', '.join(map(str, x))} must differ on axis {axis} only")
    extents = [part.shape[axis] for part in x]
    y = with_extent(x[0].shape, axis, sum(extents))
    return {"y": y, "moves": _pieces(y, axis, extents, joining=True)}


def concat(x: Sequence[Array], axis: int) -> Array:
    return np.concatenate(x, integer(axis, "axis"))


def _pick_extents(pick: Picker, first: int) -> list[int]:
    return pick.choice("pieces", [[first, first], [first, 3], [4, first, 8], [1, 2, first, 5], [first, *[2] * 17]])


def concat_samples(pick: Picker) -> Sample:
    shape = pick_shape(pick, (2, 1, 3, 4))
    axis = pick_axis(pick, len(shape))
    parts = [with_extent(shape, axis % len(shape), extent) for extent in _pick_extents(pick, shape[axis])]
    return Sample({"x": parts}, {"axis": axis})


def concat_row(height: int, width: int, channels: int, added_channels: int, batch: int) -> Sample:
    return Sample({"x": [(batch, height, width, count) for count in (channels, added_channels)]}, {"axis": 3})


def pack_shape(x: Sequence[Tensor], axis: int) -> dict[str, Any]:
    one_type(*x)
    if any(part.shape != x[0].shape for part in x):
        raise KregError(f"its inputs must have one shape, not {', '.join(map(str, x))}")
    axis = axis_of(axis, x[0].rank + 1)
    y = (*x[0].shape[:axis], len(x), *x[0].shape[axis:])
    return {"y": y, "moves": _pieces(y, axis, [1] * len(x), joining=True)}


def pack(x: Sequence[Array], axis: int) -> Array:
    return np.stack(x, axis)


def pack_samples(pick: Picker) -> Sample:
    shape = pick_shape(pick, (2, 0, 1, 3))
    return Sample({"x": [shape] * pick.choice("count", [2, 1, 3, 5])}, {"axis": pick_axis(pick, len(shape) + 1)})


def split_v_shape(x: Tensor, size_splits: Sequence[int], axis: int, num_split: int) -> dict[str, Any]:
    axis = axis_of(axis, x.rank)
    extents = integers(size_splits, "size_splits", integer(num_split, "num_split"), least=-1)
    if -1 in extents:
        extents = with_extent(extents, extents.index(-1), x.shape[axis] - sum(extents) - 1)
    if not extents or any(extent < 0 for extent in extents) or sum(extents) != x.shape[axis]:
        raise KregError(f"size_splits {list(size_splits)} do not add up to the {x.shape[axis]} of axis {axis}")
    y = [with_extent(x.shape, axis, extent) for extent in extents]
    return {"y": y, "moves": _pieces(x.shape, axis, extents, joining=False)}


def split_shape(x: Tensor, axis: int, num_split: int) -> dict[str, Any]:
    extent = x.shape[axis_of(axis, x.rank)]
    if integer(num_split, "num_split") < 1 or extent % num_split:
        raise KregError(f"an axis of {extent} does not split into {num_split} equal parts")
    return split_v_shape(x, (extent // num_split,) * num_split, axis, num_split)


def split(x: Array, y: Sequence[Tensor], axis: int) -> dict[str, list[Array]]:
    axis = integer(axis, "axis")
    return {"y": np.split(x, np.cumsum([part.shape[axis] for part in y])[:-1], axis)}


def split_samples(pick: Picker) -> Sample:
    shape, count = pick_shape(pick, (2, 1, 3, 4)), pick.choice("count", [2, 1, 3, 18])
    axis = pick_axis(pick, len(shape))
    x = with_extent(shape, axis % len(shape), shape[axis] * count)
    return Sample({"x": x}, {"axis": axis, "num_split": count})


def split_v_samples(pick: Picker) -> Sample:
    shape = pick_shape(pick, (2, 1, 3, 4))
    axis = pick_axis(pick, len(shape))
    extents = _pick_extents(pick, shape[axis])
    sizes = with_extent(extents, 1, -1) if pick.choice("inferred", [False, True]) else extents
    x = with_extent(shape, axis % len(shape), sum(extents))
    return Sample({"x": x}, {"size_splits": sizes, "axis": axis, "num_split": len(extents)})


def unpack_shape(x: Tensor, num: int, axis: int) -> dict[str, Any]:
    axis = axis_of(axis, x.rank)
    if num != x.shape[axis] or not num:
        raise KregError(f"num must be the extent of axis {axis} of {x} and at least 1, not {num}")
    y = [x.shape[:axis] + x.shape[axis + 1 :]] * num
    return {"y": y, "moves": _pieces(x.shape, axis, [1] * num, joining=False)}


def unpack(x: Array, axis: int) -> dict[str, list[Array]]:
    return {"y": list(np.moveaxis(x, axis, 0))}


def unpack_samples(pick: Picker) -> Sample:
    shape, count = pick_shape(pick, (2, 1, 3, 4)), pick.choice("count", [2, 1, 3, 5])
    axis = pick_axis(pick, len(shape))
    return Sample({"x": with_extent(shape, axis % len(shape), count)}, {"num": count, "axis": axis})
