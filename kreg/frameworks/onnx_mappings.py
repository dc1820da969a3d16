"""The registry's `onnx` section: how each ONNX op becomes the registry's ops. docs/onnx.md describes the keys."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.onnx_builder import Builder, Value
from kreg.registry import Registry
from kreg.registry.hooks import Hook
from kreg.registry.schema import parse

# Later versions of an op may mean something else, so a mapping must opt in to them with `until`.
CHECKED_OPSET = 29


class MappingTable(Struct, frozen=True, forbid_unknown_fields=True):
    op: str | None = None
    hook: str | None = None
    refuse: str | None = None
    attrs: dict[str, str] = {}  # the ONNX attribute's name to the op's
    given: dict[str, Any] = {}  # fixed keywords for the hook or op
    ignore: tuple[str, ...] = ()
    until: int = CHECKED_OPSET


class OpMapping:
    def __init__(self, registry: Registry, name: str) -> None:
        raw, folder, self.where = registry.sections["onnx"][name]
        self.table = table = parse(raw, MappingTable, self.where)
        if sum(map(bool, (table.op, table.hook, table.refuse))) != 1:
            raise KregError(f"{self.where}: needs exactly one of `op`, `hook` and `refuse`")
        self.hook = Hook.named(table.hook, folder, f"{self.where}.hook") if table.hook else None

    def apply(
        self,
        builder: Builder,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        defaults: Mapping[str, Any],
        facts: Mapping[str, int],
    ) -> list[Value]:
        """`facts` are the keywords that a hook can ask for beside attributes: `opset` and `outputs`."""
        table = self.table
        if table.refuse:
            raise Unsupported(table.refuse)
        parameters = self.hook.parameters if self.hook else {}
        handled = {name for name, x in parameters.items() if x.kind is x.KEYWORD_ONLY} | table.attrs.keys()
        for name, value in attrs.items():
            if name not in (*handled, *table.ignore) and not (
                name in defaults and np.array_equal(value, defaults[name])
            ):
                raise Unsupported(f"the attribute {name} = {value!r:.60} is not handled")
        keywords = {name: value for name, value in {**defaults, **attrs, **facts}.items() if name in handled}
        if self.hook:
            result = self._call_hook(self.hook, builder, inputs, keywords | table.given)
        else:
            op = builder.registry.op(str(table.op))
            if len(inputs) != len(op.inputs) or None in inputs:
                raise KregError(f"it needs {len(op.inputs)} input(s)")
            renamed = {table.attrs[name]: value for name, value in keywords.items()}
            result = builder.call(op.name, *inputs, **renamed | table.given)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(value, Value) for value in results):
            raise KregError(f"{self.where}.hook: must return a value of the graph, or a list of them")
        return results

    def _call_hook(self, hook: Hook, builder: Builder, inputs: Sequence[Value | None], keywords: dict) -> Any:
        try:
            inspect.signature(hook.function).bind(builder, *inputs, **keywords)
        except TypeError as error:
            raise Unsupported(f"its inputs and attributes do not fit {hook.name}(): {error}") from None
        try:
            return hook.function(builder, *inputs, **keywords)
        except (KregError, MemoryError):
            raise
        except Exception as error:  # most often a node that breaks its op's rules
            raise KregError(f"{hook.where} cannot translate it: {type(error).__name__}: {error}") from error
