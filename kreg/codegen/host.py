"""Plans for kernels that are Python functions, run on the host. Their code is not imported here."""

import ast
from functools import lru_cache
from typing import Any

from kreg.codegen.builder import PlanBuilder
from kreg.core.errors import BuildError, suggestion
from kreg.core.expr import PARSING
from kreg.core.files import read_text
from kreg.core.plan import HostCall
from kreg.core.problem import Config
from kreg.registry import Kernel
from kreg.registry.hooks import Hook


def generate(builder: PlanBuilder, kernel: Kernel, config: Config) -> None:
    assert kernel.builder
    source, tensors = read_text(kernel.path), builder.problem.tensors
    offered = {name: value for name, value in (builder.scope | dict(config)).items() if _is_plain(value)}
    offered["problem"] = builder.problem.to_json()
    shapes, values = {}, {}
    for name, default in _parameters(source, kernel.builder).items():
        if name in tensors:
            shapes[name] = tensors[name].shape
        elif name in offered:
            values[name] = offered[name]
        elif default is not None:
            values[name] = _literal(default, name, kernel.builder)
        else:
            known = [*tensors, *offered]
            hint = suggestion(name, known) or f"; it can ask for {', '.join(known)}"
            raise BuildError(f'{kernel.where}: {kernel.builder.name}() asks for "{name}", which is unknown{hint}')
    if missing := [name for name in builder.problem.outputs if name not in shapes]:
        raise BuildError(f"{kernel.where}: {kernel.builder.name}() must take the output {missing[0]}, and fill it in")
    builder.host = HostCall(source, kernel.path.name, kernel.builder.name, shapes, values)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


@lru_cache(maxsize=64)
def _parameters(source: str, hook: Hook) -> dict[str, ast.expr | None]:
    """Each parameter's default."""
    try:
        with PARSING:
            body = ast.parse(source).body
    except SyntaxError as error:
        raise BuildError(f"{hook.path}:{error.lineno}: {error.msg}") from None
    functions = {node.name: node.args for node in body if isinstance(node, ast.FunctionDef)}
    if hook.name not in functions:
        raise BuildError(f"{hook.where}: {hook.path} has no `def {hook.name}`{suggestion(hook.name, functions)}")
    args = functions[hook.name]
    defaults = [*[None] * (len(args.args) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    return dict(zip((arg.arg for arg in (*args.args, *args.kwonlyargs)), defaults, strict=False))


def _literal(default: ast.expr, name: str, hook: Hook) -> Any:
    try:
        return ast.literal_eval(default)
    except ValueError:
        raise BuildError(f"{hook.path}:{default.lineno}: the default of {name} must be a literal") from None
