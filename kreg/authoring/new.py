"""`kreg new`: a starter kernel, and its entry in the user's registry."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kreg.authoring import declare, editing, starters
from kreg.authoring.starters import Kind
from kreg.cases.supply import Supply
from kreg.core.device import Device
from kreg.core.errors import KregError, suggestion
from kreg.core.files import BUILTIN
from kreg.core.problem import Problem
from kreg.registry import Kernel, Op, Registry, load_registry
from kreg.registry.schema import OpTable, parse

_ENDINGS = {"mako": (".cl.mako", ""), "cl": (".cl", ""), "loopy": (".py", ":build"), "numba": (".py", ":run")}


@dataclass(frozen=True)
class Added:
    op: str
    kernel: str
    files: list[Path]
    notes: list[str]


def add_kernel(
    file: Path, wanted: str, kind: Kind, name: str | None, cases: Callable[[Registry], tuple[Supply, Device]]
) -> Added:
    """`cases` is called only for a starter that is written for one problem."""
    registry = load_registry([file if file.exists() else BUILTIN / "registry.toml"])
    op = registry.find(wanted) or registry.find(wanted, quantized=True)
    entries, files, notes = [], {}, []
    if op is None:
        op, keys = _declare(registry, wanted, file)
        if not declare.takes_any_shape(op.name, keys):
            path = _free_path(file, op, "samples", ".py")
            files[path], keys["samples"] = _samples(op), f"{path.relative_to(file.parent).as_posix()}:samples"
            notes.append(f"kreg cannot guess which shapes and settings {op.name} takes: correct them in {path}.")
        entries.append(editing.toml_table(f"op.{op.name}", keys))
    name = _kernel_name(registry, op, name)

    def example(kernel: Kernel, usable: Callable[[Problem], bool]) -> tuple[Problem, Device]:
        supply, device = cases(registry)
        found = supply.cases(op.name, lambda problem: usable(problem) and not registry.refusal(kernel, problem, device))
        if not found:
            raise KregError(f"there is no case of {op.name} to write a starter for; give --model or --shapes")
        return found[0].problem, device

    if op.name in registry.names and registry.kernels(op.name):
        starter = starters.working(registry, op, kind, name, example)
    else:
        starter = starters.blank(op, kind, name)
    ending, function = _ENDINGS[kind]
    path = _free_path(file, op, name, ending)
    files[path] = starter.source
    source = {"source": path.relative_to(file.parent).as_posix() + function}
    keys = source | ({"host": True} if kind == "numba" else {}) | starter.keys
    entries.append(editing.toml_table(f"kernel.{op.name}.{name}", keys))
    editing.append(file, "\n".join(entries), files)
    return Added(op.name, name, list(files), [*filter(None, [starter.note]), *notes])


def _declare(registry: Registry, wanted: str, file: Path) -> tuple[Op, dict[str, Any]]:
    try:
        name, definition = declare.find_definition(wanted)
    except KregError as error:
        raise KregError(f"{error}{'' if 'did you mean' in str(error) else suggestion(wanted, registry.ops)}") from None
    keys, where = declare.op_keys(name, definition), f"{file}: op.{name}"
    return Op(name, parse(keys, OpTable, where), file.parent, where, written=keys | {"attrs": {}}), keys


def _kernel_name(registry: Registry, op: Op, given: str | None) -> str:
    taken = {kernel.name for kernel in registry.kernels(op.name)}
    if given is None:
        return next(name for count in itertools.count(1) if (name := _numbered("mine", count)) not in taken)
    if not (given.isidentifier() and given.isascii()) or len(given) > 64:
        raise KregError(f'--name "{given}": use up to 64 letters, digits and _, starting with a letter')
    if given in taken:
        raise KregError(f'{op.name} has a kernel named "{given}" already; choose another --name')
    return given


def _numbered(stem: str, count: int) -> str:
    return f"{stem}{count}" if count > 1 else stem


def _free_path(file: Path, op: Op, stem: str, ending: str) -> Path:
    folder = file.parent / "templates" / starters.snake_case(op.name)
    return next(path for n in itertools.count(1) if not (path := folder / (_numbered(stem, n) + ending)).exists())


def _samples(op: Op) -> str:
    inputs = [f'"{name}": {"[shape, shape]" if name in op.table.lists else "shape"}' for name in op.inputs]
    attrs = [f'"{name}": pick.choice("{name}", [{value!r}])' for name, value in op.attrs.items()]
    attrs += [f'"{name}": pick.choice("{name}", [1])' for name in op.table.params]
    return starters.fill("samples.in", op=op.name, inputs=", ".join(inputs), attrs=", ".join(attrs))
