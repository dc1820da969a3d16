"""Where a tensor keeps its channels under each of TensorFlow's data formats."""

from collections.abc import Sequence
from typing import TypeVar

from kreg.core.errors import KregError
from kreg.core.problem import Shape
from kreg.core.sample import Picker

T = TypeVar("T")


def first(data_format: str) -> bool:
    """Whether the channels come before the spatial axes."""
    if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
        raise KregError(f'data_format is "{data_format}"; it must be NHWC or NCHW')
    return data_format[1] == "C"


def axis(shape: Shape, data_format: str) -> int:
    if len(shape) < 2:
        raise KregError(f"the input must have at least 2 axes, not the shape {shape}")
    return 1 if first(data_format) else len(shape) - 1


def vector_shape(shape: Shape, channel_axis: int) -> Shape:
    """The shape in which one value for each channel broadcasts against `shape`."""
    return (shape[channel_axis], *(1 for _ in shape[channel_axis + 1 :]))


def to_nhwc(values: Sequence[T], data_format: str, per_axis: int = 1) -> tuple[T, ...]:
    """Reorders a shape or an attribute that is given in `data_format`'s order."""
    if not first(data_format):
        return tuple(values)
    return (*values[:per_axis], *values[2 * per_axis :], *values[per_axis : 2 * per_axis])


def from_nhwc(values: Sequence[T], data_format: str, per_axis: int = 1) -> tuple[T, ...]:
    if not first(data_format):
        return tuple(values)
    return (*values[:per_axis], *values[-per_axis:], *values[per_axis:-per_axis])


def pick_format(pick: Picker) -> str:
    return pick.choice("data_format", ["NHWC", "NHWC", "NCHW"])


def pick_tensor(pick: Picker, ranks: Sequence[int]) -> tuple[Shape, int, str]:
    """A shape, its number of channels and its data format."""
    data_format, count = pick_format(pick), pick.size("channels", long=1024)
    others = [pick.size(f"axis{index}", most=5 if index < 2 else 9) for index in range(pick.choice("rank", ranks) - 1)]
    return from_nhwc((*others, count), data_format), count, data_format
