import click

from kreg.cli.output import json_option, print_json, print_table
from kreg.registry import load_registry


@click.command()
@click.option("--registry", "registries", multiple=True, metavar="FILE", help="Layer this over the built-in one.")
@json_option
def command(registries: tuple[str, ...], as_json: bool) -> None:
    registry = load_registry(registries)
    kernels = {name: [kernel.name for kernel in registry.kernels(name)] for name in registry.names}
    if as_json:
        print_json({"ops": [{"op": name, "kernels": names} for name, names in kernels.items()]})
    else:
        print_table(["op", "kernels"], [(name, ", ".join(names)) for name, names in kernels.items()])
