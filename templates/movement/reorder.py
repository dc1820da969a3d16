"""Ops that reorder or repeat the elements of one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from .axes import axis_of, integer, integers, pick_axis, pick_shape
from .moves import Swap, dense, gathered


def _permuted(extents: Shape, order: Sequence[int]) -> dict[str, Any]:
    strides = dense(extents)
    moves = gathered([extents[axis] for axis in order], [strides[axis] for axis in order])
    return {"moves": moves, "swap": Swap.of(moves[0])}


def transpose_shape(x: Tensor, perm: Sequence[int]) -> dict[str, Any]:
    order = [axis_of(axis, x.rank, "an entry of perm") for axis in integers(perm, "perm", x.rank)]
    if len(set(order)) != x.rank:
        raise KregError(f"perm must name each axis once, not {list(perm)}")
    return {"y": tuple(x.shape[axis] for axis in order)} | _permuted(x.shape, order)


def transpose(x: Array, perm: Sequence[int]) -> Array:
    return x.transpose(perm)


def transpose_samples(pick: Picker) -> Sample:
    orders = [(1, 0), (0, 2, 1), (0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3), (2, 1, 0), (3, 0, 4, 2, 1), (0, 1)]
    perm = pick.choice("perm", orders)
    shape = [pick.size(f"axis{axis}", most=5) for axis in range(len(perm))]
    shape[perm[-1]], shape[-1] = pick.size("written", long=1100), pick.size("read", long=1100)
    return Sample({"x": tuple(shape)}, {"perm": perm})


def transpose_row(rows: int, columns: int, batch: int, inner: int = 1) -> Sample:
    """Swaps rows and columns, whose cells have `inner` elements."""
    if inner != 1:
        return Sample({"x": (batch, rows, columns, inner)}, {"perm": (0, 2, 1, 3)})
    return Sample({"x": (batch, rows, columns)}, {"perm": (0, 2, 1)})


def reverse_shape(x: Tensor, axis: Sequence[int]) -> dict[str, Any]:
    axes = {axis_of(each, x.rank) for each in integers(axis, "axis")}
    if len(axes) != len(axis):
        raise KregError(f"axis must name no axis twice, not {list(axis)}")
    reads = [-stride if each in axes else stride for each, stride in enumerate(x.strides)]
    start = sum((x.shape[each] - 1) * x.strides[each] for each in axes)
    return {"y": x.shape, "moves": gathered(x.shape, reads, start)}


def reverse(x: Array, axis: Sequence[int]) -> Array:
    return np.flip(x, tuple(axis))


def reverse_samples(pick: Picker) -> Sample:
    x = pick_shape(pick)
    choices = [(pick_axis(pick, len(x)),), tuple(range(0, len(x), 2)), tuple(range(len(x)))]
    return Sample({"x": x}, {"axis": pick.choice("axes", choices)})


def tile_shape(x: Tensor, multiples: Sequence[int]) -> dict[str, Any]:
    axes = list(zip(integers(multiples, "multiples", x.rank, least=0), x.shape, strict=True))
    extents = [extent for pair in axes for extent in pair]
    reads = [read for stride in x.strides for read in (0, stride)]
    return {"y": tuple(times * extent for times, extent in axes), "moves": gathered(extents, reads)}


def tile(x: Array, multiples: Sequence[int]) -> Array:
    return np.tile(x, multiples)


def tile_samples(pick: Picker) -> Sample:
    x = pick_shape(pick, (2, 1, 3, 4))
    return Sample({"x": x}, {"multiples": [pick.choice(f"times{axis}", [1, 2, 3, 4]) for axis in range(len(x))]})


def broadcast_shape(x: Tensor, shape: Sequence[int]) -> dict[str, Any]:
    y = integers(shape, "shape", least=0)
    own = (1,) * (len(y) - x.rank) + x.shape
    if len(own) > len(y) or any(extent not in (1, wanted) for extent, wanted in zip(own, y, strict=True)):
        raise KregError(f"{x} does not broadcast to {list(y)}")
    reads = [0 if extent == 1 else stride for extent, stride in zip(own, dense(own), strict=True)]
    return {"y": y, "moves": gathered(y, reads)}


def broadcast(x: Array, y: Tensor) -> Array:
    return np.broadcast_to(x, y.shape)


def broadcast_samples(pick: Picker) -> Sample:
    y = pick_shape(pick)
    alternate = tuple(extent if axis % 2 else 1 for axis, extent in enumerate(y))
    return Sample({"x": pick.choice("x", [y[-1:], (), (*y[:-1], 1), alternate])}, {"shape": y})


def _image(x: Tensor, block_size: int, data_format: str) -> tuple[int, int, int, int]:
    """Batch, height, width and channels."""
    if data_format not in ("NHWC", "NCHW"):
        raise Unsupported(f"data_format must be NHWC or NCHW, not {data_format}")
    if x.rank != 4 or integer(block_size, "block_size") < 2:
        raise KregError(f"it needs an input of 4 axes and a block_size of 2 or more, not {x} and {block_size}")
    n, h, w, c = (x.shape[data_format.index(letter)] for letter in "NHWC")
    return n, h, w, c


def depth_to_space_shape(x: Tensor, block_size: int, data_format: str) -> dict[str, Any]:
    n, h, w, channels = _image(x, block_size, data_format)
    c, left_over = divmod(channels, block_size**2)
    if left_over:
        raise KregError(f"{channels} channels do not make whole blocks of {block_size} x {block_size}")
    if data_format == "NCHW":
        moved = _permuted((n, block_size, block_size, c, h, w), (0, 3, 4, 1, 5, 2))
        return {"y": (n, c, h * block_size, w * block_size)} | moved
    moved = _permuted((n, h, w, block_size, block_size, c), (0, 1, 3, 2, 4, 5))
    return {"y": (n, h * block_size, w * block_size, c)} | moved


def space_to_depth_shape(x: Tensor, block_size: int, data_format: str) -> dict[str, Any]:
    n, height, width, c = _image(x, block_size, data_format)
    if height % block_size or width % block_size:
        raise KregError(f"an image of {height} x {width} does not make whole blocks of {block_size} x {block_size}")
    h, w = height // block_size, width // block_size
    if data_format == "NCHW":
        moved = _permuted((n, c, h, block_size, w, block_size), (0, 3, 5, 1, 2, 4))
        return {"y": (n, c * block_size**2, h, w)} | moved
    moved = _permuted((n, h, block_size, w, block_size, c), (0, 1, 3, 2, 4, 5))
    return {"y": (n, h, w, c * block_size**2)} | moved


def _channels_last(array: Array, data_format: str) -> Array:
    return np.moveaxis(array, 1, 3) if data_format == "NCHW" else array


def depth_to_space(x: Array, y: Tensor, block_size: int, data_format: str) -> Array:
    result = np.empty(y.shape, x.dtype)
    for index, part in enumerate(np.split(_channels_last(x, data_format), block_size**2, axis=3)):
        row, col = divmod(index, block_size)
        _channels_last(result, data_format)[:, row::block_size, col::block_size] = part
    return result


def space_to_depth(x: Array, block_size: int, data_format: str) -> Array:
    image, offsets = _channels_last(x, data_format), range(block_size)
    result = np.concatenate([image[:, row::block_size, col::block_size] for row in offsets for col in offsets], axis=3)
    return np.moveaxis(result, 3, 1) if data_format == "NCHW" else result


def _block_sample(pick: Picker, to_space: bool) -> Sample:
    block, data_format = pick.choice("block", [2, 3, 4]), pick.choice("format", ["NHWC", "NHWC", "NCHW"])
    side, depth = (1, block**2) if to_space else (block, 1)
    extents = {"N": pick.size("batch", most=3), "C": pick.size("channels", most=34) * depth}
    extents |= {"H": pick.size("height", most=9) * side, "W": pick.size("width", most=18) * side}
    shape = tuple(extents[letter] for letter in data_format)
    return Sample({"x": shape}, {"block_size": block, "data_format": data_format})


def depth_to_space_samples(pick: Picker) -> Sample:
    return _block_sample(pick, to_space=True)


def space_to_depth_samples(pick: Picker) -> Sample:
    return _block_sample(pick, to_space=False)
