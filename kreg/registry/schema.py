"""The keys of a registry file. docs/registry.md describes each."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from kreg.core.errors import KregError, suggestion

SCHEMA = 1
T = TypeVar("T", bound=Struct)
Number = str | int | float  # a number, or an expression that gives one


class OpError(Struct, frozen=True, forbid_unknown_fields=True):
    """An op's error model."""

    magnitude: str = "unknown"  # "output", "linear", "unknown" or file.py:function
    terms: Number = 1
    ulps: float = 16
    products: bool = False  # whether tf32 may round its operands
    margin: str | None = None  # file.py:function, for what each output may be off by beyond all that
    rtol: float | None = None
    atol: float | None = None


class KernelError(Struct, frozen=True, forbid_unknown_fields=True):
    """What an algorithm adds to its op's error model."""

    factor: float = 1
    normwise: bool = False  # errors, NaN and infinities spread to neighbouring outputs, as in Winograd
    inf_to_nan: bool = False  # an infinite input may give NaN, as when operands are split in two
    rtol: float | None = None
    atol: float | None = None


class OpTable(Struct, frozen=True, forbid_unknown_fields=True):
    expr: str | dict[str, str] | None = None
    contraction: str | None = None
    vectorizes: bool = False
    dtypes: tuple[str, ...] = ("float",)
    inputs: dict[str, str] | None = None
    params: dict[str, str] = {}
    outputs: tuple[str, ...] = ("y",)
    lists: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    typed_by: str | None = None
    input_dtypes: dict[str, str] = {}
    output_dtype: str | None = None
    attrs: dict[str, Any] = {}
    ignore: tuple[str, ...] = ()
    at_precision: dict[str, dict[str, Any]] = {}
    accepts: str | tuple[str, ...] = ()
    assume: dict[str, Any] = {}
    aliases: tuple[str, ...] = ()
    view: bool = False
    parts: str | None = None
    updates: str | None = None
    shape: str | None = None
    ref: str | None = None
    grad: str | None = None
    samples: str | None = None
    table: str | None = None
    domain: dict[str, tuple[Number, Number]] = {}
    repair: str | None = None
    flops: Number | None = None
    error: OpError = OpError()


class LayoutTable(Struct, frozen=True, forbid_unknown_fields=True):
    order: str


class LaunchTable(Struct, frozen=True, forbid_unknown_fields=True):
    entry: str
    args: tuple[str, ...]
    items: tuple[str | int, ...]
    local: tuple[str | int, ...] | None = None
    once: bool = False


class KernelTable(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    contraction: str | None = None
    host: bool = False
    dtypes: tuple[str, ...] = ("float32",)
    quantized: bool = False
    arithmetic: tuple[str, ...] = ("float",)
    layouts: dict[str, str] = {}
    open_sizes: tuple[str, ...] = ()
    when: str | tuple[str, ...] = ()
    handles: tuple[str, ...] = ()
    prefer: str | tuple[str, ...] = ()
    priority: int = 0
    tune: dict[str, tuple[bool | int | float | str, ...]] = {}
    require: str | tuple[str, ...] = ()
    worthwhile: str | tuple[str, ...] = ()
    estimate: str | None = None
    options: tuple[str, ...] = ()
    launch: tuple[LaunchTable, ...] = ()
    scratch: dict[str, str | int] = {}
    packed: dict[str, str | int] = {}
    error: KernelError = KernelError()


_NESTED: dict[tuple[type, str], type[Struct]] = {
    (OpTable, "error"): OpError,
    (KernelTable, "error"): KernelError,
    (KernelTable, "launch"): LaunchTable,
}


# msgspec's words for types, and TOML's.
_WORDS = {"array": "a list", "object": "a table", "str": "text", "int": "a whole number", "float": "a number"}
_WORDS |= {"bool": "true or false"}


def check_keys(table: Any, known: tuple[str, ...], where: str) -> None:
    if not isinstance(table, dict):
        raise KregError(f"{where}: must be a table, not {table!r}")
    for key in table:
        if key not in known:
            raise KregError(f'{where}: unknown key "{key}"{_hint(key, known)}')


def _hint(key: str, known: tuple[str, ...]) -> str:
    if key in ("schema", "include"):
        return "; it belongs at the top of the file, before the first [header]"
    for kind, own, other in (("kernel.OP", KernelTable, OpTable), ("op", OpTable, KernelTable)):
        if known == other.__struct_fields__ and key in own.__struct_fields__:
            return f"; it belongs in [{kind}.NAME]"
    return suggestion(key, known) or f"; the keys are {', '.join(known)}"


def parse(table: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem = str(error)
    check_keys(table, kind.__struct_fields__, where)
    for key, value in table.items():
        if nested := _NESTED.get((kind, key)):
            for item in value if isinstance(value, list) else [value]:
                check_keys(item, nested.__struct_fields__, f"{where}.{key}")
    cause, _, key = problem.partition(" - at `$")
    raise KregError(f"{where}{key.rstrip('`').replace('[...]', '')}: {_in_plain_words(cause)}")


def _in_plain_words(cause: str) -> str:
    if mismatch := re.fullmatch(r"Expected `(.*)`, got `(\w+)`", cause):
        wanted = " or ".join(_WORDS.get(word, word) for word in mismatch[1].split(" | ") if word != "null")
        hint = "; put [ ] around a single item" if mismatch[1] == "array" else ""
        return f"must be {wanted}, not {_WORDS.get(mismatch[2], mismatch[2])}{hint}"
    return cause.replace("Object missing required field", "missing key").replace("`", '"')
