"""Ops that take their positions from a tensor on the device."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from .axes import axis_of, integer, one_type, pick_axis, pick_shape, scalar


def _check_indices(indices: Tensor) -> None:
    if "int" not in indices.dtype:
        raise KregError(f"the indices must be integers, not {indices.dtype}")


def _pick_indices(pick: Picker, leading: Shape = ()) -> Tensor:
    own = pick.choice("indices", [(pick.size("count", most=34),), (), (3, 5)])
    return Tensor((*leading, *own), pick.choice("index_type", ["int32", "int64"]))


def gather_shape(x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0) -> dict[str, Any]:
    """x is seen as batches x outer x extent x inner, and the indices as batches x picks."""
    _check_indices(indices)
    axis = axis_of(axis, x.rank)
    shared = integer(batch_dims, "batch_dims") + (indices.rank if batch_dims < 0 else 0)
    if not 0 <= shared <= min(axis, indices.rank) or x.shape[:shared] != indices.shape[:shared]:
        raise KregError(f"{x} and the indices {indices} do not share {batch_dims} batch_dims before axis {axis}")
    return {
        "y": (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]),
        "batches": math.prod(x.shape[:shared]),
        "outer": math.prod(x.shape[shared:axis]),
        "extent": x.shape[axis],
        "inner": math.prod(x.shape[axis + 1 :]),
        "picks": math.prod(indices.shape[shared:]),
    }


def gather(x: Array, indices: Array, y: Tensor, batches: int, outer: int, extent: int, inner: int, picks: int) -> Array:
    """An index outside the axis gives zeros, as on TensorFlow's GPUs."""
    table = np.pad(x.reshape(batches, outer, extent, inner), ((0, 0), (0, 0), (0, 1), (0, 0)))
    rows = np.where((indices >= 0) & (indices < extent), indices.astype(np.int64), extent)
    return np.take_along_axis(table, rows.reshape(batches, 1, picks, 1), axis=2).reshape(y.shape)


def gather_v2_samples(pick: Picker) -> Sample:
    x = pick_shape(pick, (2, 1, 3, 4))
    axis = pick_axis(pick, len(x))
    shared = min(pick.choice("batch_dims", [0, 1, 2]), axis % len(x))
    return Sample({"x": x, "indices": _pick_indices(pick, x[:shared])}, {"axis": axis, "batch_dims": shared})


def gather_row(entries: int, columns: int, lookups: int, batch: int) -> Sample:
    """An embedding table's look-up."""
    return Sample({"x": (entries, columns), "indices": (batch, lookups)}, {"axis": 0})


def gather_samples(pick: Picker) -> Sample:
    return Sample({"x": pick_shape(pick, (2, 1, 3)), "indices": _pick_indices(pick)})


def one_hot_shape(indices: Tensor, on: Tensor, off: Tensor, depth: int, axis: int) -> dict[str, Any]:
    _check_indices(indices)
    scalar(on, "on_value")
    scalar(off, "off_value")
    one_type(on, off)
    axis, extent = axis_of(axis, indices.rank + 1), integer(depth, "depth")
    y = (*indices.shape[:axis], extent, *indices.shape[axis:])
    return {"y": y, "extent": extent, "inner": math.prod(indices.shape[axis:])}


def one_hot(indices: Array, on: Array, off: Array, extent: int, axis: int) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(extent), on.reshape(()), off.reshape(())), -1, axis)


def one_hot_samples(pick: Picker) -> Sample:
    indices = _pick_indices(pick)
    attrs = {"depth": pick.size("depth", long=1000), "axis": pick.choice("axis", [-1, 0, indices.rank // 2])}
    return Sample({"indices": indices, "on": (), "off": ()}, attrs)


def segment_sum_shape(x: Tensor, indices: Tensor, num_segments: int) -> dict[str, Any]:
    _check_indices(indices)
    if x.shape[: indices.rank] != indices.shape:
        raise KregError(f"the shape of the data ({x}) must start with that of the segment_ids ({indices})")
    extent, row = integer(num_segments, "num_segments"), x.shape[indices.rank :]
    return {"y": (extent, *row), "extent": extent, "inner": math.prod(row)}


def segment_sum(x: Array, indices: Array, y: Tensor, extent: int) -> Array:
    total, kept = np.zeros(y.shape, x.dtype), (indices >= 0) & (indices < extent)
    np.add.at(total, indices[kept], x[kept])
    return total


def segment_sum_samples(pick: Picker) -> Sample:
    indices = _pick_indices(pick)
    x = (*indices.shape, *pick_shape(pick, (1, 0, 2)))
    return Sample({"x": x, "indices": indices}, {"num_segments": pick.size("segments", most=9)})
