"""`kreg.fuse`: a function of `kreg.ops` calls, run as one fused graph."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from kreg.api.operators import arrangement
from kreg.api.signatures import Constant, first_value, static_key, tensor_key
from kreg.compile.engine import Engine, Entry, Files, engine_for
from kreg.compile.planner import Options
from kreg.core.errors import KregError
from kreg.graph.arguments import as_array
from kreg.graph.builder import Builder, Value
from kreg.runtime.calls import DeviceArray


def fuse(
    function: Callable[..., Any] | None = None,
    /,
    *,
    registry: Files = None,
    device: str | None = None,
    precision: str = "fp32",
) -> Any:
    """Traces `function` once for each set of shapes, types and non-array arguments. Also a decorator."""
    if function is None:
        return functools.partial(fuse, registry=registry, device=device, precision=precision)
    if not callable(function):
        raise KregError("fuse takes a function, as in kreg.fuse(lambda a, b: kreg.ops.Relu(kreg.ops.MatMul(a, b)))")
    engine = engine_for(registry, device, precision)

    @functools.wraps(function)
    def fused(*args: Any, **keywords: Any) -> Any:
        if first_value([*args, *keywords.values()]):  # called by another fused function
            return function(*args, **keywords)
        arrays: list[Any] = []
        key = (fused, _key(args, arrays), _key(keywords, arrays))
        entry = engine.find(key) or _build(engine, key, function, args, keywords, arrays)
        return entry.note(entry.call(arrays))

    return fused


def _is_array(value: Any) -> bool:
    foreign = hasattr(value, "__array__") and not isinstance(value, Constant | type)
    return foreign or isinstance(value, DeviceArray)


def _key(value: Any, arrays: list[Any]) -> Hashable:
    if isinstance(value, DeviceArray | Constant):
        return tensor_key(value, arrays)
    if isinstance(value, list | tuple):
        return list, *[_key(item, arrays) for item in value]
    if isinstance(value, dict):
        return dict, *[(name, _key(item, arrays)) for name, item in value.items()]
    return tensor_key(as_array(value, "an argument"), arrays) if _is_array(value) else static_key(value)


def _build(
    engine: Engine, key: Hashable, function: Callable[..., Any], args: Any, keywords: Any, arrays: list[Any]
) -> Entry:
    builder, remaining = Builder(engine.registry), iter(arrays)

    def traced(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(traced, value))
        if isinstance(value, dict):
            return {name: traced(item) for name, item in value.items()}
        if isinstance(value, Constant):
            return builder.constant(value)
        if not _is_array(value):
            return value
        array = next(remaining)
        dtype = as_array(np.empty(0, array.dtype), "an argument").dtype
        return builder.input(f"argument {len(builder.graph.inputs) + 1}", array.shape, dtype.name)

    outputs: list[Value] = []
    arrange = arrangement(function(*traced(args), **traced(keywords)), outputs)
    if any(value.builder is not builder for value in outputs):
        raise KregError("a fused function returned a tensor that was kept from an earlier call")
    graph = builder.finish({str(index): value for index, value in enumerate(outputs)})
    return engine.build(key, graph, arrays, Options(engine.precision, separate_ports=True), arrange)
