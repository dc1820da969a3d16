import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kreg.registry import Registry
from kreg.registry.loader import DEFAULT_FILE

if TYPE_CHECKING:
    from kreg.authoring.starters import Kind


@click.command()
@click.argument("op")
@click.option("--mako", is_flag=True, help="A Mako template (the default).")
@click.option("--cl", is_flag=True, help="A plain OpenCL C file.")
@click.option("--loopy", is_flag=True, help="A Python function that builds a loopy kernel.")
@click.option("--numba", is_flag=True, help="A Numba function that runs on the host.")
@click.option("--name", help="The kernel's name. Default: mine.")
@click.option("--inputs", metavar="A,B", help="Define an op of your own, with these inputs. Default: x.")
@click.option("--registry", "file", metavar="FILE", help="Add to this file, not to ./registry.toml.")
@click.option("--model", metavar="MODEL|PACK", help="Where a starter serves one problem, take it from this model.")
@click.option("--shapes", metavar="CSV", help="Or from this shape table.")
def command(
    op: str,
    name: str | None,
    inputs: str | None,
    file: str | None,
    model: str | None,
    shapes: str | None,
    **kinds: bool,
) -> None:
    from kreg.authoring.new import add_kernel
    from kreg.cli.options import CommonOptions

    chosen: list[Kind] = [kind for kind in ("mako", "cl", "loopy", "numba") if kinds[kind]]
    if len(chosen) > 1:
        raise click.UsageError("give one of --mako, --cl, --loopy and --numba")
    path = Path(file or DEFAULT_FILE).expanduser()
    path = path / DEFAULT_FILE if path.is_dir() else path

    def cases(registry: Registry) -> tuple[Any, Any]:
        common = CommonOptions(model=model, shapes=shapes)
        common.registry = registry
        return common.supply, common.device

    own_inputs = [] if inputs is None else [word.strip() for word in inputs.split(",")]
    added = add_kernel(path, op, chosen[0] if chosen else "mako", name, cases, own_inputs)
    click.echo(f"added {added.op}.{added.kernel} to {path}")
    for line in (*(f"wrote {written}" for written in added.files), *added.notes):
        click.echo(line)
    flags = [
        word for pair in (("--registry", file), ("--model", model), ("--shapes", shapes)) if pair[1] for word in pair
    ]
    click.echo(f"next: {shlex.join(['kreg', 'test', added.op, '--kernel', added.kernel, *map(str, flags)])}")
