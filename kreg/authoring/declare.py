"""Writes the entry for an op that the registry lacks, from TensorFlow's definition of it or as the user's own."""

import difflib
import importlib.util
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kreg.core.errors import KregError
from kreg.core.files import read_text
from kreg.frameworks import oracle
from kreg.registry.op import conventional_names

# Stand-ins for attributes that have no default.
_EXAMPLES = {"int": 2, "float": 1.0, "bool": False, "type": "float32", "list(int)": [1, 1, 1, 1], "string": ""}
# An integer input is a setting, fixed when the kernel is built, unless its name says that it holds data.
_DATA = re.compile(r"indices|ids|labels|targets|argmax")


@cache
def tensorflow_ops() -> tuple[str, ...]:
    """The names in `tf.raw_ops`, read from its source: importing TensorFlow takes over ten seconds."""
    spec = importlib.util.find_spec("tensorflow")
    if not (spec and spec.origin):
        return ()
    listing = read_text(Path(spec.origin).parent / "_api/v2/raw_ops/__init__.py")
    return tuple(re.findall(r"^from \S+ import ([A-Z]\w*)", listing, re.MULTILINE))


def misspelt(name: str, known: Iterable[str]) -> str | None:
    """The known name that is a slip of the fingers away. A longer name that holds it, such as MyRelu, is not."""
    by_lower = {other.lower(): other for other in known if abs(len(other) - len(name)) <= 1}
    shuffled = [other for other in by_lower if sorted(other) == sorted(name.lower())]
    close = shuffled or difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close else None


def own_op_keys(inputs: Sequence[str], file: str) -> dict[str, Any]:
    """For an op that the functions in `file` define."""
    hooks = {"shape": "shape", "ref": "reference", "samples": "samples", "table": "from_row"}
    return {"inputs": {name: name for name in inputs}} | {key: f"{file}:{hook}" for key, hook in hooks.items()}


def op_keys(name: str, definition: oracle.Definition) -> dict[str, Any]:
    arguments = [*definition.inputs, *definition.outputs]
    odd = [f"{a.name} is a {a.dtype}" for a in arguments if a.dtype in ("string", "resource", "variant")]
    odd += [f"{a.name} is a {a.kind}" for a in definition.attrs if a.required and a.kind not in _EXAMPLES]
    if odd or not definition.inputs or not definition.outputs:
        raise KregError(f"{name} cannot be an OpenCL kernel: {odd[0] if odd else 'it needs inputs and outputs'}")
    integers = {arg.name: dtype for arg in arguments if (dtype := _fixed_dtype(arg, definition)) != "float32"}
    params = [a.name for a in definition.inputs[1:] if "int" in integers.get(a.name, "") and not _DATA.search(a.name)]
    tensors = [arg for arg in definition.inputs if arg.name not in params]
    inputs = dict(zip(conventional_names([arg.name for arg in tensors]), tensors, strict=True))
    outputs = {"y": definition.outputs[0]} | {f"{arg.name}_out": arg for arg in definition.outputs[1:]}
    keys = {
        "inputs": {own: arg.name for own, arg in inputs.items()},
        "params": {param: param for param in params},
        "outputs": list(outputs) if len(outputs) > 1 else None,
        "lists": [own for own, arg in (inputs | outputs).items() if arg.is_list],
        "attrs": {attr.name: _starting_value(attr) for attr in definition.attrs if attr.kind in _EXAMPLES},
        "ignore": [attr.name for attr in definition.attrs if attr.kind not in _EXAMPLES],
        "input_dtypes": {own: integers[arg.name] for own, arg in inputs.items() if arg.name in integers},
        "output_dtype": integers.get(definition.outputs[0].name),
    }
    return {key: value for key, value in keys.items() if value}


def _fixed_dtype(arg: oracle.Argument, definition: oracle.Definition) -> str:
    """float32 for the tensors that take the op's own type."""
    if arg.dtype:
        return arg.dtype
    default = next((a.default for a in definition.attrs if a.name == arg.type_attr and a.default), None)
    indexes = re.match(
        r"T(idx|index|indices|labels|shape|pad|perm|multiples|axis|dim|len|num|k|block|crops)", arg.type_attr
    )
    if arg.type_attr == definition.inputs[0].type_attr:
        return "float32"
    return default or definition.type_defaults.get(arg.type_attr) or ("int32" if indexes else "float32")


def _starting_value(attr: oracle.Attribute) -> Any:
    if attr.default is not None:
        return attr.default
    return attr.allowed[0] if attr.allowed and not attr.kind.startswith("list") else _EXAMPLES[attr.kind]


def takes_any_shape(name: str, keys: dict[str, Any]) -> bool:
    """Whether inputs that all have one shape, of some rank, make a valid problem. If not, it needs `samples`."""
    if keys.keys() & {"params", "lists", "input_dtypes"}:
        return False
    for rank in (1, 2, 4):
        try:
            arrays = dict.fromkeys(keys["inputs"].values(), np.ones((2, 3, 5, 7)[:rank], np.float32))
            oracle.run(name, arrays, keys.get("attrs", {}))
        except oracle.Refused:
            continue
        return True
    return False
