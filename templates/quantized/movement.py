"""Quantised ConcatV2, Pad and ResizeBilinear. Other ops that move data use their ordinary kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Quant, Tensor
from kreg.core.sample import Picker, Sample

from . import picks
from .fixedpoint import grid


def concat_shape(x: list[Tensor], axis: int, output_quant: Quant | None) -> dict[str, Any]:
    """`tables[i]` takes input i to the output's scale; it is None for an input that has that scale already."""
    first = x[0]
    if not -first.rank <= axis < first.rank:
        raise KregError(f"axis {axis} does not fit the input {first}")
    axis %= first.rank
    if len({(part.dtype, part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in x}) > 1:
        raise KregError(f"the inputs {', '.join(map(str, x))} must have one type, and differ only along axis {axis}")
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in x), *first.shape[axis + 1 :])
    target = grid(Tensor(shape, first.dtype, quant=output_quant), "the output")
    tables = []
    for source in (grid(part, "each input") for part in x):
        factor = source.scale * (np.float32(1) / target.scale)
        steps = source.codes.astype(np.float32) * factor + np.float32(-source.zero) * factor
        tables.append(None if source == target else target.nearest(steps).tolist())
    runs = [math.prod(part.shape[axis:]) for part in x]
    return {"y": shape, "tables": tables, "runs": runs, "lowest": target.low}


def concat(x: list[Array], axis: int, tables: list[list[int] | None], lowest: int) -> Array:
    parts = zip(x, tables, strict=True)
    return np.concatenate([np.array(t)[part.astype(int) - lowest] if t else part for part, t in parts], axis)


def concat_samples(pick: Picker) -> Sample:
    shape = picks.any_shape(pick)
    axis = pick.choice("axis", [len(shape) - 1, 0, -1, len(shape) // 2])
    first = picks.activations(pick, "x", shape)
    parts = [first]
    for index in range(pick.choice("others", [1, 2, 0])):
        extents = list(shape)
        extents[axis] = pick.size(f"extent{index}", most=18)
        quant = pick.choice(f"quant{index}", [first.quant, picks.quant(pick, 0.0271, 11)])
        parts.append(Tensor(tuple(extents), pick.dtype, quant=quant))
    return Sample({"x": parts}, {"axis": axis}, first.quant)


def pad_shape(x: Tensor, paddings: Sequence[Sequence[int]], output_quant: Quant | None) -> dict[str, Any]:
    if np.shape(paddings) != (x.rank, 2) or np.min(paddings) < 0:
        raise KregError(f"paddings must be {x.rank} pairs, none negative, not {paddings}")
    shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, paddings, strict=True))
    grid(x, "the input")
    return {"y": shape, "fill": grid(Tensor(shape, x.dtype, quant=output_quant), "the output").zero}


def pad(x: Array, paddings: Sequence[Sequence[int]], fill: int) -> Array:
    return np.pad(x, paddings, constant_values=fill)


def pad_samples(pick: Picker) -> Sample:
    x = picks.activations(pick, "x", picks.any_shape(pick))
    paddings = [pick.choice(f"pad{axis}", [(0, 0), (1, 1), (0, 2), (3, 0)]) for axis in range(x.rank)]
    return Sample({"x": x}, {"paddings": paddings}, x.quant)


def _samples_along(size: int, out: int, exact: bool, op: dict[str, Any]) -> tuple[list[int], list[int], list[Any]]:
    """For each output, its two inputs and the second one's weight: in 1024ths if `exact`, else a float32."""
    span, steps = (size - 1, out - 1) if op["align_corners"] and out > 1 else (size, out)
    positions: Array
    if exact:
        scale, unit = (1024 * span + steps // 2) // steps, 1024
        positions = np.arange(out) * scale + (scale // 2 - 512 if op["half_pixel_centers"] else 0)
    else:
        offset, unit = np.float32(op["half_pixel_centers"] / 2), 1
        positions = (np.arange(out, dtype=np.float32) + offset) * (np.float32(span) / np.float32(steps)) - offset
    low, high = (np.clip(nearest(positions / unit), 0, size - 1).astype(int) for nearest in (np.floor, np.ceil))
    return low.tolist(), high.tolist(), (positions - (low * unit).astype(positions.dtype)).tolist()


def resize_shape(x: Tensor, size: Sequence[int], **op: Any) -> dict[str, Any]:
    """LiteRT interpolates int8 in fixed point, and uint8 in float32."""
    if x.rank != 4 or np.shape(size) != (2,) or min(*size, *x.shape[1:3]) < 1:
        raise KregError(f"it takes an input of 4 axes and 2 positive sizes, not {x} and {size}")
    if op["align_corners"] and op["half_pixel_centers"]:
        raise KregError("align_corners and half_pixel_centers exclude each other")
    if grid(x, "the input") != grid(Tensor((), x.dtype, quant=op["output_quant"]), "the output"):
        raise Unsupported("the input and the output must have the same scale and zero point")
    exact = x.dtype == "int8"
    down, across = (_samples_along(x.shape[1 + axis], size[axis], exact, op) for axis in (0, 1))
    return {"y": (x.shape[0], *size, x.shape[3]), "down": down, "across": across, "exact": exact}


def resize(x: Array, down: tuple[list[Any], ...], across: tuple[list[Any], ...], exact: bool) -> Array:
    dtype, unit = ("int64", 1024) if exact else ("float32", 1)
    lower, right = np.array(down[2], dtype)[:, None, None], np.array(across[2], dtype)[:, None]
    total = np.zeros((), dtype)
    for cols, col_weight in ((across[0], unit - right), (across[1], right)):
        for rows, row_weight in ((down[0], unit - lower), (down[1], lower)):
            total = total + x[:, rows][:, :, cols].astype(dtype) * row_weight * col_weight
    return np.sign(total) * ((np.abs(total) + 2**19) >> 20) if exact else (total + 0.5).astype(np.int64)


def resize_samples(pick: Picker) -> Sample:
    shape = (pick.size("batch", most=2), pick.size("height", 18), pick.size("width", 18), pick.size("channels", 18))
    size = pick.choice("size", [(2 * shape[1], 2 * shape[2]), (13, 31), (1, 5), (7, 1)])
    mode = pick.choice("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
    x = picks.activations(pick, "x", shape)
    return Sample({"x": x}, {"size": size, **mode}, x.quant)
