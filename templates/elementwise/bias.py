"""BiasAdd."""

from typing import Any

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..lib import channels


def shape(a: Tensor, b: Tensor, data_format: str) -> dict[str, Any]:
    axis = channels.axis(a.shape, data_format)
    if b.shape != (a.shape[axis],):
        raise KregError(f"the bias must be a vector of {a.shape[axis]} values, one for each channel, not {b}")
    return {"y": a.shape, "b_view": channels.vector_shape(a.shape, axis)}


def reference(a: Array, b: Array, b_view: Shape) -> Array:
    return a + b.reshape(b_view)


def samples(pick: Picker) -> Sample:
    extents, count, data_format = channels.pick_tensor(pick, ranks=[2, 4, 3, 5])
    return Sample({"a": extents, "b": (count,)}, {"data_format": data_format})


def from_row(rows: int, columns: int, batch: int) -> Sample:
    return Sample({"a": (batch * rows, columns), "b": (columns,)})
