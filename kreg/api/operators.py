"""`kreg.ops.<Op>(...)`: one op, with its best known configuration, in the calling process."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from kreg.api.signatures import Constant, Unusual, first_value, static_key, tensor_key
from kreg.compile.engine import Engine, Entry, Files, engine_for
from kreg.compile.planner import Options
from kreg.core.errors import KregError, suggestion
from kreg.graph.arguments import as_array, keyword_names, split_arguments, typed_inputs
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import grouped_inputs
from kreg.registry import Op
from kreg.runtime.calls import DeviceArray


class Operator:
    """Takes tf.raw_ops' keywords. By position come the inputs, then the parameters that TensorFlow takes as tensors."""

    def __init__(self, engine: Engine, op: Op) -> None:
        self._engine, self._op, self.__name__ = engine, op, op.name
        # For each position and keyword, how its argument enters the cache key.
        kinds = {name: _list_key if name in op.table.lists else tensor_key for name in op.inputs}
        self._readers: dict[object, Callable[[Any, list[Any]], Hashable]] = dict(enumerate(kinds.values()))
        self._readers |= {keyword: kinds[name] for keyword, name in keyword_names(op, {}).items() if name in kinds}

    def __repr__(self) -> str:
        op = self._op
        names = [theirs or name for name, theirs in (op.inputs | op.table.params).items()]
        return f"{op.name}({', '.join([*names, *(f'{name}={value!r}' for name, value in op.attrs.items())])})"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        arrays: list[Any] = []
        keywords.pop("name", None)
        try:
            entry = self._engine.find(self._key(args, keywords, arrays))
        except Unusual:
            entry = None
        if entry is None:
            return self._first_call(args, keywords)
        return entry.note(entry.call(arrays))

    def _key(self, args: tuple[Any, ...], keywords: dict[str, Any], arrays: list[Any]) -> Hashable:
        key: list[Hashable] = [self._op]
        for slot, value in (*enumerate(args), *keywords.items()) if args else keywords.items():
            reader = self._readers.get(slot)
            key += slot, reader(value, arrays) if reader else static_key(value)
        return tuple(key)

    def _first_call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        op = self._op
        if traced := first_value([*args, *keywords.values()]):
            return traced.builder.call(op.name, *args, **keywords)
        names = keyword_names(op, keywords)
        self._readers |= {
            keyword: tensor_key for keyword in keywords.keys() - self._readers if names.get(keyword) in op.inputs
        }
        inputs, _ = split_arguments(op, args, keywords)
        given = op.flatten(inputs)
        typed = typed_inputs(op, given, (DeviceArray, Constant))
        # Numbers are compiled in, unless the call has nothing else to run on.
        varying = [name for name, value in given.items() if not isinstance(value, Constant | bool | int | float)]
        plain = (
            given | {name: typed[name] for name in varying} if varying else {k: np.asarray(v) for k, v in typed.items()}
        )
        grouped = grouped_inputs(op, plain)
        positions = dict(enumerate(op.inputs))
        args = tuple(grouped.get(positions[index]) if index in positions else arg for index, arg in enumerate(args))
        keywords = {keyword: grouped.get(names.get(keyword, ""), value) for keyword, value in keywords.items()}
        arrays: list[Any] = []
        key = self._key(args, keywords, arrays)
        entry = self._engine.find(key) or self._build(key, args, keywords, arrays)
        return entry.note(entry.call(arrays))

    def _build(self, key: Hashable, args: tuple[Any, ...], keywords: dict[str, Any], arrays: list[Any]) -> Entry:
        op, builder = self._op, Builder(self._engine.registry)
        given = [*args, *keywords.values()]
        # Weights from the host are packed on every call, so they can have the kernels that were tuned for constants.
        repack = all(type(array) is np.ndarray for array in arrays) and not any(isinstance(v, Constant) for v in given)
        names: dict[Any, str] = dict(enumerate(op.inputs)) | keyword_names(op, keywords)

        def traced(slot: int | str, value: Any) -> Any:
            if slot in self._readers and isinstance(value, list | tuple):
                return [traced(slot, item) for item in value]
            if slot not in self._readers or not isinstance(value, np.ndarray | DeviceArray):
                return value
            dtype = as_array(np.empty(0, value.dtype), f"{op.name}: {op.inputs[names[slot]] or names[slot]}").dtype
            tensor = builder.input(f"input{len(builder.graph.inputs)}", value.shape, dtype.name)
            if repack and names[slot] in op.table.weights:
                builder.graph.tensors[tensor.name] = replace(tensor.tensor, const=True)
            return tensor

        inputs = [traced(*pair) for pair in enumerate(args)]
        result = builder.call(op.name, *inputs, **{slot: traced(slot, value) for slot, value in keywords.items()})
        outputs: list[Value] = []
        arrange = arrangement(result, outputs)
        graph = builder.finish({str(index): value for index, value in enumerate(outputs)})
        return self._engine.build(
            key, graph, arrays, Options(self._engine.precision, False, separate_ports=True), arrange
        )


def _list_key(values: Any, arrays: list[Any]) -> Hashable:
    if not isinstance(values, list | tuple):
        raise Unusual
    return tuple([tensor_key(value, arrays) for value in values])


def arrangement(result: Any, outputs: list[Value]) -> Callable[[list[Any]], Any]:
    """Appends the Values in `result` to `outputs`. The function puts their arrays in the same places."""
    if isinstance(result, Value):
        outputs.append(result)
        index = len(outputs) - 1
        return lambda arrays: arrays[index]
    if isinstance(result, dict):
        named = {key: arrangement(item, outputs) for key, item in result.items()}
        return lambda arrays: {key: part(arrays) for key, part in named.items()}
    if isinstance(result, list | tuple):
        kind, parts = list if isinstance(result, list) else tuple, [arrangement(item, outputs) for item in result]
        return lambda arrays: kind([part(arrays) for part in parts])
    raise KregError(f"a fused function must return results of kreg.ops on its arguments, not {type(result).__name__}")


class Ops:
    """Every op of the registry, by its name or an alias, in any letter case."""

    def __init__(self, make_engine: Callable[[], Engine]) -> None:
        self._make_engine = make_engine
        self._engine: Engine | None = None

    def using(self, *, registry: Files = None, device: str | None = None, precision: str = "fp32") -> "Ops":
        """The same, with other registry files, another device or another precision."""
        engine = engine_for(registry, device, precision)
        _ = engine.registry
        return Ops(lambda: engine)

    def _ready(self) -> Engine:
        self._engine = self._engine or self._make_engine()
        return self._engine

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise AttributeError(name)
        engine = self._ready()
        op = engine.registry.find(name)
        if op is None:
            raise AttributeError(f'the registry has no op "{name}"{suggestion(name, engine.registry.ops)}')
        return vars(self).setdefault(name, Operator(engine, op))

    def __dir__(self) -> list[str]:
        return ["using", *self._ready().registry.ops]


ops = Ops(engine_for)
