"""Plans for a user's own OpenCL file."""

from typing import Any

from kreg.codegen.builder import PlanBuilder
from kreg.codegen.includes import expand_includes, split_options
from kreg.codegen.signatures import image_views
from kreg.core.errors import BuildError
from kreg.core.expr import Expr
from kreg.core.files import read_text
from kreg.core.plan import Program, Role, Scalar
from kreg.core.problem import Config, Tensor
from kreg.core.size import Size, whole
from kreg.registry import Kernel

_INTEGERS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)}


def _integer(dtype: str, value: Any) -> Scalar:
    bits = _INTEGERS[dtype]
    low = 0 if dtype.startswith("u") else -(1 << bits - 1)
    if not low <= whole(value) < low + (1 << bits):
        raise ValueError(f"{value} does not fit {dtype}")
    return Scalar(dtype, whole(value))


_CASTS: dict[str, Any] = {dtype: lambda value, dtype=dtype: _integer(dtype, value) for dtype in _INTEGERS}
_CASTS["float32"] = lambda value: Scalar("float32", float(value))
_CASTS["local"] = lambda nbytes: Scalar("local", int(nbytes))


def generate(builder: PlanBuilder, kernel: Kernel, config: Config) -> None:
    scope = builder.scope | dict(config)
    extras: tuple[tuple[Role, dict[str, str | int]], ...] = (
        ("scratch", kernel.table.scratch),
        ("packed", kernel.table.packed),
    )
    for role, sizes in extras:
        for name, size in sizes.items():
            count = _size(size, scope, f"{kernel.where}.{role}.{name}")
            scope[name] = Tensor((count,))
            builder.add_buffer(name, role, scope[name], kernel.storage.layout(name, config))
    options, folders = split_options(kernel.table.options, kernel.folder, kernel.where)
    source = expand_includes(read_text(kernel.path), kernel.path, folders, (kernel.path,))
    where, tensors = f"{kernel.where}.launch", {*builder.buffers, *builder.problem.inputs}
    for launch in kernel.table.launch:
        args = [arg if arg in tensors else _scalar(arg, scope, where) for arg in launch.args]
        items = [_size(size, scope, where) for size in launch.items]
        local = None if launch.local is None else [_size(size, scope, where) for size in launch.local]
        views = image_views(source, launch.entry, args, builder.layouts, kernel.where)
        builder.add_launch(launch.entry, args, items, local, launch.once, views)
    defines = [f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in config.items()]
    builder.add_program(Program(f'#line 1 "{kernel.path.name}"\n{source}', (*defines, *options)))


def _size(text: str | int, scope: dict[str, Any], where: str) -> int:
    value = Expr(text, where)(scope)
    if not isinstance(value, int | float | Size) or value % 1:
        raise BuildError(f'{where}: "{text}" gives {value}, not a whole number; divide with // or cdiv()')
    return whole(value)


def _scalar(text: str, scope: dict[str, Any], where: str) -> Scalar:
    value = Expr(text, where)(scope | _CASTS)
    if not isinstance(value, Scalar):
        raise BuildError(f'{where}: "{text}" is not a buffer; give a scalar its type, as in "int32({text})"')
    return value
