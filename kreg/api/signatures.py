"""Keys for cached calls: the shapes and types of arrays, and the values of everything else."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.graph.arguments import as_array
from kreg.graph.builder import Value
from kreg.runtime.calls import DeviceArray


class Constant:
    """A snapshot of an array. Calls that are given the same Constant upload and pack it once."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<kreg constant: {self.dtype} {self.shape}>"


def constant(array: Any) -> Constant:
    """Marks weights that will not change, so that they are uploaded and packed once. Takes a copy."""
    snapshot = as_array(array.get() if isinstance(array, DeviceArray) else array, "the constant").copy()
    snapshot.flags.writeable = False
    return Constant(snapshot)


class Unusual(Exception):
    """The arguments must be put in order before they have a key."""


def tensor_key(value: Any, arrays: list[Any]) -> Hashable:
    """For an argument that may hold arrays, which are appended to `arrays`."""
    kind = type(value)
    if kind is DeviceArray:
        arrays.append(value)
        return value.shape, value.dtype, value.strides, value.queue
    if kind is np.ndarray and value.dtype.isnative:
        arrays.append(value)
        return value.shape, value.dtype
    if kind is Constant or value is None:
        return value
    if kind is float or kind is int or kind is bool:
        return repr(value)  # tells 1 from 1.0 and True, and 0.0 from -0.0
    if isinstance(value, DeviceArray):
        arrays.append(value)
        return value.shape, value.dtype, value.strides, value.queue
    raise Unusual


def static_key(value: Any) -> Hashable:
    """For an argument whose value is compiled in."""
    if type(value) is str or type(value) is bool:
        return value
    if isinstance(value, Value):
        raise Unusual
    if isinstance(value, int | float) or (isinstance(value, list | tuple) and all(type(v) is int for v in value)):
        return (repr(value),)
    if isinstance(value, list | tuple):
        return list, *map(static_key, value)
    if isinstance(value, DeviceArray):
        value = value.get()
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.shape, array.dtype, array.tobytes()
    return value if isinstance(value, Hashable) else (repr(value),)


def first_value(values: Any) -> Value | None:
    """A tensor of a function that is being traced, if the arguments hold one."""
    for value in values:
        found = first_value(value[:1024]) if isinstance(value, list | tuple) else value
        if isinstance(found, Value):
            return found
    return None
