"""Holds each op's `grad` rule to finite differences of its float64 reference. No kernel runs."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kreg.cases.draws import Draw, draw_problem
from kreg.cases.fills import random_inputs
from kreg.cases.keywords import keyword_matcher
from kreg.cases.references import reference
from kreg.check.tester import Test
from kreg.core.case import Array
from kreg.core.digest import seed_of
from kreg.core.errors import KregError
from kreg.core.problem import Problem
from kreg.core.trial import Trial
from kreg.graph.builder import Builder, Value
from kreg.graph.evaluator import value_of
from kreg.graph.graph import Layer
from kreg.passes.gradients import NoGradient, layer_gradients, rule_for
from kreg.registry import Op, Registry

PROBLEMS = 4
_MOST_ELEMENTS = 600
_STEPS = (1e-6, 1e-8, 1e-4)  # a step may cross a kink, or drown in roundings; one that agrees is enough
_TOLERANCE = 1e-4  # of the size of the derivative's terms


def gradient_tests(registry: Registry, names: Sequence[str], keyword: str | None, seed: int = 0) -> list[Test]:
    """They carry their verdicts, so only those that -k keeps are worked out."""
    matches = keyword_matcher(keyword or "")
    ops = [registry.ops[name] for name in names if name in registry.ops and matches(f"grad.{name}")]
    verdicts = {op.name: gradient_verdict(registry, op, seed) for op in ops}
    return [Test(f"grad.{name}", None, None, verdict=verdict) for name, verdict in verdicts.items() if verdict]


def gradient_verdict(registry: Registry, op: Op, seed: int = 0) -> Trial | None:
    """None for an op with no rule, or with nothing to hold one to."""
    if not (op.ref and "float32" in op.dtypes and rule_for(registry, op)):
        return None
    checked, refusal = 0, ""
    for problem in _problems(registry, op, seed):
        try:
            faults = list(_faults(registry, problem, seed))
        except NoGradient as error:
            refusal = str(error)
            continue
        except KregError as error:
            return Trial("fail", f"its gradient cannot be built for {problem.label}: {error}")
        if fault := next(filter(None, faults), ""):
            return Trial("fail", f"{problem.label} {problem.attrs}: {fault}")
        checked += bool(faults)
    return Trial("pass") if checked else Trial("skip", refusal) if refusal else None


def _problems(registry: Registry, op: Op, seed: int) -> Iterator[Problem]:
    rng, found = random.Random(seed_of(op.name, "gradient", seed)), 0
    for _ in range(12 * PROBLEMS):
        try:
            problem = draw_problem(registry, op, Draw("float32", rng, tiles=(2, 4), allow_long=False))
        except KregError:
            continue
        if all(0 < tensor.size <= _MOST_ELEMENTS for tensor in problem.tensors.values()):
            yield problem
            if (found := found + 1) == PROBLEMS:
                return


def _faults(registry: Registry, problem: Problem, seed: int) -> Iterator[str]:
    """For each input with a gradient, what is wrong with that along a random direction, or nothing."""
    rng, g = np.random.default_rng(seed_of(problem.key, seed)), Builder(registry)
    floats = [key for key, tensor in problem.inputs.items() if tensor.dtype == "float32"]
    arrays = {
        k: x.astype(np.float64) if k in floats else x for k, x in random_inputs(registry, problem, seed=seed).items()
    }
    inputs = {key: g.declare(key, replace(tensor, const=False)) for key, tensor in problem.inputs.items()}
    layer = next(iter(g.apply(registry.op_of(problem), inputs, problem.attrs).values())).layer
    weights = {key: rng.standard_normal(y.shape) for key, y in problem.outputs.items() if y.dtype == "float32"}
    if not (layer and floats and weights):
        return
    seeds = {key: g.input(f"seed of {key}", array.shape) for key, array in weights.items()}
    known = arrays | {seeds[key].name: array for key, array in weights.items()}

    def slope(key: str, direction: Array, step: float) -> float:
        ends = [reference(registry, problem, arrays | {key: arrays[key] + at * direction}) for at in (step, -step)]
        return sum(float(((ends[0][name] - ends[1][name]) * x).sum()) for name, x in weights.items()) / (2 * step)

    def fault(key: str, gradient: Value) -> str:
        direction = rng.standard_normal(arrays[key].shape)
        terms = value_of(registry, g.producers, gradient.name, g.graph.constants.get, known) * direction
        allowance, slopes = _TOLERANCE * np.linalg.norm(terms) + 1e-7, []
        for step in _STEPS:
            slopes.append(slope(key, direction, step))
            if abs(slopes[-1] - terms.sum()) <= allowance:
                return ""
        found = f"the gradient of {key} gives a slope of {terms.sum():.6g}, and finite differences {slopes[0]:.6g}"
        return found if np.isfinite(slopes).any() else ""

    for key, gradient in _gradients(g, layer, seeds, floats).items():
        with np.errstate(all="ignore"):
            found = fault(key, gradient)
        yield found


def _gradients(g: Builder, layer: Layer, seeds: dict[str, Value], keys: list[str]) -> dict[str, Value]:
    """A rule need not cover every input, but must cover one."""
    try:
        return layer_gradients(g, layer, seeds, keys)
    except NoGradient:
        found: dict[str, Value] = {}
        for key in keys:
            with contextlib.suppress(NoGradient):
                found |= layer_gradients(g, layer, seeds, [key])
        if not found:
            raise
        return found
