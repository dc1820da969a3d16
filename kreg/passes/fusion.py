"""Applies a registry's fusion rules, in one pass over the layers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kreg.core.device import Device
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Problem
from kreg.core.size import is_open
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Graph, Layer, is_view
from kreg.passes.epilogues import with_epilogues
from kreg.passes.patterns import Match
from kreg.passes.rules import Rule, load_rules
from kreg.registry import Registry

_MAX_DEPTH = 64  # of rewrites whose results are rewritten again


def fused(
    registry: Registry, graph: Graph, device: Device | None = None, precision: str = "", forced: Rule | None = None
) -> Graph:
    """A tensor that keeps its name keeps its meaning. No rewrite is made that `device` has no kernel for.

    Rules that pay only at times come after the others, and need the `precision`. The `forced` one is used regardless.
    """
    rules = load_rules(registry)
    rewritten = _Rewriter(registry, graph, device, [rule for rule in rules if not rule.prefer]).run()

    def pays(rule: Rule, scope: dict[str, Any]) -> bool:
        facts = scope | {"device": device, "precision": precision}
        return rule is forced or (bool(device and precision) and all(condition(facts) for condition in rule.prefer))

    rewritten = _Rewriter(registry, rewritten, device, [rule for rule in rules if rule.prefer], pays).run()
    heads = {op: rule.name for rule in rules for op in rule.table.epilogue_of}
    return replace(with_epilogues(registry, rewritten, heads), folded={}).pruned()


class _Rewriter:
    """Each layer in turn is offered to the rules as the end of a pattern, and so is each layer that they make."""

    def __init__(
        self,
        registry: Registry,
        graph: Graph,
        device: Device | None,
        rules: list[Rule],
        pays: Callable[[Rule, dict[str, Any]], bool] | None = None,
    ) -> None:
        self.registry, self.device, self.waiting, self.pays = registry, device, graph.layers, pays
        self.builder = Builder(registry, graph.copy([]))
        self.graph, self.uses = self.builder.graph, graph.uses()
        self.placed: dict[Layer, None] = {}
        self.same_as: dict[str, str] = {}  # tensors that turned out to be other tensors
        self.rules: dict[str, list[Rule]] = {}
        self.runnable: dict[Problem, bool] = {}
        self.rewrites = dict.fromkeys(graph.rewrites)
        for rule in rules:
            for op in rule.pattern.root_ops if rule.pattern else ():
                self.rules.setdefault(op, []).append(rule)

    def run(self) -> Graph:
        for layer in self.waiting:
            self._place(layer, 0)
        outputs = {key: self._resolve(name) for key, name in self.graph.outputs.items()}
        return replace(self.graph, layers=list(self.placed), outputs=outputs, rewrites=tuple(self.rewrites))

    def _resolve(self, name: str) -> str:
        while name in self.same_as:
            name = self.same_as[name]
        return name

    def _place(self, layer: Layer, depth: int) -> None:
        if any(name in self.same_as for name in layer.inputs.values()):
            layer = replace(layer, inputs={key: self._resolve(name) for key, name in layer.inputs.items()})
        self.placed[layer] = None
        self.builder.producers.update(dict.fromkeys(layer.outputs.values(), layer))
        source = next(iter(layer.inputs.values()), "")
        if is_view(self.registry, layer) and self.graph.tensors[source] == self.graph.tensors[layer.output]:
            self._replace(layer, self.builder.value(source), [], (), depth)
            return
        result = self.builder.value(layer.output)
        if any(self.uses[name] for name in layer.outputs.values() if name != layer.output):
            return
        for rule in self.rules.get(layer.problem.op, ()):
            assert rule.pattern
            for match in rule.pattern.matches(self.registry, result):
                if self._allowed(rule, match, layer) and (made := self._rewrite(rule, match, result)):
                    if depth > _MAX_DEPTH:
                        raise KregError(f"{rule.where}: keeps matching its own result, at {layer.name}")
                    self._replace(layer, *made, (rule.name,), depth)
                    return

    def _allowed(self, rule: Rule, match: Match, root: Layer) -> bool:
        assert rule.pattern
        values, layers = match.values, set(match.layers)
        if not rule.table.quantized and any(t.quant for layer in layers for t in layer.problem.tensors.values()):
            return False
        if not all(getattr(values[name], "const", False) for name in rule.table.const if name in values):
            return False
        # What the rule replaces must not be needed elsewhere, or it would be computed twice.
        inner_uses = Counter(name for layer in layers for name in layer.inputs.values())
        spared = {values[name].name for name in rule.table.shared if name in values}
        inner = (
            name for layer in layers if layer is not root and layer in self.placed for name in layer.outputs.values()
        )
        if any(self.uses[name] > inner_uses[name] for name in inner if name not in spared):
            return False
        scope = dict.fromkeys(rule.pattern.names) | values
        if self.pays and any(layer.problem.open_sizes for layer in layers):
            return False
        if not all(condition(scope) for condition in rule.when):
            return False
        return not self.pays or self.pays(rule, scope | {"result": self.builder.value(root.output)})

    def _rewrite(self, rule: Rule, match: Match, old: Value) -> tuple[Value, list[Layer]] | None:
        assert rule.pattern and rule.rewrite
        self.graph.layers = made = list[Layer]()
        self.builder.forget_transposes()
        offered = {"g": self.builder, "result": old, "readers": lambda value: self.uses[value.name]}
        try:
            rule.rewrite.require_fixed_sizes(lambda: any(is_open(layer.problem) for layer in match.layers))
            new = rule.rewrite(offered | dict.fromkeys(rule.pattern.names) | match.values)
        except Unsupported:
            return None
        if new is not None and not isinstance(new, Value):
            raise KregError(f"{rule.rewrite.where}: must return a tensor made with `g`, or None, not {new!r}")
        new = new and self.builder.dense(new)
        if new is None or new.tensor != old.tensor or not all(self._can_run(layer) for layer in made):
            return None
        return new, replace(self.graph, layers=made, outputs={"": new.name}).needed_layers()

    def _can_run(self, layer: Layer) -> bool:
        registry, problem = self.registry, layer.problem
        if self.device and problem not in self.runnable:
            refusals = (registry.refusal(kernel, problem, self.device) for kernel in registry.kernels(problem.op))
            self.runnable[problem] = is_view(registry, layer) or not all(refusals)
        return self.runnable.get(problem, True)

    def _replace(self, root: Layer, new: Value, made: list[Layer], rules: tuple[str, ...], depth: int) -> None:
        self.uses.update(name for layer in made for name in layer.inputs.values())
        if made:
            outputs = {key: root.output if name == new.name else name for key, name in made[-1].outputs.items()}
            made[-1] = replace(made[-1], outputs=outputs)
        else:
            self.same_as[root.output] = new.name
            self.uses[new.name] += self.uses[root.output]
        gone = self._remove(root)
        self.rewrites.update(dict.fromkeys(rules))
        for index, layer in enumerate(made):
            # A layer takes over from a removed one of the same op; the last answers for all the others.
            twin = next((old for old in gone if old.problem.op == layer.problem.op), None)
            ancestors = list(gone) if index == len(made) - 1 else [twin] if twin else []
            gone = [old for old in gone if old is not twin]
            nodes = tuple(node for old in ancestors for node in old.nodes)
            inherited = tuple(dict.fromkeys([*(name for old in [*ancestors, root] for name in old.rules), *rules]))
            self._place(replace(layer, name=(twin or root).name, nodes=nodes, rules=inherited), depth + 1)

    def _remove(self, root: Layer) -> list[Layer]:
        """Removes a layer and all that only it needed. Returns them, earliest first."""
        gone = [root]
        del self.placed[root]
        for layer in gone:
            for name in layer.inputs.values():
                self.uses[name] -= 1
                producer = self.builder.producers.get(name)
                if producer in self.placed and not any(self.uses[output] for output in producer.outputs.values()):
                    del self.placed[producer]
                    gone.append(producer)
        return gone[::-1]
