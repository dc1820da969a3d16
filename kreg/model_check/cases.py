"""Cases from fused graphs: a model's fused problems for tuning, and the tests of the fusion rules."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kreg.cases.derived import donors
from kreg.check.suite import Test
from kreg.core.case import Array, Case, Origin
from kreg.core.digest import seed_of
from kreg.core.errors import KregError
from kreg.core.problem import Problem, Quant
from kreg.core.trial import Trial
from kreg.graph.builder import Builder, Value
from kreg.graph.evaluator import Known, stored
from kreg.graph.graph import Graph, Layer, is_view
from kreg.importers.packs import PackContents, read_pack
from kreg.model_check.expectations import Expectations
from kreg.model_check.subjects import captured_in
from kreg.passes.fusion import fused
from kreg.passes.overflow import within_range
from kreg.passes.precision import with_precision
from kreg.passes.rules import Rule, load_rules
from kreg.registry import Registry
from kreg.store.pack import Pack
from kreg.tune.selection import Selector

_MARK = "fusion:"


def graph_cases(
    registry: Registry, graph: Graph, known: Known, precision: str, origin: Origin = "captured"
) -> list[Case]:
    """One case for each distinct problem that the graph launches."""
    graph = within_range(registry, graph, precision)
    meaning, cases = Expectations(registry, graph, known), dict[Problem, Case]()
    for layer, narrow in zip(graph.layers, with_precision(registry, graph, precision).layers, strict=True):
        if not is_view(registry, layer):
            inputs = partial(meaning.inputs, layer, narrow.problem)
            case = cases.get(narrow.problem) or Case(narrow.problem, origin, inputs, count=0, source=layer.name)
            cases[narrow.problem] = replace(case, count=case.count + 1)
    return list(cases.values())


def fused_cases(selector: Selector, packs: Sequence[PackContents], precision: str = "fp32") -> list[Case]:
    """The problems that `kreg run` launches, as far as the registry covers the models."""
    registry = selector.registry
    unfused = [(read_pack(registry, pack, partial=True), pack) for pack in packs]
    graphs = [(fused(registry, graph, selector.device, precision), pack) for graph, pack in unfused]
    cases = (case for graph, pack in graphs for case in graph_cases(registry, graph, captured_in(pack), precision))
    return list({case.problem: case for case in cases}.values())


def find_case(selector: Selector, packs: Sequence[Pack], problem: Problem, fill: str) -> Case | None:
    """The case that a recorded result of a fused layer was made on."""
    if fill.startswith(_MARK):
        tests = fusion_tests(selector, packs, problem.precision)
        return next((t.case for t in tests if t.case and (t.case.problem, t.case.fill) == (problem, fill)), None)
    return next((case for case in fused_cases(selector, packs, problem.precision) if case.problem == problem), None)


def fusion_tests(
    selector: Selector, packs: Sequence[Pack], precision: str = "fp32", ops: Sequence[str] = (), pattern: str = "*"
) -> list[Test]:
    """Each distinct fusion in the models, and each rule's examples.

    A fused layer must mean what the chain that it replaces does, which is settled here; its kernel is then tested
    like any other. A case's name ends with the rules that made it. `ops` and `pattern` narrow the tests to some
    kernels; a rule that is at fault by itself is reported only where nothing is left out.
    """
    registry, tests, fired = selector.registry, list[Test](), set[str]()
    for pack in packs:
        graph = read_pack(registry, pack, partial=True)
        result = fused(registry, graph, selector.device, precision)
        tests += _tests(selector, graph, result, captured_in(pack), precision, None)
        fired.update(result.rewrites, *(layer.rules for layer in result.layers))
    values = [packs[0].array(name).astype(np.float32).reshape(-1) for name in donors(packs[0])] if packs else []
    for rule in load_rules(registry):
        found = list(_example_tests(selector, rule, values, precision, fired))
        if not found and rule.name not in fired:
            found = [_failed(rule, f"{rule.where}: no case: it matches nothing in the model, and has no `examples`")]
        tests += found
    everything = pattern == "*" and set(ops) in (set(), set(registry.names))
    chosen: dict[object, Test] = {}
    for test in tests:
        if not test.case:
            chosen |= {test.verdict: test} if everything else {}
        elif (not ops or test.op in ops) and registry.applicable(test.case.problem, selector.device, pattern):
            kernel, _, _ = next(selector.for_testing.options(test.case.problem, pattern))
            chosen[test.case.name, test.verdict] = replace(test, kernel=kernel)
    return list(chosen.values())


def _failed(rule: Rule, message: str) -> Test:
    return Test(f"fusion.{rule.name}", None, None, verdict=Trial("fail", message))


def _tests(
    selector: Selector, graph: Graph, result: Graph, known: Known, precision: str, rule: Rule | None
) -> list[Test]:
    registry = selector.registry
    chain, meaning = Expectations(registry, graph, known), Expectations(registry, result, known)
    narrowed = dict(zip(result.layers, with_precision(registry, result, precision).layers, strict=True))
    # With the output, since a rule that drops an op gives an earlier layer's work a new meaning.
    before = {(layer.problem, layer.output, *layer.inputs.values()) for layer in graph.layers}
    tests: dict[str, Test] = {}
    for layer in result.layers:
        if (layer.problem, layer.output, *layer.inputs.values()) in before or known(layer.output) is None:
            continue
        worker = meaning.worker(layer)
        problem, rules = narrowed[worker].problem, [rule.name] if rule else layer.rules
        origin: Origin = "derived" if rule else "captured"
        inputs = partial(meaning.inputs, worker, problem)
        case = Case(problem, origin, inputs, fill=_MARK + "+".join(rules), source=layer.name)
        if not rules or case.name in tests:
            continue
        tests[case.name] = Test(problem.op, None, case, verdict=_differs(chain, meaning, layer))
    return list(tests.values())


def _differs(chain: Expectations, meaning: Expectations, layer: Layer) -> Trial | None:
    given = meaning.sources(layer)
    for name, expected in meaning.expected(layer).items():
        if meaning.known(name) is not None:
            message = meaning.disagreement(layer, name, expected, chain.value(name, given))
            if message:
                subject = f"fusion by {', '.join(layer.rules)} changes the result at {layer.name}"
                return Trial("fail", f'{subject} ("expected" is the fused layer, "got" the unfused chain): {message}')
    return None


class _Example:
    """What an `examples` hook builds with."""

    def __init__(self, registry: Registry, rule: Rule, values: Sequence[Array]) -> None:
        self.builder, self.arrays = Builder(registry), dict[str, Array]()
        self._rng = np.random.default_rng(seed_of(rule.name))
        self._values = values or [self._rng.standard_normal(4099, np.float32)]

    def activation(self, shape: Sequence[int], dtype: str = "float32", quant: Quant | None = None) -> Value:
        value = self.builder.input(f"x{len(self.arrays)}", shape, dtype, quant)
        donor = self._values[len(self.arrays) % len(self._values)]
        array = np.resize(np.roll(donor, -int(self._rng.integers(donor.size))), value.size)
        array = array / (np.sqrt(np.mean(np.square(donor, dtype=np.float64))) or 1)
        if quant:
            limits = np.iinfo(dtype)
            array = np.clip(np.rint(array / quant.scale[0]) + quant.zero_point[0], limits.min, limits.max)
        self.arrays[value.name] = stored(array, value.tensor)
        return value

    def weights(self, shape: Sequence[int]) -> Value:
        return self.builder.constant(
            self._rng.standard_normal(shape) / math.sqrt(math.prod(shape[:-1])), name="weights"
        )


def _example_tests(
    selector: Selector, rule: Rule, values: Sequence[Array], precision: str, fired: set[str]
) -> Iterator[Test]:
    registry = selector.registry
    example = _Example(registry, rule, values)
    try:
        offered = {"g": example.builder, "activation": example.activation, "weights": example.weights}
        made = rule.examples(offered) if rule.examples else []
        outputs = [made] if isinstance(made, Value) else list(made or ())
        if not all(isinstance(output, Value) for output in outputs):
            raise KregError(f"{rule.where}.examples: must give tensors made with `g`")
        for number, output in enumerate(outputs, 1):
            graph = example.builder.finish({"y": output})
            result = fused(registry, graph, selector.device, precision, rule)
            if rule.name not in {*result.rewrites, *(name for layer in result.layers for name in layer.rules)}:
                yield _failed(rule, f"{rule.where}: does not apply to its own example {number}")
                continue
            unfused = Expectations(registry, graph, example.arrays.get)
            tensors = {name: stored(unfused.value(name), graph.tensors[name]) for name in unfused.producers}
            tensors |= example.arrays
            yield from _tests(selector, graph, result, tensors.get, precision, rule)
            old, new = graph.outputs["y"], result.outputs["y"]
            if new != old and new in tensors:  # the rule handed back an earlier tensor, so no layer answers for it
                fired.add(rule.name)
                chain, last = Expectations(registry, graph, tensors.get), unfused.producers[old]
                if message := chain.disagreement(last, old, chain.expected(last)[old], tensors[new]):
                    yield _failed(rule, f"{rule.where}: changes the result of its example {number}: {message}")
    except KregError as error:
        yield _failed(rule, f"{rule.where}: {error}")
    except Exception as error:  # a generator's body runs outside the hook's own error handling
        yield _failed(rule, f"{rule.where}.examples: {type(error).__name__}: {error}")
