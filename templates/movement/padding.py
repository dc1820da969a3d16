"""Ops that pad or crop, and those that fill a whole tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from .axes import integers, one_type, pairs, pick_shape, scalar
from .moves import CopyLoop, Edge, Move, dense, loops_over

Pairs = Sequence[Sequence[int]]
_AMOUNTS = [(1, 1), (0, 0), (0, 1), (3, 0), (2, 5), (0, 0)]


def _padded(x: Tensor, paddings: Pairs, rule: Any) -> dict[str, Any]:
    amounts = pairs(paddings, "paddings", x.rank)
    y = tuple(extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True))
    loops, edges = loops_over(y, x.strides), list[Edge]()
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            loops[axis] = CopyLoop(y[axis], 0, loops[axis].write, edge=len(edges))
            edges.append(Edge(rule, -before, x.shape[axis], x.strides[axis]))
    return {"y": y, "moves": [Move.of("x", "y", loops, edges=edges)]}


def pad_shape(x: Tensor, paddings: Pairs, value: Tensor | None = None) -> dict[str, Any]:
    if value:
        scalar(value, "constant_values")
        one_type(x, value)
    return _padded(x, paddings, "fill")


def pad(x: Array, paddings: Pairs, value: Array | None = None) -> Array:
    return np.pad(x, paddings, constant_values=0 if value is None else value.item()) if x.ndim else x


def pad_samples(pick: Picker) -> Sample:
    x = pick_shape(pick, (2, 1, 3, 4))
    return Sample({"x": x}, {"paddings": [pick.choice(f"pad{axis}", _AMOUNTS) for axis in range(len(x))]})


def pad_row(height: int, width: int, channels: int, before: int, after: int, batch: int) -> Sample:
    paddings = [(0, 0), (before, after), (before, after), (0, 0)]
    return Sample({"x": (batch, height, width, channels)}, {"paddings": paddings})


def pad_v2_samples(pick: Picker) -> Sample:
    sample = pad_samples(pick)
    return Sample({**sample.inputs, "value": ()}, sample.attrs)


def mirror_shape(x: Tensor, paddings: Pairs, mode: str) -> dict[str, Any]:
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise KregError(f'mode is "{mode}"; it must be REFLECT or SYMMETRIC')
    for extent, pair in zip(x.shape, pairs(paddings, "paddings", x.rank), strict=True):
        if max(pair) > max(extent - (mode == "REFLECT"), 0):
            raise KregError(f"an axis of {extent} is too short for a {mode} padding of {max(pair)}")
    return _padded(x, paddings, mode.lower())


def mirror(x: Array, paddings: Pairs, mode: str) -> Array:
    return np.pad(x, paddings, "reflect" if mode == "REFLECT" else "symmetric") if x.ndim else x


def mirror_samples(pick: Picker) -> Sample:
    x, mode = pick_shape(pick, (2, 1, 3, 4)), pick.choice("mode", ["REFLECT", "SYMMETRIC"])
    paddings = [
        [min(amount, extent - (mode == "REFLECT")) for amount in pick.choice(f"pad{axis}", _AMOUNTS)]
        for axis, extent in enumerate(x)
    ]
    return Sample({"x": x}, {"paddings": paddings, "mode": mode})


def _blocks(x: Tensor, block_shape: Sequence[int]) -> Shape:
    blocks = integers(block_shape, "block_shape", least=1)
    if x.rank <= len(blocks):
        raise KregError(f"{x} has too few axes for a batch and the block_shape {list(blocks)}")
    return blocks


def _batch_move(space: Shape, batched: Shape, blocks: Shape, amounts: Sequence[Shape], to_batch: bool) -> Move:
    """Walks the batched tensor in order: by place in the block, image, block, and the remaining axes."""
    count, strides = len(blocks), dense(space)
    extents = (*blocks, space[0], *batched[1:])
    in_space = (*[0] * count, strides[0], *[0] * count, *strides[1 + count :])
    sides = (in_space, dense(extents)) if to_batch else (dense(extents), in_space)
    loops, edges = loops_over(extents, *sides), []
    for axis, block in enumerate(blocks):
        edges.append(Edge("fill" if to_batch else "crop", -amounts[axis][0], space[1 + axis], strides[1 + axis]))
        for index, step in ((axis, 1), (count + 1 + axis, block)):
            loops[index] = CopyLoop(extents[index], loops[index].read, loops[index].write, axis, step)
    return Move.of("x", "y", loops, edges=edges)


def space_to_batch_shape(x: Tensor, block_shape: Sequence[int], paddings: Pairs) -> dict[str, Any]:
    blocks = _blocks(x, block_shape)
    amounts = pairs(paddings, "paddings", len(blocks))
    y = [x.shape[0] * math.prod(blocks), *x.shape[1:]]
    for axis, (block, pair) in enumerate(zip(blocks, amounts, strict=True), 1):
        y[axis], left_over = divmod(x.shape[axis] + sum(pair), block)
        if left_over:
            raise KregError(f"axis {axis} of {x}, padded by {list(pair)}, does not make whole blocks of {block}")
    return {"y": tuple(y), "moves": [_batch_move(x.shape, tuple(y), blocks, amounts, to_batch=True)]}


def batch_to_space_shape(x: Tensor, block_shape: Sequence[int], crops: Pairs) -> dict[str, Any]:
    blocks = _blocks(x, block_shape)
    amounts = pairs(crops, "crops", len(blocks))
    if x.shape[0] % math.prod(blocks):
        raise KregError(f"a batch of {x.shape[0]} does not make whole blocks of {list(blocks)}")
    y = [x.shape[0] // math.prod(blocks), *x.shape[1:]]
    for axis, (block, pair) in enumerate(zip(blocks, amounts, strict=True), 1):
        y[axis] = x.shape[axis] * block - sum(pair)
    return {"y": tuple(y), "moves": [_batch_move(tuple(y), x.shape, blocks, amounts, to_batch=False)]}


def _phases(blocks: Sequence[int]) -> list[tuple[slice, ...]]:
    """For each place in a block, the index that takes it from every block."""
    return [(slice(None), *map(slice, place, [None] * len(blocks), blocks)) for place in np.ndindex(*blocks)]


def space_to_batch(x: Array, block_shape: Sequence[int], paddings: Pairs) -> Array:
    padded = np.pad(x, [(0, 0), *paddings, *[(0, 0)] * (x.ndim - 1 - len(paddings))])
    return np.concatenate([padded[phase] for phase in _phases(block_shape)])


def batch_to_space(x: Array, y: Tensor, block_shape: Sequence[int], crops: Pairs) -> Array:
    grown = [extent * block for extent, block in zip(x.shape[1:], block_shape, strict=False)]
    whole = np.empty((y.shape[0], *grown, *y.shape[1 + len(grown) :]), x.dtype)
    for phase, part in zip(_phases(block_shape), np.split(x, math.prod(block_shape)), strict=True):
        whole[phase] = part
    kept = (slice(before, extent - after) for extent, (before, after) in zip(grown, crops, strict=True))
    return whole[:, *kept]


def _pick_blocks(pick: Picker) -> tuple[Shape, list[Shape], Shape]:
    """A block shape, the amounts to pad or crop, and the batched tensor's shape for one place in the block."""
    blocks = pick.choice("blocks", [(2, 2), (3,), (1, 4), (3, 2), (2, 1, 2)])
    amounts: list[Shape] = [pick.choice(f"pad{axis}", _AMOUNTS) for axis in range(len(blocks))]
    spatial = [pick.size(f"axis{axis}", most=9) + sum(amounts[axis]) // block for axis, block in enumerate(blocks)]
    rest = (pick.size("channels", most=34),) if pick.choice("has_channels", [True, True, False]) else ()
    return blocks, amounts, (pick.size("batch", most=3), *spatial, *rest)


def space_to_batch_samples(pick: Picker) -> Sample:
    blocks, amounts, part = _pick_blocks(pick)
    spatial = [part[1 + axis] * block - sum(amounts[axis]) for axis, block in enumerate(blocks)]
    return Sample({"x": (part[0], *spatial, *part[1 + len(blocks) :])}, {"block_shape": blocks, "paddings": amounts})


def batch_to_space_samples(pick: Picker) -> Sample:
    blocks, amounts, part = _pick_blocks(pick)
    return Sample({"x": (part[0] * math.prod(blocks), *part[1:])}, {"block_shape": blocks, "crops": amounts})


def filled(shape: Shape) -> dict[str, Any]:
    return {"y": shape, "moves": [Move.of(None, "y", [CopyLoop(math.prod(shape), 0, 1)])]}


def fill_shape(value: Tensor, dims: Sequence[int]) -> dict[str, Any]:
    scalar(value, "value")
    return filled(integers(dims, "dims", least=0))


def fill(value: Array, y: Tensor) -> Array:
    return np.full(y.shape, value.item(), value.dtype)


def fill_samples(pick: Picker) -> Sample:
    return Sample({"value": ()}, {"dims": pick_shape(pick, (1, 0, 2, 4))})


def zeros_shape(x: Tensor) -> dict[str, Any]:
    return filled(x.shape)


def zeros(x: Array) -> Array:
    return np.zeros_like(x)
