from dataclasses import asdict

import click

from kreg.cli.options import target_option
from kreg.cli.output import json_option, print_json
from kreg.registry import load_registry
from kreg.runtime.profiles import read_target


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--registry", "registries", multiple=True, metavar="FILE", help="The same as naming the FILE.")
@target_option
@json_option
def command(files: tuple[str, ...], registries: tuple[str, ...], target: str | None, as_json: bool) -> int:
    registry = load_registry((*registries, *files))
    from kreg.authoring.check import check_registry

    found = check_registry(registry, read_target(target) if target else None)
    if as_json:
        print_json(asdict(found) | {"ok": not found.faults})
    else:
        for note in found.notes:
            click.echo(f"note: {note}")
        counts = f"{found.ops} ops, {found.held_to_tensorflow} of them held to TensorFlow, and {found.kernels} kernels"
        click.echo(f"{len(found.faults) or 'no'} fault{'s' * (len(found.faults) != 1)} in {counts}")
    for fault in found.faults:
        click.echo(f"kreg: {fault}", err=True)
    return 2 if found.faults else 0
