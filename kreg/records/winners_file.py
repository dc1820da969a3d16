"""Winners as a TOML file that people can read, review and commit."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import tomli
import tomlkit
from msgspec import Struct

from kreg.core.digest import digest
from kreg.core.errors import KregError
from kreg.core.files import read_text, write_atomically
from kreg.core.problem import Problem, Step, Tensor, freeze
from kreg.registry import Registry
from kreg.registry.schema import check_keys, parse
from kreg.store.results import Winner

FORMAT = 1
_HEADER = f"""# Tuned kernels. `kreg winners import` checks and times each on the local device before it is used.
format = {FORMAT}
"""


class WinnerEntry(Struct, forbid_unknown_fields=True):
    op: str
    kernel: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    config: dict[str, bool | int | float | str] = {}
    device: str = ""
    us: float | None = None
    attrs: dict[str, Any] = {}
    epilogue: tuple[Step, ...] = ()
    tf32: bool = False
    arithmetic: str = "float"

    def __post_init__(self) -> None:
        self.epilogue = tuple(replace(step, attrs=freeze(step.attrs)) for step in self.epilogue)

    @property
    def key(self) -> str:
        problem = Problem(self.op, self.inputs, self.outputs, self.attrs, self.epilogue, self.tf32, self.arithmetic)
        return digest(self.device, problem)

    def problem(self, registry: Registry) -> Problem:
        """Built anew by the registry, which refuses what is not a valid problem."""
        quant = next((tensor.quant for tensor in self.outputs.values()), None)
        op = registry.op(self.op, any(tensor.quant for tensor in (*self.inputs.values(), *self.outputs.values())))
        grouped = op.group(self.inputs)
        own = {name: grouped[name] for name in op.inputs if grouped.get(name) is not None}
        attrs = freeze(self.attrs)
        problem = registry.problem(op.name, own, attrs, outputs=self.outputs, output_quant=quant, tf32=self.tf32)
        problem = registry.at_precision(problem, self.arithmetic)
        operands = {name: tensor for name, tensor in self.inputs.items() if name not in problem.inputs}
        return registry.with_epilogue(problem, self.epilogue, operands) if self.epilogue else problem


def read_winners(path: Path) -> list[WinnerEntry]:
    return _entries(read_text(path), path)


def _entries(text: str, path: Path) -> list[WinnerEntry]:
    try:
        document = tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise KregError(f"{path}: not valid TOML: {error}") from None
    if not isinstance(version := document.get("format"), int):
        raise KregError(f"{path}: is not a winners file, which starts with `format = {FORMAT}`")
    if version > FORMAT:
        raise KregError(f"{path}: has format {version}, and this kreg reads up to {FORMAT}; upgrade kreg")
    check_keys(document, ("format", "winner"), str(path))
    if not isinstance(tables := document.get("winner", []), list):
        raise KregError(f"{path}: each winner must start with [[winner]], in double brackets")
    return [parse(table, WinnerEntry, f"{path}: winner {number}") for number, table in enumerate(tables, 1)]


def render_winners(winners: Iterable[Winner], onto: str = "", path: Path = Path()) -> str:
    """Entries of `onto` for other devices and problems stay, as do its comments."""
    text = onto if onto.strip() else _HEADER
    places = {entry.key: index for index, entry in enumerate(_entries(text, path))}
    document: Any = tomlkit.parse(text)
    added = []
    for winner in sorted(winners, key=lambda winner: (winner.device, winner.problem.op, winner.problem.label)):
        fields = _fields(winner)
        index = places.get(msgspec.convert(fields, WinnerEntry).key)
        if index is None:
            lines = (f"{key} = {_inline(value).as_string()}\n" for key, value in fields.items())
            added.append(f"\n[[winner]]\n{''.join(lines)}")
        else:
            document["winner"][index].update({key: _inline(fields[key]) for key in ("kernel", "config", "us")})
    return tomlkit.dumps(document).rstrip("\n") + "\n" + "".join(added)


def write_winners(path: Path, winners: Iterable[Winner]) -> None:
    text = render_winners(winners, read_text(path) if path.exists() else "", path)
    write_atomically(path.resolve(), text.encode())


def _fields(winner: Winner) -> dict[str, Any]:
    problem = _without_nulls(msgspec.json.decode(winner.problem.to_json()))
    for tensor in (*problem["inputs"].values(), *problem["outputs"].values()):
        if not tensor.get("const"):
            tensor.pop("const", None)
    if problem["arithmetic"] == "float":
        del problem["arithmetic"]
    choice = {"kernel": winner.kernel, "config": dict(winner.config), "us": float(f"{winner.us:.4g}")}
    given = {key: value for key, value in problem.items() if value or key == "inputs"}
    return {"device": winner.device} | given | choice


def _without_nulls(value: Any) -> Any:
    """TOML has no null; what is left out takes its default again."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _inline(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_inline(item) for item in value)
        return array
    return tomlkit.item(value)
