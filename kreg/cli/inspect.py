from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from kreg.capture.models import open_model
from kreg.cases.captured import bind_node
from kreg.cli.capture import model_options
from kreg.cli.output import json_option, print_json, print_table
from kreg.core.errors import Unsupported
from kreg.registry import Registry, load_registry
from kreg.store.pack import Index, Node, Pack


@click.command()
@click.argument("model", required=False, type=click.Path(path_type=Path))
@click.option("--nodes", "by_node", is_flag=True, help="List every node, not the totals for each op.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=FILE|SHAPE|VALUE", help="Feed a model input.")
@click.option("--batch", type=click.IntRange(1), help="The batch size, where the model leaves it open.")
@model_options
@click.option("--registry", "registries", multiple=True, metavar="FILE", help="Layer this over the built-in one.")
@json_option
def command(model: Path | None, by_node: bool, registries: tuple[str, ...], as_json: bool, **asked: Any) -> None:
    registry = load_registry(registries)
    pack = open_model(model, registry=registry, **asked)
    graph = pack.graph
    nodes = [_describe(registry, pack, node) for node in graph.nodes]
    ops = _totals(nodes)
    ends = {"inputs": _ends(graph, graph.inputs), "outputs": _ends(graph, graph.outputs)}
    flops = sum(row["flops"] for row in ops)
    if as_json:
        print_json({"model": graph.model, **ends, "ops": ops, "nodes": nodes, "flops": flops, "assumed": graph.notes})
        return
    for kind, rows in ends.items():
        for row in rows:
            click.echo(f"{kind[:-1]} {row['name']}: {_shape(row['shape'])} {row['dtype']}")
    click.echo()
    if by_node:
        table = [(n["name"], n["op"], _signature(n), _count(n["flops"]), n["reason"] or "yes") for n in nodes]
        print_table(["node", "op", "shapes", "FLOPs", "covered"], table)
    else:
        largest = {node["op"]: _signature(node) for node in sorted(nodes, key=lambda node: node["flops"])}
        summary = [
            (row["op"], row["count"], row["problems"], _count(row["flops"]), largest[row["op"]], _verdict(row))
            for row in ops
        ]
        print_table(["op", "nodes", "problems", "FLOPs", "largest", "covered"], summary)
    covered = sum(row["covered"] for row in ops)
    click.echo(f"\n{covered} of {len(nodes)} nodes are covered, with {_count(flops)} FLOPs")


def _describe(registry: Registry, pack: Pack, node: Node) -> dict[str, Any]:
    """Whether a kernel applies also depends on the device, which `kreg test` knows and this does not."""
    tensors = pack.graph.tensors
    inputs = [name for value in node.inputs.values() for name in ([value] if isinstance(value, str) else value)]
    outputs, about = node.outputs, {"case": "", "flops": 0, "reason": ""}
    try:
        bound = bind_node(registry, pack, node)
        problem, scope = bound.problem, registry.scope(bound.problem)
        inputs, outputs = list(bound.inputs.values()), list(bound.outputs.values())
        op = registry.op_of(problem)
        kernels = [kernel for kernel in registry.kernels(problem.op) if kernel.table.quantized == op.quantized]
        if not any(scope["dtype"] in kernel.dtypes for kernel in kernels):
            raise Unsupported(f"no kernel takes {scope['dtype']}")
        elementwise = sum(tensor.size for tensor in problem.outputs.values()) if op.table.expr else 0
        about |= {"case": problem.label, "flops": int(op.flops(scope)) if op.flops else elementwise}
    except Unsupported as error:
        about["reason"] = str(error)
    shapes = {
        side: [tensors[name].shape for name in names if name in tensors]
        for side, names in (("inputs", inputs), ("outputs", outputs))
    }
    return {"name": node.name, "op": node.op} | shapes | about


def _totals(nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[node["op"]].append(node)
    rows: list[dict[str, Any]] = [
        {
            "op": op,
            "count": len(group),
            "covered": sum(not node["reason"] for node in group),
            "problems": len({node["case"] for node in group if node["case"]}),
            "flops": sum(node["flops"] for node in group),
            "reason": next((node["reason"] for node in group if node["reason"]), ""),
        }
        for op, group in groups.items()
    ]
    return sorted(rows, key=lambda row: (-row["flops"], row["op"]))


def _ends(graph: Index, names: dict[str, str]) -> list[dict[str, Any]]:
    specs = {name: graph.tensors.get(tensor) for name, tensor in names.items()}
    return [
        {"name": name, "shape": spec.shape if spec else (), "dtype": spec.dtype if spec else "string"}
        for name, spec in specs.items()
    ]


def _verdict(row: dict[str, Any]) -> str:
    if not row["reason"]:
        return "yes"
    return f"{row['covered'] or 'no'}{' of them' * bool(row['covered'])}: {row['reason']}"


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _signature(node: dict[str, Any]) -> str:
    inputs, outputs = (
        ", ".join([*map(_shape, shapes[:2]), *["..."] * (len(shapes) > 2)])
        for shapes in (node["inputs"], node["outputs"])
    )
    return f"{inputs} -> {outputs}"


def _count(number: int) -> str:
    scale, unit = next((pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= pair[0]), (1, ""))
    return f"{number / scale:.1f} {unit}" if unit else str(number)
