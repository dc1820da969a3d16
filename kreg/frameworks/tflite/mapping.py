"""The registry's [tflite.NAME] tables, which say what each LiteRT operator is in TensorFlow's terms."""

from pathlib import Path

from msgspec import Struct

from kreg.core.errors import KregError
from kreg.core.expr import Expr
from kreg.registry import Registry
from kreg.registry.hooks import Hook
from kreg.registry.schema import parse


class MappingTable(Struct, frozen=True, forbid_unknown_fields=True):
    op: str | None = None
    inputs: tuple[str, ...] = ("x",)  # TensorFlow's argument names in LiteRT's order; "name*" takes them all
    constants: dict[str, str] = {}  # further int32 arguments, as expressions over the operator's options
    attrs: dict[str, str] = {}
    hook: str | None = None
    bias: int | None = None  # the position of the bias among the operator's inputs
    constant: bool = False  # the result follows from shapes alone


class Mapping:
    def __init__(self, table: MappingTable, folder: Path, where: str) -> None:
        if sum(map(bool, (table.op, table.hook, table.constant))) != 1:
            raise KregError(f"{where}: needs exactly one of `op`, `hook` and `constant`")
        self.table, self.where = table, where
        self.hook = Hook.named(table.hook, folder, f"{where}.hook") if table.hook else None
        self.constants = {name: Expr(text, f"{where}.constants") for name, text in table.constants.items()}
        self.attrs = {name: Expr(text, f"{where}.attrs") for name, text in table.attrs.items()}


def mappings(registry: Registry) -> dict[str, Mapping]:
    """Raises KregError for a table that is not valid."""
    return {
        name: Mapping(parse(table, MappingTable, where), folder, where)
        for name, (table, folder, where) in registry.sections["tflite"].items()
    }
