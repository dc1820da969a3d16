"""Cases from a pack's nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kreg.cases.references import name_results, stored_as
from kreg.core.case import Arrays, Case
from kreg.core.dtypes import PRECISIONS, numpy_dtype
from kreg.core.errors import EntryError, Unsupported
from kreg.core.problem import Problem
from kreg.frameworks.roles import roles
from kreg.registry import Op, Registry
from kreg.store.pack import Node, Pack

NO_ENTRY = "the registry has no entry for it"


@dataclass(frozen=True)
class BoundNode:
    """A node in the registry's terms. `inputs` and `outputs` map kernel names to the pack's tensor names."""

    node: Node
    problem: Problem
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass(frozen=True)
class Uncovered:
    op: str
    count: int
    reason: str


def _names(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def kernel_names(op: Op, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The op's inputs among TensorFlow's arguments. An entry that does not name them takes them in order."""
    given = {theirs: value for theirs, value in arguments.items() if theirs not in op.table.params.values()}
    if set(given) <= set(op.inputs.values()):
        return {name: given[theirs] for name, theirs in op.inputs.items() if theirs in given}
    if len(given) != len(op.inputs):
        raise Unsupported(f"the entry for {op.name} does not name its inputs {', '.join(given)}")
    return dict(zip(op.inputs, given.values(), strict=True))


def bind_node(registry: Registry, pack: Pack, node: Node, precision: str = "fp32") -> BoundNode:
    """Raises KregError, with the reason, if the registry does not cover the node."""
    if reason := node.attrs.get("uncovered"):  # left by a format's reader that could not translate the node
        raise Unsupported(reason)
    tensors = pack.graph.tensors
    used = [name for value in node.inputs.values() for name in _names(value)]
    quantized = any(tensors[name].quant for name in (*used, *node.outputs) if name in tensors)
    if not (registry.find(node.op) or quantized):
        raise Unsupported(roles()["uncovered"].get(node.op, NO_ENTRY))
    op = registry.op(node.op, quantized)
    outputs = name_results(op, node.outputs)
    if missing := [name for name in (*used, *outputs.values()) if name not in tensors]:
        raise Unsupported(f"the tensor {missing[0]} could not be captured")
    attrs = {name: value for name, value in node.attrs.items() if name in op.attrs or name not in node.defaulted}
    attrs |= {name: pack.array(str(node.inputs[arg])) for name, arg in op.table.params.items() if arg in node.inputs}
    names = kernel_names(op, node.inputs)
    dtype = "float32" if quantized else PRECISIONS[precision]
    if attrs.get(op.table.output_dtype or "") == "float32":
        attrs[str(op.table.output_dtype)] = dtype

    def spec(name: str, source: str) -> Any:
        return tensors[source] if name in op.table.input_dtypes else stored_as(tensors[source], dtype)

    specs = {
        name: [spec(name, item) for item in value] if name in op.table.lists else spec(name, value)
        for name, value in names.items()
    }
    results = {name: replace(spec(name, source), const=False) for name, source in outputs.items()}
    quant = next(iter(results.values())).quant
    problem = registry.problem(op.name, specs, attrs, outputs=results, output_quant=quant, tf32=precision == "tf32")
    problem = registry.at_precision(problem, precision)
    for name, tensor in problem.outputs.items():
        if name not in results or tensor.shape != results[name].shape:
            raise EntryError.at(f"{op.where}.shape", f"gives {tensor} for {name}; the model has {results.get(name)}")
    return BoundNode(node, problem, op.flatten(names), {name: outputs[name] for name in problem.outputs})


def node_case(pack: Pack, bound: BoundNode) -> Case:
    specs = bound.problem.inputs

    def inputs() -> Arrays:
        with np.errstate(over="ignore"):
            return {k: pack.array(v).astype(numpy_dtype(specs[k].dtype), copy=False) for k, v in bound.inputs.items()}

    def outputs() -> Arrays:
        return {name: pack.array(source) for name, source in bound.outputs.items()}

    # The framework's outputs say nothing exact about inputs that were rounded to another type.
    unchanged = all(specs[name].dtype == pack.graph.tensors[source].dtype for name, source in bound.inputs.items())
    return Case(bound.problem, "captured", inputs, outputs if unchanged else None, source=bound.node.name)


def captured_cases(registry: Registry, pack: Pack, precision: str = "fp32") -> tuple[list[Case], list[Uncovered]]:
    """One case for each distinct problem, and the nodes that the registry does not cover."""
    cases: dict[Problem, Case] = {}
    uncovered: dict[tuple[str, str], int] = {}
    for node in pack.graph.nodes:
        try:
            bound = bind_node(registry, pack, node, precision)
        except Unsupported as error:
            reason = str(error)
            uncovered[node.op, reason] = uncovered.get((node.op, reason), 0) + 1
            continue
        case = cases.get(bound.problem) or replace(node_case(pack, bound), count=0)
        cases[bound.problem] = replace(case, count=case.count + 1)
    return list(cases.values()), [Uncovered(op, count, reason) for (op, reason), count in uncovered.items()]
