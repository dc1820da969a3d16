"""Checks of host-valued arguments, and shapes for samples."""

from collections.abc import Sequence
from typing import Any, cast

from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker
from kreg.core.size import Size


def integer(value: Any, name: str) -> int:
    """TensorFlow takes a vector of one wherever it takes a scalar."""
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    if not isinstance(value, int | Size):
        raise KregError(f"{name} must be one integer, not {value!r}")
    return cast(int, value)  # an open size does a number's arithmetic


def integers(values: Any, name: str, count: int | None = None, least: int | None = None) -> Shape:
    if not isinstance(values, tuple) or not all(isinstance(value, int | Size) for value in values):
        raise KregError(f"{name} must be a list of integers, not {values!r}")
    if count is not None and len(values) != count:
        raise KregError(f"{name} must have {count} values, not {list(values)}")
    if least is not None and any(value < least for value in values):
        raise KregError(f"{name} must have no value below {least}, not {list(values)}")
    return values


def pairs(values: Any, name: str, count: int) -> list[Shape]:
    """Amounts before and after each of `count` axes."""
    if not isinstance(values, tuple) or len(values) != count:
        raise KregError(f"{name} must have {count} pairs, not {values!r}")
    return [integers(pair, f"each pair of {name}", 2, least=0) for pair in values]


def axis_of(value: Any, rank: int, name: str = "axis") -> int:
    axis = integer(value, name)
    if not -rank <= axis < rank:
        raise KregError(f"{name} is {axis}, outside the {rank} axes")
    return axis % rank


def one_type(*tensors: Tensor) -> None:
    dtypes = sorted({tensor.dtype for tensor in tensors})
    if len(dtypes) > 1:
        raise KregError(f"its inputs must have one type, not {' and '.join(dtypes)}")


def scalar(tensor: Tensor, name: str) -> None:
    if tensor.size != 1:
        raise KregError(f"{name} must be a scalar, not {tensor}")


def with_extent(shape: Sequence[int], axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def pick_shape(pick: Picker, ranks: Sequence[int] = (2, 1, 3, 4, 5), long: int = 4100) -> Shape:
    rank, last = pick.choice("rank", ranks), pick.size("last", most=66, long=long)
    return (*(pick.size(f"axis{axis}", most=2 if last > 66 else 9) for axis in range(rank - 1)), last)[:rank]


def pick_axis(pick: Picker, rank: int) -> int:
    axis = pick.choice("axis", [rank - 1, 0, rank // 2])
    return axis - rank if pick.choice("from_end", [False, True]) else axis
