"""Ops that change at most a tensor's shape."""

import math
from collections.abc import Sequence

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import Size, same

from .axes import axis_of, integers, pick_axis, pick_shape, with_extent


def reference(x: Array, y: Tensor) -> Array:
    return x.reshape(y.shape)


def same_shape(x: Tensor) -> Shape:
    return x.shape


def reshape_shape(x: Tensor, shape: Sequence[int] | int) -> Shape:
    wanted = integers((shape,) if isinstance(shape, int | Size) else shape, "shape", least=-1)
    if wanted.count(-1) == 1:
        # Empty axes are left out on both sides, as TensorFlow does, so that the free one is still defined.
        stated = [extent for extent in wanted if extent != -1 and not same(extent, 0)]
        total = math.prod(extent for extent in x.shape if not same(extent, 0) or len(stated) == len(wanted) - 1)
        wanted = with_extent(wanted, wanted.index(-1), total // math.prod(stated))
    if -1 in wanted or math.prod(wanted) != x.size:
        raise KregError(f"the {x.size} elements of {x} do not make the shape {shape}")
    return wanted


def reshape_samples(pick: Picker) -> Sample:
    x = pick_shape(pick)
    return Sample({"x": x}, {"shape": pick.choice("shape", [(-1,), x[::-1], (x[0], -1), (-1, 1, x[-1])])})


def squeeze_shape(x: Tensor, squeeze_dims: Sequence[int]) -> Shape:
    axes = {axis_of(axis, x.rank) for axis in integers(squeeze_dims, "squeeze_dims")}
    if wide := sorted(axis for axis in axes if x.shape[axis] != 1):
        raise KregError(f"axis {wide[0]} of {x} cannot be squeezed, as its extent is not 1")
    return tuple(extent for axis, extent in enumerate(x.shape) if (axes and axis not in axes) or extent != 1)


def squeeze_samples(pick: Picker) -> Sample:
    return Sample({"x": (1, *pick_shape(pick), 1)}, {"squeeze_dims": pick.choice("axes", [(), (0,), (-1,), (0, -1)])})


def expand_shape(x: Tensor, axis: int) -> Shape:
    axis = axis_of(axis, x.rank + 1)
    return (*x.shape[:axis], 1, *x.shape[axis:])


def expand_samples(pick: Picker) -> Sample:
    x = pick_shape(pick, (2, 0, 1, 3))
    return Sample({"x": x}, {"axis": pick_axis(pick, len(x) + 1)})
