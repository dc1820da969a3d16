"""Reads a call in the style of tf.raw_ops: which arguments are tensors, and which are attributes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kreg.cases.references import tensorflow_names
from kreg.core.case import Array
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.errors import KregError, suggestion
from kreg.registry import Op

# Arguments that tf.raw_ops calls something else than op definitions, and so registries, do.
_RENAMED = dict.fromkeys(("reduction_indices", "dimension", "dim", "split_dim", "squeeze_dims"), "axis")
_RENAMED |= {"t": "x", "e": "y"}


def is_on_device(value: Any) -> bool:
    """Whether it is a pyopencl array. Asking by its class would load the OpenCL drivers."""
    return hasattr(type(value), "with_queue")


def split_arguments(op: Op, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Inputs by kernel name, and attributes. By position come the inputs, then the `params`."""
    slots = [*op.inputs, *op.table.params]
    if len(args) > len(slots):
        raise KregError(f"{op.name} takes {len(slots)} argument(s) by position, not {len(args)}")
    given = dict(zip(slots, args, strict=False))
    known = keyword_names(op, keywords)
    for keyword, value in keywords.items():
        if keyword == "name" or keyword in op.table.ignore:
            continue
        if keyword not in known:
            theirs = [op.inputs[name] or name for name in op.inputs] + [*op.table.params.values(), *op.attrs]
            hint = suggestion(keyword, theirs) or f"; it takes {', '.join(theirs)}"
            raise KregError(f'{op.name} has no argument "{keyword}"{hint}')
        if known[keyword] in given:
            raise KregError(f'{op.name} was given "{keyword}" twice')
        given[known[keyword]] = value
    inputs = {name: given.pop(name) for name in op.inputs if name in given}
    inputs = {name: value for name, value in inputs.items() if value is not None}
    for name in op.table.lists:
        if name in inputs and not (isinstance(inputs[name], list | tuple) and inputs[name]):
            raise KregError(f"{op.name}: {op.inputs[name] or name} must be a list of one or more arrays")
    if missing := [op.inputs[name] or name for name in op.inputs if name not in (*inputs, *op.table.optional)]:
        raise KregError(f"{op.name} needs the input {', '.join(missing)}")
    return inputs, {name: _attribute(value) for name, value in given.items() if value is not None}


def keyword_names(op: Op, keywords: Mapping[str, Any]) -> dict[str, str]:
    """Keyword to kernel name. TensorFlow's names win where the two clash."""
    known = {name: name for name in (*op.attrs, *op.inputs, *op.table.params)}
    known |= {theirs: name for name, theirs in (op.inputs | op.table.params).items() if theirs}
    known = {_RENAMED[theirs]: name for theirs, name in known.items() if theirs in _RENAMED} | known
    strange = [keyword for keyword in keywords if keyword not in (*known, *op.table.ignore, "name")]
    if strange and not all(op.inputs.values()):
        try:
            known |= {theirs: name for name, theirs in tensorflow_names(op).items()}
        except KregError:
            # Without TensorFlow its names are unknown, but a lone input cannot be mistaken.
            if len(op.inputs) == len(strange) == 1:
                known[strange[0]] = next(iter(op.inputs))
    return known


def _attribute(value: Any) -> Any:
    """Types become their names, and tensors become arrays."""
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if hasattr(value, "as_numpy_dtype"):
        return value.name
    if is_on_device(value):
        return value.get()
    return np.asarray(value) if hasattr(value, "__array__") else value


def is_literal(value: Any) -> bool:
    """Python numbers and lists of them have no type of their own."""
    return isinstance(value, bool | int | float | list | tuple)


def as_array(value: Any, what: str, dtype: str | None = None) -> Array:
    """A supported array. Python numbers take `dtype`, or else float32 or int32."""
    if is_on_device(value):
        raise KregError(f"{what} is a pyopencl array, and here it must be on the host; fetch it with .get()")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise KregError(f"{what} is not an array: {error}") from None
    if is_literal(value) and array.dtype.name in ("float64", "int64"):
        wanted = dtype or ("float32" if array.dtype.kind == "f" else "int32")
        with np.errstate(all="ignore"):
            converted = array.astype(numpy_dtype(wanted))
        if not DTYPES[wanted].is_float and (converted != array).any():
            raise KregError(f"{what} has values that {wanted} cannot hold")
        return converted
    if array.dtype.name == "float64":
        raise KregError(f"{what} is float64, and kernels compute in float32; convert it with .astype(np.float32)")
    if array.dtype.name not in DTYPES:
        raise KregError(f"{what} has the type {array.dtype.name}; the types are {', '.join(DTYPES)}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def typed_inputs(op: Op, flat: Mapping[str, Any], own_types: tuple[type, ...]) -> dict[str, Any]:
    """Makes arrays of all but instances of `own_types`. Python numbers take the type of the other inputs."""

    def what(name: str) -> str:
        return f"{op.name}: {op.inputs.get(name) or name}"

    typed: dict[str, Any] = {
        name: value if isinstance(value, own_types) else as_array(value, what(name))
        for name, value in flat.items()
        if not is_literal(value)
    }
    types = [str(value.dtype) for name, value in typed.items() if name not in op.table.input_dtypes]
    for name, value in flat.items():
        if name not in typed:
            typed[name] = as_array(value, what(name), op.table.input_dtypes.get(name, types[0] if types else None))
    return {name: typed[name] for name in flat}
