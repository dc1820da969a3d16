"""The registry's `onnx`, `tensorflow`, `tflite` and `gguf` sections: how a format's ops become the registry's.

docs/mappings.md describes the keys.
"""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct

from kreg.cases.captured import kernel_names
from kreg.core.errors import KregError, Unsupported
from kreg.core.expr import Expr
from kreg.core.problem import Quant
from kreg.graph.builder import Builder, Value
from kreg.graph.value import any_open
from kreg.registry import Op, Registry
from kreg.registry.hooks import Hook
from kreg.registry.schema import parse

SECTIONS = ("onnx", "tensorflow", "tflite", "gguf")
# Later versions of an ONNX op may mean something else, so a mapping must opt in to them with `until`.
CHECKED_OPSET = 29


class MappingTable(Struct, frozen=True, forbid_unknown_fields=True):
    op: str | None = None
    hook: str | None = None
    refuse: str | None = None
    attrs: dict[str, str] = {}  # the format's name for an attribute, to the op's; for LiteRT, see below
    given: dict[str, Any] = {}  # fixed keywords for the hook or op
    ignore: tuple[str, ...] = ()
    until: int = CHECKED_OPSET
    # LiteRT's operators go by TensorFlow's argument names, and its `attrs` are expressions over their options.
    inputs: tuple[str, ...] = ("x",)  # in LiteRT's order; "name*" takes them all
    constants: dict[str, str] = {}  # further int32 arguments
    bias: int | None = None  # the position of the bias among the operator's inputs
    constant: bool = False  # the result follows from shapes alone


class OpMapping:
    def __init__(self, registry: Registry, name: str, section: str = "onnx") -> None:
        raw, folder, self.where = registry.sections[section][name]
        self.table = table = parse(raw, MappingTable, self.where)
        is_lite = section == "tflite"
        if not is_lite and (foreign := raw.keys() & {"inputs", "constants", "bias", "constant"}):
            raise KregError(f"{self.where}: `{min(foreign)}` is a key of [tflite] mappings only")
        if sum(map(bool, (table.op, table.hook, table.refuse, table.constant))) != 1:
            raise KregError(f"{self.where}: needs exactly one of `op`, `hook` and `refuse`")
        self.hook = Hook.named(table.hook, folder, f"{self.where}.hook") if table.hook else None
        self.constants = {name: Expr(text, f"{self.where}.constants") for name, text in table.constants.items()}
        self.attrs = {name: Expr(text, f"{self.where}.attrs") for name, text in table.attrs.items() if is_lite}

    def apply(
        self,
        builder: Builder,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
        defaults: Mapping[str, Any],
        facts: Mapping[str, Any],
    ) -> list[Any]:
        """`facts` are the keywords that a hook can ask for beside attributes, such as `outputs`."""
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
        if not all(isinstance(value, Value | list | None) for value in results) or result is None:
            raise KregError(f"{self.where}.hook: must return a value of the graph, or a list of them")
        return results

    def _call_hook(self, hook: Hook, builder: Builder, inputs: Sequence[Value | None], keywords: dict) -> Any:
        hook.require_fixed_sizes(lambda: any_open(inputs))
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


@lru_cache(maxsize=1024)
def mapping_for(registry: Registry, section: str, name: str) -> OpMapping | None:
    return OpMapping(registry, name, section) if name in registry.sections[section] else None


def call_by_tensorflow_names(
    g: Builder,
    op: Op,
    arguments: Mapping[str, Any],
    attrs: Mapping[str, Any],
    output_quant: Quant | None = None,
    names: Sequence[str] = (),
) -> list[Value]:
    """Adds an op whose tensors, parameters among them, go by TensorFlow's argument names."""
    params = {name: arguments[theirs].array for name, theirs in op.table.params.items() if theirs in arguments}
    inputs = op.flatten(kernel_names(op, arguments))
    return list(g.apply(op, inputs, {**attrs, **params}, output_quant, names).values())
