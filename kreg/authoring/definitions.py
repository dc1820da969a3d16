"""Holds an entry's inputs and attributes to TensorFlow's definition of its op."""

import math
from collections.abc import Iterator
from typing import Any

from kreg.core.errors import suggestion
from kreg.core.problem import freeze
from kreg.frameworks.oracle import Definition
from kreg.registry import Op


def disagreements(op: Op, definition: Definition) -> Iterator[str]:
    yield from _tensors(op, definition)
    yield from _attributes(op, definition)


def _tensors(op: Op, definition: Definition) -> Iterator[str]:
    theirs = {arg.name: arg for arg in definition.inputs}
    listed = ", ".join(theirs)
    if not all(op.inputs.values()):
        if len(op.inputs) + len(op.table.params) != len(theirs):
            yield f"{op.where}: has {len(op.inputs)} input(s), and TensorFlow's has {listed}; name them with `inputs`"
        return
    for key, names in (("inputs", op.inputs), ("params", op.table.params)):
        for own, name in names.items():
            if name not in theirs:
                hint = suggestion(name, theirs) or f"; it has {listed}"
                yield f'{op.where}.{key}: TensorFlow\'s op has no input "{name}"{hint}'
            elif key == "inputs" and theirs[name].is_list != (own in op.table.lists):
                yield f'{op.where}.lists: "{name}" is {"a" if theirs[name].is_list else "no"} list in TensorFlow'
    for name in theirs:
        if name not in (*op.inputs.values(), *op.table.params.values(), *op.table.ignore):
            yield f'{op.where}: TensorFlow\'s op also has the input "{name}"; add it to `inputs` or `params`'
    if len(op.table.outputs) > len(definition.outputs):
        yield f"{op.where}.outputs: lists {len(op.table.outputs)}, and TensorFlow's op has {len(definition.outputs)}"


def _attributes(op: Op, definition: Definition) -> Iterator[str]:
    theirs = {attr.name: attr for attr in definition.attrs}
    for name, value in op.attrs.items():
        attr = theirs.get(name)
        if attr is None:
            hint = suggestion(name, theirs) or f"; it has {', '.join(theirs) or 'none'}"
            yield f'{op.where}.attrs: TensorFlow\'s op has no attribute "{name}"{hint}'
        elif attr.default is not None and not _same(value, freeze(attr.default)):
            yield f"{op.where}.attrs: {name} defaults to {value!r}, and in TensorFlow to {attr.default!r}"
        elif attr.allowed and not attr.kind.startswith("list") and value not in attr.allowed:
            yield f"{op.where}.attrs: {name} is {value!r}, and TensorFlow allows {', '.join(map(str, attr.allowed))}"
    for name, attr in theirs.items():
        if name not in op.attrs and name not in op.table.ignore:
            default = "which has no default" if attr.required else f"by default {attr.default!r}"
            remedy = "add it to `attrs`, or to `ignore` if it cannot change the result"
            yield f'{op.where}: TensorFlow\'s op also has the attribute "{name}" ({attr.kind}, {default}); {remedy}'


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=1e-6)  # TensorFlow keeps floats in 32 bits
    return a == b
