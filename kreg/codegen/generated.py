"""Plans for kernels that a Python function builds with loopy."""

import importlib.metadata
import re
import threading
import warnings
from functools import cache
from typing import Any

import msgspec

from kreg.codegen.builder import PlanBuilder
from kreg.core.digest import digest
from kreg.core.errors import BuildError, KregError
from kreg.core.files import TEMPLATES
from kreg.core.plan import Program, Scalar
from kreg.core.problem import Config
from kreg.registry import Kernel
from kreg.store.blobs import BlobCache

_LOOPY_LOCK = threading.Lock()  # isl's default context is not thread-safe


class Generated(msgspec.Struct):
    source: str
    entry: str
    args: list[str | Scalar]
    items: list[int]
    local: list[int]


@cache
def _loopy_version() -> str:
    return importlib.metadata.version("loopy")


def generate(builder: PlanBuilder, kernel: Kernel, config: Config) -> None:
    assert kernel.builder
    # Importing loopy and running it take a second, so its output is cached by all the Python it could depend on.
    neighbours = sorted({*kernel.path.parent.glob("*.py"), *(TEMPLATES / "lib").glob("*.py")})
    code = [path.read_bytes() for path in neighbours]
    key = digest(code, kernel.table, builder.problem, dict(config), builder.device, _loopy_version())
    sources = BlobCache("sources")
    if cached := sources.get(key):
        result = msgspec.json.decode(cached, type=Generated)
    else:
        scope = builder.scope | dict(config)
        with _LOOPY_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                result = _translate(kernel.builder(scope), scope, set(builder.buffers))
            except KregError:
                raise
            except Exception as error:
                raise BuildError(f"{kernel.where}: loopy: {type(error).__name__}: {error}") from error
        sources.put(key, msgspec.json.encode(result))
    builder.add_launch(result.entry, result.args, result.items, result.local, once=False)
    builder.add_program(Program(result.source, kernel.table.options))


def _translate(unit: Any, scope: dict[str, Any], buffers: set[str]) -> Generated:
    import loopy
    from pymbolic import evaluate

    unit = loopy.preprocess_program(unit.copy(target=loopy.OpenCLTarget()))
    entry = unit.default_entrypoint.copy(target=unit.target)
    unit = unit.with_kernel(entry)
    source = loopy.generate_code_v2(unit).device_code()
    signatures = re.findall(r"__kernel void (?:__attribute__ \(\(.*?\)\)\) )?(\w+)\((.*?)\)", source)
    if len(signatures) != 1:
        raise ValueError(f"the function must give one kernel, not {len(signatures)}")
    name, parameters = signatures[0]
    args: list[str | Scalar] = []
    for arg in (re.findall(r"\w+", parameter)[-1] for parameter in parameters.split(",")):
        if arg not in buffers and not isinstance(scope.get(arg), int | float):
            raise ValueError(f'its argument "{arg}" is neither a tensor nor a named size of the op')
        args.append(arg if arg in buffers else Scalar(entry.arg_dict[arg].dtype.numpy_dtype.name, scope[arg]))
    bounds = entry.get_grid_size_upper_bounds_as_exprs(unit.callables_table)
    rank = max(1, *map(len, bounds))
    groups, local = ([int(evaluate(size, scope)) for size in sizes] + [1] * (rank - len(sizes)) for sizes in bounds)
    return Generated(source, name, args, [count * size for count, size in zip(groups, local, strict=True)], local)
