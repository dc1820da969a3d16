from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kreg.capture.models import capture
from kreg.cli.output import json_option, print_json
from kreg.core.errors import KregError
from kreg.frameworks.request import Request
from kreg.registry import load_registry
from kreg.store.pack import Pack, is_pack

# What every command that opens a model takes, besides --input and --batch.
MODEL_OPTIONS = (
    click.option(
        "--output", "outputs", multiple=True, metavar="NAME", help="Only what feeds this tensor of the model."
    ),
    click.option("--model-fn", metavar="FILE.py:FUNCTION", help="Builds the model, for weights saved without one."),
    click.option("--gradients", is_flag=True, help="Also capture the backward pass."),
    click.option("--allow-code", is_flag=True, help="Let Python stored in the model run, as in Keras Lambda layers."),
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(MODEL_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-o", "path", required=True, metavar="PACK", type=click.Path(path_type=Path), help="Where to write it.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=FILE|SHAPE|VALUE", help="Feed a model input.")
@click.option("--batch", type=click.IntRange(1), help="The batch size, where the model leaves it open.")
@model_options
@click.option("--compress", is_flag=True, help="Make the pack smaller, and slower to read.")
@click.option("--registry", "registries", multiple=True, metavar="FILE", help="Layer this over the built-in one.")
@json_option
def command(model: Path, path: Path, compress: bool, registries: tuple[str, ...], as_json: bool, **asked: Any) -> None:
    if is_pack(model):
        raise KregError(f"{model}: is a pack already; give it to --model")
    if path.exists() and not (path.is_file() and is_pack(path)):
        raise KregError(f"{path}: exists and is not a pack, so it is left alone; give -o another name")
    capture(Request(model, **asked), path, load_registry(registries), compress, to_keep=True)
    graph = Pack(path).graph
    if as_json:
        print_json({"pack": str(path), "nodes": len(graph.nodes), "bytes": path.stat().st_size, "assumed": graph.notes})
        return
    for note in graph.notes:
        click.echo(f"kreg: {note}", err=True)
    click.echo(f"{path}: {len(graph.nodes)} nodes, {len(graph.tensors)} tensors, {path.stat().st_size / 1e6:.1f} MB")
