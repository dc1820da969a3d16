"""Joins `expr` ops to the layer whose result they work on."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.problem import Problem, Shape, Step, Tensor
from kreg.graph.graph import Graph, Layer, is_view
from kreg.passes.rules import EVERY_EXPR_OP
from kreg.registry import Registry

MAX_STEPS = 16


def with_epilogues(registry: Registry, graph: Graph, heads: Mapping[str, str]) -> Graph:
    """`heads` maps each op that may take an epilogue to the rule that says so."""
    readers: dict[str, list[int]] = defaultdict(list)
    for index, layer in enumerate(graph.layers):
        for name in layer.inputs.values():
            readers[name].append(index)
    uses = graph.uses()
    layers: list[Layer | None] = list(graph.layers)
    for index, layer in enumerate(graph.layers):
        is_expr = registry.op_of(layer.problem).table.expr
        rule = heads.get(layer.problem.op) or (heads.get(EVERY_EXPR_OP) if is_expr else None)
        if rule and layers[index] == layer and _takes_epilogue(registry, layer):
            group = _Group(registry, layer)
            members = group.grow(graph.layers, layers, readers, uses)
            if members:
                for member in (index, *members):
                    layers[member] = None
                # It runs where its last member did, by when all its operands are there.
                layers[members[-1]] = group.layer([graph.layers[member] for member in members], rule)
    return replace(graph, layers=[layer for layer in layers if layer])


def _takes_epilogue(registry: Registry, layer: Layer) -> bool:
    output, *others = layer.problem.outputs.values()
    plain = not (others or layer.problem.quantized or layer.problem.epilogue or is_view(registry, layer))
    return plain and not registry.op_of(layer.problem).table.updates and output.dtype in FLOATS and output.size > 0


class _Group:
    def __init__(self, registry: Registry, head: Layer) -> None:
        self.registry, self.head = registry, head
        (self.output,) = head.problem.outputs.values()
        self.results = {head.output: "$0"}
        self.steps: list[Step] = []
        self.operands: dict[tuple[str, Tensor], str] = {}

    def grow(
        self, original: list[Layer], current: list[Layer | None], readers: Mapping[str, list[int]], uses: Counter[str]
    ) -> list[int]:
        """Takes in readers in running order, and keeps the longest run that leaves no inner result needed outside."""
        members: list[int] = []
        kept_members = kept_steps = 0
        queue, unread = sorted(readers[self.head.output]), uses[self.head.output]
        while queue and len(self.steps) < MAX_STEPS and len(members) < 4 * MAX_STEPS:
            index = heapq.heappop(queue)
            if members and index == members[-1]:
                continue
            layer = original[index]
            if current[index] is not layer or not self._absorb(layer):
                break
            members.append(index)
            unread -= sum(name in self.results for name in layer.inputs.values())
            if not unread and not is_view(self.registry, layer):
                kept_members, kept_steps = len(members), len(self.steps)
            unread += uses[layer.output]
            for reader in readers[layer.output]:
                heapq.heappush(queue, reader)
        del self.steps[kept_steps:]
        return members[:kept_members]

    def _absorb(self, layer: Layer) -> bool:
        problem, table = layer.problem, self.registry.op_of(layer.problem).table
        if any(tensor.dtype != self.output.dtype or tensor.quant for tensor in problem.tensors.values()):
            return False
        if is_view(self.registry, layer):
            if len(layer.inputs) == 1:
                self.results[layer.output] = self.results[next(iter(layer.inputs.values()))]
            return len(layer.inputs) == 1
        usual = all(problem.attrs[name] == value for name, value in table.assume.items())
        if not table.expr or table.output_dtype or table.input_dtypes or problem.epilogue or not usual:
            return False
        (output,) = problem.outputs.values()
        outside = {key: problem.inputs[key] for key, name in layer.inputs.items() if name not in self.results}
        shapes = {key: self._seen_from_head(tensor, output.shape) for key, tensor in outside.items()}
        if output.size != self.output.size or None in shapes.values():
            return False
        if table.shape and not self._accepts(problem, shapes):
            return False
        operands = []
        for key, name in layer.inputs.items():
            if key in outside:
                tensor = replace(outside[key], shape=shapes[key] or ())
                operands.append(self.operands.setdefault((name, tensor), f"operand{len(self.operands)}"))
            else:
                operands.append(self.results[name])
        self.steps.append(Step(problem.op, tuple(operands), problem.attrs))
        self.results[layer.output] = f"${len(self.steps)}"
        return True

    def _seen_from_head(self, operand: Tensor, shape: Shape) -> Shape | None:
        """The operand's shape against the head's output, which a reshape may have turned into `shape`."""
        if shape == self.output.shape:
            return operand.shape
        if operand.shape[-1:] == self.output.shape[-1:] == (operand.size,):
            return (operand.size,)
        return () if operand.size == 1 else self.output.shape if operand.size == self.output.size else None

    def _accepts(self, problem: Problem, shapes: Mapping[str, Shape | None]) -> bool:
        """Whether an op with a shape function of its own also takes the shapes that it would have as a step."""
        inputs = {
            key: replace(tensor, shape=shapes.get(key, self.output.shape) or ())
            for key, tensor in problem.inputs.items()
        }
        try:
            (output,) = self.registry.problem(problem.op, inputs, problem.attrs).outputs.values()
        except KregError:
            return False
        return output.shape == self.output.shape

    def layer(self, members: list[Layer], rule: str) -> Layer:
        head, used = self.head, {operand for step in self.steps for operand in step.operands}
        operands = {key: source for source, key in self.operands.items() if key in used}
        problem = self.registry.with_epilogue(head.problem, self.steps, {k: t for k, (_, t) in operands.items()})
        inputs = head.inputs | {key: name for key, (name, _) in operands.items()}
        nodes = tuple(node for layer in (head, *members) for node in layer.nodes)
        rules = tuple(dict.fromkeys([*(name for layer in (head, *members) for name in layer.rules), rule]))
        return Layer(head.name, problem, inputs, dict.fromkeys(head.outputs, members[-1].output), nodes, rules)
