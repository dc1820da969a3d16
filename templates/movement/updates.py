"""UpdateSlice, which writes over a part of a tensor where it lies."""

from typing import Any

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..fusion.strided import Strided
from .axes import axis_of, one_type, pick_axis, pick_shape, with_extent
from .moves import Move, loops_over


def shape(x: Tensor, update: Tensor, axis: int, start: int, update_view: Any) -> dict[str, Any]:
    one_type(x, update)
    source, axis = Strided.of(update, update_view, "update_view"), axis_of(axis, x.rank)
    if len(source.shape) != x.rank or source.shape != with_extent(x.shape, axis, source.shape[axis]):
        raise KregError(f"update has the shape {list(source.shape)}, and must match x, {x}, but for axis {axis}")
    stop = start + source.shape[axis]
    if start < 0 or stop > x.shape[axis]:
        raise KregError(f"the update would lie from {start} to {stop} on axis {axis}, outside x, which is {x}")
    loops = loops_over(source.shape, source.strides, x.strides)
    return {
        "y": x.shape,
        "changed": (*[slice(None)] * axis, slice(start, stop)),
        "source": source,
        "moves": [Move.of("update", "y", loops, source.start, start * x.strides[axis])],
    }


def reference(x: Array, update: Array, source: Strided, changed: tuple[slice, ...]) -> Array:
    y = x.copy()
    y[changed] = source.of_array(update)
    return y


def samples(pick: Picker) -> Sample:
    part = pick_shape(pick)
    axis = pick_axis(pick, len(part))
    before, after = pick.choice("margins", [(3, 2), (0, 5), (4, 0), (0, 0)])
    inputs = {"x": with_extent(part, axis % len(part), before + part[axis] + after), "update": part}
    attrs: dict[str, Any] = {"axis": axis, "start": before}
    if pick.choice("view", [False, True]):
        inputs["update"] = (*part[:-1], 2 * part[-1])
        attrs["update_view"] = (part[-1], part, Tensor(inputs["update"]).strides)
    return Sample(inputs, attrs)
