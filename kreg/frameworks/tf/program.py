"""A loaded model of any format: a graph, its weights, and where data goes in and comes out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kreg.frameworks.inputs import Slot

Nodes = dict[str, Any]  # name to NodeDef
PASS_THROUGH = (
    *("Identity", "IdentityN", "RefIdentity", "Snapshot", "StopGradient", "PreventGradient", "GuaranteeConst"),
    *("CheckNumerics", "CheckNumericsV2", "EnsureShape", "Print", "DebugIdentityV2"),
    *("PlaceholderWithDefault", "LoopCond", "NextIteration"),
)
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")


@dataclass
class LoadedGraph:
    nodes: Nodes
    functions: dict[str, Any]  # name to FunctionDef
    inputs: dict[str, Slot] = field(default_factory=dict)  # by tensor name
    outputs: dict[str, str] = field(default_factory=dict)  # the model's name for it, to tensor name
    # What a node stands for, outside the graph: its name for users, and how to read it.
    weights: dict[str, tuple[str, Callable[[], Any]]] = field(default_factory=dict)
    checkpoint: str | None = None  # the prefix that the graph's restore ops read
    restore_ops: list[str] = field(default_factory=list)
    table_ops: list[str] = field(default_factory=list)  # they fill look-up tables
    signature: str = ""  # which of a SavedModel's signatures this is
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(graph_def: Any) -> "LoadedGraph":
        functions = {function.signature.name: function for function in graph_def.library.function}
        return LoadedGraph({node.name: node for node in graph_def.node}, functions)


def node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def tensor_name(reference: str) -> str:
    return reference if ":" in reference else f"{reference}:0"


def data_inputs(node: Any) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def reach(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """The starts and all that they lead to, nearest first."""
    queue = list(dict.fromkeys(starts))
    seen = set(queue)
    for name in queue:
        yield name
        for neighbour in neighbours(name):
            if neighbour not in seen:
                seen.add(neighbour)
                queue.append(neighbour)
