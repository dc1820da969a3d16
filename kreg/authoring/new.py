"""`kreg new`: a starter kernel, and its entry in the user's registry."""

import itertools
import keyword
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kreg.authoring import declare, editing, starters
from kreg.authoring.starters import Kind
from kreg.cases.supply import CaseSupply
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.files import BUILTIN
from kreg.core.problem import Problem
from kreg.frameworks import oracle
from kreg.registry import Kernel, Op, Registry, load_registry
from kreg.registry.schema import OpTable, parse

_ENDINGS = {"mako": (".cl.mako", ""), "cl": (".cl", ""), "loopy": (".py", ":build"), "numba": (".py", ":run")}
# The output, and what the starters and every template already call something else.
_TAKEN_NAMES = ("y", "i", "size", "result", "item", "WG", "CHUNK", "kernel", "plan", "inputs", "device", "dtype")


@dataclass(frozen=True)
class Added:
    op: str
    kernel: str
    files: list[Path]
    notes: list[str]


@dataclass(frozen=True)
class _Declared:
    op: Op
    keys: dict[str, Any]
    files: dict[Path, str]
    notes: list[str]


def add_kernel(
    file: Path,
    wanted: str,
    kind: Kind,
    name: str | None,
    cases: Callable[[Registry], tuple[CaseSupply, Device]],
    inputs: Sequence[str] = (),
) -> Added:
    """`cases` is called only for a starter that is written for one problem. `inputs` declare the user's own op."""
    registry = load_registry([file if file.exists() else BUILTIN / "registry.toml"])
    op = registry.find(wanted) or registry.find(wanted, quantized=True)
    if op and inputs:
        raise KregError(f"the registry has {op.name} already; leave out --inputs, or give your op another name")
    entries, files, notes = [], {}, []
    if op is None:
        declared = _declare(registry, wanted, file, inputs)
        op, files, notes = declared.op, declared.files, declared.notes
        entries.append(editing.toml_table(f"op.{op.name}", declared.keys))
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
    path = _free_path(file, op.name, name, ending, files)
    files[path] = starter.source
    source = {"source": path.relative_to(file.parent).as_posix() + function}
    keys = source | ({"host": True} if kind == "numba" else {}) | starter.keys
    entries.append(editing.toml_table(f"kernel.{op.name}.{name}", keys))
    editing.append(file, "\n".join(entries), files)
    return Added(op.name, name, list(files), [*notes, *filter(None, [starter.note])])


def _declare(registry: Registry, wanted: str, file: Path, inputs: Sequence[str]) -> _Declared:
    _check_word(wanted, "the op's name")
    theirs = declare.tensorflow_ops()
    name = wanted if wanted in theirs else next((name for name in theirs if name.lower() == wanted.lower()), None)
    if name and inputs:
        raise KregError(f"TensorFlow defines {name}; leave out --inputs, or give your op another name")
    if name:
        return _declare_from_tensorflow(name, file)
    if not inputs and (meant := declare.misspelt(wanted, [*registry.names, *theirs])):
        raise KregError(f'there is no op "{wanted}" (did you mean "{meant}"?); to define it yourself, add --inputs x')
    declared = _declare_own(wanted, file, inputs or ["x"])
    if not theirs:
        declared.notes.append("TensorFlow is not installed. With the `tf` extra, its ops need no reference from you.")
    return declared


def _declare_from_tensorflow(name: str, file: Path) -> _Declared:
    keys = declare.op_keys(name, oracle.definition(name))
    op = _op(name, keys, file)
    if declare.takes_any_shape(name, keys):
        return _Declared(op, keys, {}, [])
    path = _free_path(file, name, "samples", ".py")
    keys = keys | {"samples": f"{path.relative_to(file.parent).as_posix()}:samples"}
    note = f"kreg cannot guess which shapes and settings {name} takes: correct them in {path}."
    return _Declared(op, keys, {path: _samples(op)}, [note])


def _declare_own(name: str, file: Path, inputs: Sequence[str]) -> _Declared:
    for at, own in enumerate(inputs):
        _check_word(own, "--inputs")
        if own in (*inputs[:at], *_TAKEN_NAMES) or keyword.iskeyword(own):
            raise KregError(f'--inputs: the name "{own}" is taken; choose another')
    path = _free_path(file, name, "op", ".py")
    keys = declare.own_op_keys(inputs, path.relative_to(file.parent).as_posix())
    shapes = ", ".join(f'"{own}": (rows, columns)' for own in inputs)
    source = starters.fill("own_op.in", op=name, inputs=", ".join(inputs), first=inputs[0], shapes=shapes)
    note = f"{name} is an op of your own: say what it computes in {path}, whose reference returns its input."
    return _Declared(_op(name, keys, file), keys, {path: source}, [note])


def _op(name: str, keys: dict[str, Any], file: Path) -> Op:
    where = f"{file}: op.{name}"
    return Op(name, parse(keys, OpTable, where), file.parent, where, written=keys | {"attrs": {}})


def _check_word(text: str, what: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", text):
        raise KregError(f'{what} "{text}": use up to 64 letters, digits and _, starting with a letter')


def _kernel_name(registry: Registry, op: Op, given: str | None) -> str:
    taken = {kernel.name for kernel in registry.kernels(op.name)}
    if given is None:
        return next(name for count in itertools.count(1) if (name := _numbered("mine", count)) not in taken)
    _check_word(given, "--name")
    if given in taken:
        raise KregError(f'{op.name} has a kernel named "{given}" already; choose another --name')
    return given


def _numbered(stem: str, count: int) -> str:
    return f"{stem}{count}" if count > 1 else stem


def _free_path(file: Path, op: str, stem: str, ending: str, taken: Container[Path] = ()) -> Path:
    folder = file.parent / "templates" / starters.snake_case(op)
    paths = (folder / (_numbered(stem, count) + ending) for count in itertools.count(1))
    return next(path for path in paths if not path.exists() and path not in taken)


def _samples(op: Op) -> str:
    inputs = [f'"{name}": {"[shape, shape]" if name in op.table.lists else "shape"}' for name in op.inputs]
    attrs = [f'"{name}": pick.choice("{name}", [{value!r}])' for name, value in op.attrs.items()]
    attrs += [f'"{name}": pick.choice("{name}", [1])' for name in op.table.params]
    return starters.fill("samples.in", op=op.name, inputs=", ".join(inputs), attrs=", ".join(attrs))
