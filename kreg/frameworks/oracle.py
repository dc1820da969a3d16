"""Asks tf.raw_ops for an op's definition and results. Answers are cached, so a repeat needs no TensorFlow."""

import atexit
import hashlib
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from kreg.core.case import Array
from kreg.core.digest import digest
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError, suggestion
from kreg.core.process import Child
from kreg.frameworks.process import tensorflow_process, tensorflow_version
from kreg.store.blobs import BlobCache


class Refused(KregError):
    """TensorFlow does not accept these inputs or attributes."""


class Argument(msgspec.Struct):
    name: str
    dtype: str | None  # None where an attribute decides it
    type_attr: str
    is_list: bool


class Attribute(msgspec.Struct):
    name: str
    kind: str
    required: bool
    default: Any
    allowed: list[Any]


class Definition(msgspec.Struct):
    """`attrs` leaves out those that the inputs imply, such as T and N."""

    inputs: list[Argument]
    outputs: list[Argument]
    attrs: list[Attribute]
    type_defaults: dict[str, str]  # for the implied type attributes


class Arguments(msgspec.Struct):
    """How one node's inputs are named."""

    counts: dict[str, int | None]  # how many tensors each argument has, if it is a list
    defaulted: list[str]  # the node's attributes that are at their defaults
    stateful: bool = False  # whether its op has side effects, or runs code

    def named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        rest = iter(inputs)
        return {name: next(rest) if count is None else list(islice(rest, count)) for name, count in self.counts.items()}


_lock = threading.Lock()
_child: Child | None = None


def _ask(key: str, function: Callable[..., Any], name: str, *args: Any) -> bytes:
    global _child
    cache = BlobCache("oracle")
    with _lock:
        if answer := cache.get(key):
            return answer
        if _child is None or not _child.alive:
            _child = tensorflow_process(f"{name} has no `ref` and `shape` in the registry, so it")
            atexit.register(_child.close)
        answer = msgspec.msgpack.encode(_child.call(function, name, *args))
        cache.put(key, answer)
        return answer


def definition(name: str) -> Definition:
    key = digest("definition", 1, name, tensorflow_version())
    answer = msgspec.msgpack.decode(_ask(key, _definition_or_refusal, name), type=Definition | str)
    if isinstance(answer, str):
        raise KregError(answer)
    return answer


def run(name: str, inputs: Mapping[str, Array | Sequence[Array]], attrs: Mapping[str, Any]) -> list[Array]:
    """Inputs go by TensorFlow's argument names; lists among the outputs come back flattened."""
    content = {
        key: [_fingerprint(item) for item in ([value] if isinstance(value, np.ndarray) else value)]
        for key, value in inputs.items()
    }
    answer = msgspec.msgpack.decode(_ask(digest("run", 3, name, content, attrs), _run, name, inputs, attrs))
    if isinstance(answer, str):
        raise Refused(f"tf.raw_ops.{name}: {answer}")
    return [np.frombuffer(data, numpy_dtype(dtype)).reshape(shape) for dtype, shape, data in answer]


def _fingerprint(array: Array) -> tuple[object, ...]:
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()


def _raw_op(name: str) -> Any:
    import tensorflow as tf

    if not hasattr(tf.raw_ops, name):
        remedy = f"an op of your own needs a `ref`, or `kreg test {name} --save-reference`"
        raise KregError(f'TensorFlow has no op "{name}"{suggestion(name, dir(tf.raw_ops))}; {remedy}')
    return getattr(tf.raw_ops, name)


def attr_value(value: Any) -> Any:
    """An AttrValue proto as plain data; None for functions and tensors."""
    import tensorflow as tf

    convert: dict[str, Callable[[Any], Any]] = {
        "s": lambda text: text.decode(errors="replace"),
        "i": int,
        "f": lambda number: float(str(np.float32(number))),  # 0.001, not 0.0010000000474974513
        "b": bool,
        "type": lambda code: tf.as_dtype(code).base_dtype.name,
        "shape": lambda shape: [dim.size for dim in shape.dim],
    }
    kind = value.WhichOneof("value")
    if kind == "list":
        return [function(item) for field, function in convert.items() for item in getattr(value.list, field)]
    return convert[kind](getattr(value, kind)) if kind in convert else None


def implied_attrs(op: Any) -> set[str]:
    """The attributes of an OpDef that follow from its inputs, such as T and N."""
    return {attr for arg in op.input_arg for attr in (arg.type_attr, arg.number_attr, arg.type_list_attr)}


def _keywords(name: str) -> dict[str, str]:
    """tf.raw_ops renames some of an op's inputs and attributes: Mean's reduction_indices is its `axis`."""
    from tensorflow.python.framework import op_def_registry

    parameters, op = list(inspect.signature(_raw_op(name)).parameters), op_def_registry.get(name)
    attrs = [attr for attr in op.attr if attr.name not in implied_attrs(op)]
    attrs.sort(key=lambda attr: attr.HasField("default_value"))
    return dict(zip((item.name for item in (*op.input_arg, *attrs)), parameters, strict=False))


def _definition_or_refusal(name: str) -> Definition | str:
    """As text, so that it is cached too: a user's own op would otherwise start TensorFlow in every command."""
    try:
        return _definition(name)
    except KregError as error:
        return str(error)


def _definition(name: str) -> Definition:
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry

    _raw_op(name)
    op = op_def_registry.get(name)
    implied = implied_attrs(op)

    def argument(arg: Any) -> Argument:
        dtype = tf.as_dtype(arg.type).name if arg.type else None
        return Argument(arg.name, dtype, arg.type_attr, bool(arg.number_attr or arg.type_list_attr))

    attrs = [
        Attribute(
            attr.name,
            attr.type,
            not attr.HasField("default_value"),
            attr_value(attr.default_value),
            attr_value(attr.allowed_values) or [],
        )
        for attr in op.attr
    ]
    return Definition(
        [argument(arg) for arg in op.input_arg],
        [argument(arg) for arg in op.output_arg],
        [attr for attr in attrs if attr.name not in implied],
        {attr.name: attr.default for attr in attrs if attr.name in implied and attr.kind == "type" and attr.default},
    )


def _run(name: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> list[tuple[object, ...]] | str:
    import tensorflow as tf

    keywords = {key: list(value) if isinstance(value, tuple) else value for key, value in attrs.items()}
    keywords |= {key: tf.nest.map_structure(tf.constant, value) for key, value in inputs.items()}
    renamed = _keywords(name)
    keywords = {renamed.get(key, key): value for key, value in keywords.items()}
    try:
        arrays = [np.asarray(output.numpy()) for output in tf.nest.flatten(_raw_op(name)(**keywords))]
    except (tf.errors.OpError, TypeError, ValueError) as error:
        return str(getattr(error, "message", error)).splitlines()[0][:300]
    return [(array.dtype.name, array.shape, array.tobytes()) for array in arrays]
