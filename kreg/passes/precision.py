"""Narrows a float32 graph to a --precision."""

from collections.abc import Collection
from dataclasses import replace

from kreg.cases.references import stored_as
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError
from kreg.core.problem import Problem
from kreg.graph.graph import Graph, grouped_inputs
from kreg.registry import Registry


def narrowed(registry: Registry, problem: Problem, precision: str, wide: Collection[str] = ()) -> Problem:
    """The tensors named in `wide` stay as they are."""
    if set(wide) >= problem.tensors.keys():
        return problem
    op, dtype = registry.op_of(problem), PRECISIONS[precision]
    tensors = {
        name: tensor if name in (*op.table.input_dtypes, *wide) else stored_as(tensor, dtype)
        for name, tensor in problem.tensors.items()
    }
    attrs = dict(problem.attrs)
    if attrs.get(op.table.output_dtype or "") == "float32" and problem.outputs.keys().isdisjoint(wide):
        attrs[op.table.output_dtype or ""] = dtype
    inputs = grouped_inputs(op, {name: tensors[name] for name in problem.inputs})
    outputs = {name: tensors[name] for name in problem.outputs}
    result = registry.problem(op.name, inputs, attrs, outputs=outputs, tf32=precision == "tf32")
    if op.table.output_dtype == "float32" and len(outputs) == 1:
        result = replace(result, outputs=outputs)  # the next layer reads the narrow type
    result = registry.at_precision(result, precision)
    if not problem.epilogue:
        return result
    operands = {name: tensors[name] for name in problem.inputs if name not in result.inputs}
    return registry.with_epilogue(result, problem.epilogue, operands)


def with_precision(registry: Registry, graph: Graph, precision: str) -> Graph:
    """The same layers with narrower problems; tensors and constants stay as they are, and so do quantised graphs."""
    if precision not in PRECISIONS:
        raise KregError(f'the precision "{precision}" is not one of {", ".join(PRECISIONS)}')
    if precision == "fp32" or any(layer.problem.quantized for layer in graph.layers):
        return graph
    kinds = {(layer.problem, layer.wide) for layer in graph.layers}
    problems = {(problem, wide): narrowed(registry, problem, precision, wide) for problem, wide in kinds}
    return graph.copy(replace(layer, problem=problems[layer.problem, layer.wide]) for layer in graph.layers)
