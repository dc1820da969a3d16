"""The error model: what each output should be, and how far from it a right kernel can land."""

import itertools
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kreg.cases.references import can_compute, hook_scope, name_outputs, reference, widen
from kreg.check.sensitivity import Margin, half_margin, is_undescribed, measured_margins
from kreg.check.workload import Expected, Noise, Tolerance, Update, Workload
from kreg.core.case import Array, Arrays, Case
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError
from kreg.core.problem import Problem, Shape, Tensor
from kreg.registry import Registry

__all__ = ["Expected", "Tolerance", "TooLarge", "Workload", "prepare"]

ROUNDOFF = DTYPES["float32"].roundoff  # all arithmetic is at least this precise
TF32_ROUNDOFF = 2.0**-9  # a product of two operands that were each cut to 10 bits
CEILING = 2.0**-13  # no stated factor widens an fp32 allowance past this share of the magnitude
NOISE_CEILING = 2.0**-14  # rounding to 10 bits leaves noise of 2**-12.3 or more
REDUCED_FACTOR = 16  # the most that a factor counts for against the roundoff of tf32, fp16 and bf16
_SAMPLE = 1 << 16  # elements that statistics are taken from
_LARGE = 1 << 20  # past this many elements, values are kept and compared in float32
_BLOCK = 1 << 16  # elements
_BYTES_PER_ELEMENT = 24  # a tensor, its float64 copy, and its magnitudes


class TooLarge(KregError):
    """The problem is valid, and its reference does not fit this machine."""


@dataclass(frozen=True)
class _Bound:
    """A float output part of the way through the model."""

    value: Array
    error: Array | None
    magnitude: Array
    usual: Array | None = None  # what a Margin adds to the errors' root mean square

    def widened(self, margin: Margin) -> "_Bound":
        return self if self.error is None else replace(self, error=self.error + margin.worst, usual=margin.usual)


@dataclass(frozen=True)
class _Model:
    terms: int
    ulps: float
    reduced: float  # the relative error that the problem's precision allows; 0 for fp32
    growth: float  # the allowance as a share of the magnitude
    in_half: bool = False

    @staticmethod
    def of(registry: Registry, problem: Problem) -> "_Model":
        op = registry.op_of(problem)
        terms, ulps = max(int(op.terms(registry.scope(problem))), 1), op.table.error.ulps
        products = TF32_ROUNDOFF if problem.tf32 else 0.0
        stored = max((DTYPES[tensor.dtype].roundoff for tensor in problem.outputs.values()), default=0.0)
        reduced = max(products, 2 * stored if stored > ROUNDOFF else 0.0)
        # Roundings that fall either way grow with the root of their number.
        growth = ROUNDOFF * (ulps + math.sqrt(terms - 1)) + products
        return _Model(terms, ulps, reduced, growth, problem.arithmetic != "float")

    @property
    def max_factor(self) -> float:
        if self.in_half:
            return REDUCED_FACTOR
        ceiling = REDUCED_FACTOR * self.reduced or CEILING
        return max(ceiling / self.growth, 1.0) if self.growth else 1.0

    @property
    def drift(self) -> float:
        """Roundings that all fall one way, as when equal terms are added, grow with their number."""
        return ROUNDOFF * (self.terms - 1) / 2


def prepare(registry: Registry, case: Case, compared: bool = True) -> Workload:
    """Raises KregError if one of the op's hooks fails, or if the problem is too large."""
    problem = case.problem
    _check_size(problem)
    inputs = case.inputs()
    varying = tuple(name for name, t in problem.inputs.items() if DTYPES[t.dtype].is_float and not t.const)
    with np.errstate(all="ignore"):
        expected = _expect(registry, case, inputs) if compared else {}
    shapes = {name: tensor.shape for name, tensor in problem.outputs.items()}
    return Workload(inputs, expected, varying, shapes, _update(registry, problem))


def _update(registry: Registry, problem: Problem) -> Update | None:
    source = registry.op_of(problem).table.updates
    if not source:
        return None
    ((name, output),) = problem.outputs.items()
    kept = np.ones(output.shape, bool)
    kept[registry.scope(problem)["changed"]] = False
    return Update(source, name, kept)


def _check_size(problem: Problem) -> None:
    needed = _BYTES_PER_ELEMENT * sum(tensor.size for tensor in problem.tensors.values())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        cause = f"its float64 reference needs about {needed / 2**30:.0f} GB, and this machine has {memory / 2**30:.0f}"
        raise TooLarge(f"{problem.op} {problem.label} is too large to check: {cause}; use a smaller batch")


def _expect(registry: Registry, case: Case, inputs: Arrays) -> dict[str, Expected]:
    problem = case.problem
    op, model = registry.op_of(problem), _Model.of(registry, problem)
    given = case.expected_outputs or (None if can_compute(op) else case.captured_outputs)
    if given:
        values = name_outputs(op, problem, op.group(given()), f"the saved outputs of {case.name}")
    else:
        values = reference(registry, problem, inputs)
    computable = bool(op.ref) or not given
    bounds = _bounds(registry, problem, inputs, values, computable)
    margins = _margins(registry, problem, inputs, bounds, computable)
    bounds |= {name: bounds[name].widened(margin) for name, margin in margins.items()}
    norm = model.growth * _largest_sum(registry, problem, inputs, model)
    if problem.epilogue and not given:
        ((name, start),) = bounds.items()
        bounds = {name: _through_epilogue(registry, problem, inputs, start, model)}
        if start.usual is not None:
            # The magnitude stays that of the float32 model, since the margin has a usual size of its own.
            usual = _through_epilogue(registry, problem, inputs, replace(start, error=start.usual), model).error
            bounds[name] = replace(bounds[name], magnitude=np.abs(bounds[name].value), usual=usual)
        norm *= max(_peak(bounds[name].error) / (_peak(start.error) or math.inf), 1.0)
    exact = not (model.growth or problem.epilogue or given)
    floats = [array for name, array in inputs.items() if DTYPES[problem.inputs[name].dtype].is_float]
    special = not all(np.isfinite(_sample(array)).all() for array in floats)
    # A flushed operand takes its whole product with it.
    partner = max((_peak(array) for array in floats), default=0.0) if op.table.error.products else 0.0
    floor = (model.terms + 1) * DTYPES["float32"].smallest_normal * max(partner, 1.0)
    expected = {}
    for name, tensor in problem.outputs.items():
        if name not in bounds:
            expected[name] = Expected(values[name].astype(tensor.dtype))
            continue
        bound = bounds[name]
        # Saved values carry the rounding errors of whatever computed them.
        error = bound.error * 2 if given and bound.error is not None else bound.error
        noise = None if error is None else _noise(bound, model, _typical_sum(registry, problem, inputs, model))
        whole = Expected(bound.value, error, floor, model.max_factor, exact, max(norm, _peak(error)), noise, special)
        expected[name] = _compact(whole) if tensor.size > _LARGE else whole
    return expected


def _bounds(
    registry: Registry, problem: Problem, inputs: Arrays, values: Arrays, computable: bool = True
) -> dict[str, _Bound]:
    model = _Model.of(registry, problem)
    floats = {
        name: np.ascontiguousarray(values[name], np.float64).reshape(tensor.shape)
        for name, tensor in problem.outputs.items()
        if DTYPES[tensor.dtype].is_float
    }
    if not (floats and model.growth):
        return {name: _Bound(value, None, value) for name, value in floats.items()}
    magnitudes = _magnitudes(registry, problem, inputs, values | floats, computable)
    bounds = {}
    for name, value in floats.items():
        magnitude = np.asarray(magnitudes[name], np.float64)
        if not np.isfinite(magnitude.sum()):
            # An infinite input must not make the allowance of a finite output infinite.
            magnitude = np.where(np.isfinite(magnitude), magnitude, np.abs(value))
        error = np.abs(value, out=np.empty(value.shape))
        error *= model.drift / model.growth
        error += magnitude
        error *= model.growth
        bounds[name] = _Bound(value, error, magnitude)
    return bounds


def _margins(
    registry: Registry, problem: Problem, inputs: Arrays, bounds: dict[str, _Bound], computable: bool
) -> dict[str, Margin]:
    model = _Model.of(registry, problem)
    if model.in_half:
        operand = max(map(_peak, _factors(registry, problem, inputs)), default=1.0)
        return {
            name: half_margin(problem.arithmetic, model.terms, model.ulps, bound.value, bound.magnitude, operand)
            for name, bound in bounds.items()
        }
    op = registry.op_of(problem)
    if op.margin and (stated := op.margin(hook_scope(registry, problem, inputs))) is not None:
        widths = name_outputs(op, problem, stated, op.margin.where)
        return {name: Margin(widths[name], widths[name]) for name in bounds}
    if computable and is_undescribed(op):
        return measured_margins(registry, problem, inputs, {name: bound.value for name, bound in bounds.items()})
    return {}


def _magnitudes(registry: Registry, problem: Problem, inputs: Arrays, values: Arrays, computable: bool) -> Arrays:
    """The size of the intermediate values that each output's roundings are relative to."""
    op = registry.op_of(problem)
    if op.magnitude:
        outputs = {name: value for name, value in op.group(values).items() if name not in op.inputs}
        scope = hook_scope(registry, problem, inputs) | outputs
        return name_outputs(op, problem, op.magnitude(scope), op.magnitude.where)
    floats = {name: array for name, array in inputs.items() if DTYPES[problem.inputs[name].dtype].is_float}
    if op.table.error.magnitude == "linear" and computable:
        sums = reference(registry, problem, inputs | {name: np.abs(array) for name, array in floats.items()})
        return {name: np.abs(array) for name, array in sums.items()}
    magnitudes = {name: np.abs(value.astype(np.float64, copy=False)) for name, value in values.items()}
    if op.table.error.magnitude == "output":
        return magnitudes
    # Nothing is known of the formula, so it may cancel against its inputs, or against constants near 1.
    own = [array for name, array in floats.items() if name in op.inputs or name.rstrip("0123456789") in op.inputs]
    scale = sum(np.abs(widen(array)) for array in own) if op.table.expr else max(map(_peak, own), default=0.0)
    return {name: magnitude + scale + 1 for name, magnitude in magnitudes.items()}


def _stride(size: int) -> int:
    """Shares no factor with the size, so that a sample meets every index of every axis."""
    stride = size // _SAMPLE + 1
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride


def _sample(array: Array) -> Array:
    return array.reshape(-1)[:: _stride(array.size)].astype(np.float64, copy=False)


def _peak(array: Array | None) -> float:
    """The largest finite size in a sample."""
    if array is None:
        return 0.0
    sizes = np.abs(_sample(array))
    peak = float(sizes.max(initial=0))
    return peak if math.isfinite(peak) else float(sizes.max(where=np.isfinite(sizes), initial=0))


def _rms(values: Array) -> float:
    squares = float(np.square(values).sum())
    if not math.isfinite(squares):
        squares = float(np.square(values[np.isfinite(values)]).sum())
    return math.sqrt(squares / max(values.size, 1))


def _factors(registry: Registry, problem: Problem, inputs: Arrays) -> list[Array]:
    """The two operands of an op that sums products; nothing for other ops."""
    op = registry.op_of(problem)
    floats = [inputs[name] for name in op.inputs if name in inputs and DTYPES[problem.inputs[name].dtype].is_float]
    return floats[:2] if op.table.error.products else []


# A transform such as Winograd's mixes in operands that an output does not depend on, like taps over the padding.
def _largest_sum(registry: Registry, problem: Problem, inputs: Arrays, model: _Model) -> float:
    factors = _factors(registry, problem, inputs)
    usual = model.terms * math.prod(_rms(_sample(array)) for array in factors) / 2
    return max(usual, math.prod(map(_peak, factors))) if factors else 0.0


def _typical_sum(registry: Registry, problem: Problem, inputs: Arrays, model: _Model) -> float:
    factors = _factors(registry, problem, inputs)
    return math.sqrt(model.terms) * math.prod(_rms(_sample(array)) for array in factors) if factors else 0.0


def _noise(bound: _Bound, model: _Model, typical_sum: float) -> Noise | None:
    """A long sum's worst case is wider than 10 bits, so its errors are also held to their usual size."""
    value, magnitude = np.abs(_sample(bound.value)), _sample(bound.magnitude)
    root = math.sqrt(model.terms)
    size, random_sum = _rms(value), _rms(magnitude) / root
    if size * 64 < random_sum:
        return None  # so much cancels that these values say nothing about precision
    # Terms sorted by sign give root / 10; operands cut to 10 bits give 4000 / root or more.
    spread = min(model.ulps + root / 5, max(1500 / root, 1.0))
    coherence = np.fmin(value / magnitude, 1.0)
    rounding = _rms(ROUNDOFF * spread * magnitude + model.drift * value * coherence)
    rounding += 0.0 if bound.usual is None else _rms(_sample(bound.usual))
    scale = max(size, random_sum / 8)
    share, max_factor = (model.reduced, REDUCED_FACTOR) if model.reduced else (NOISE_CEILING, 1)
    solid = magnitude <= 128 * value
    return Noise(_stride(bound.value.size), rounding, scale, max(scale, typical_sum / 2), share, max_factor, solid)


def _compact(expected: Expected) -> Expected:
    """Halves the memory that every checked run of a large problem has to read."""
    value = expected.value.astype(np.float32)
    if not np.isfinite(value.sum()):
        return expected
    if expected.error is None:
        return replace(expected, value=value, exact=expected.exact and np.array_equal(value, expected.value))
    return replace(expected, value=value, error=expected.error.astype(np.float32))


def _through_epilogue(registry: Registry, problem: Problem, inputs: Arrays, start: _Bound, model: _Model) -> _Bound:
    """Each step is evaluated five times or more, so a large output goes in blocks that stay in cache, on every core."""
    operands = {name: inputs[name] for step in problem.epilogue for name in step.operands if name in inputs}
    shape = start.value.shape
    if start.value.size <= 2 * _BLOCK:
        return _through_steps(registry, problem, operands, start, model)
    value, error = np.empty(shape), np.empty(shape)

    def carry(block: tuple[slice, ...]) -> None:
        own = {name: _part(array.reshape(problem.inputs[name].shape), block) for name, array in operands.items()}
        first = _Bound(start.value[block], None if start.error is None else start.error[block], start.value[block])
        with np.errstate(all="ignore"):
            last = _through_steps(registry, problem, own, first, model)
        value[block], error[block] = last.value, last.error

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(carry, _blocks(shape)))
    return _Bound(value, error, error / max(model.growth, ROUNDOFF))


def _blocks(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Cuts an array of this shape into runs of at most _BLOCK elements."""
    steps = [max(_BLOCK // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    cuts = ([slice(at, at + step) for at in range(0, extent, step)] for extent, step in zip(shape, steps, strict=True))
    return itertools.product(*cuts)


def _part(array: Array, block: tuple[slice, ...]) -> Array:
    """What broadcasts to a block of the output."""
    cuts = zip(block[len(block) - array.ndim :], array.shape, strict=True)
    index: Any = (*(cut if extent > 1 else slice(None) for cut, extent in cuts), ...)
    return array[index]


def _through_steps(registry: Registry, problem: Problem, inputs: Arrays, start: _Bound, model: _Model) -> _Bound:
    """Carries the allowance through each step by the step's steepest slope within it."""
    (output,) = problem.outputs.values()
    # A trailing launch reads the op's result back from its storage type.
    stored = DTYPES[output.dtype]
    rounding = stored.roundoff * np.abs(start.value) + stored.smallest_normal
    values = {name: widen(array) for name, array in inputs.items()} | {"$0": start.value}
    errors = {"$0": rounding + (0 if start.error is None else start.error)}
    for number, step in enumerate(problem.epilogue, 1):
        operands = dict(zip(registry.op(step.op).inputs, step.operands, strict=True))
        arrays = {name: np.asarray(values[source]) for name, source in operands.items()}
        alone = registry.problem(step.op, {name: Tensor(array.shape) for name, array in arrays.items()}, step.attrs)
        (result,) = _bounds(registry, alone, arrays, reference(registry, alone, arrays)).values()
        # A step's result may be flushed to zero, and a later step may scale that up.
        error = ROUNDOFF * np.abs(result.value) + DTYPES["float32"].smallest_normal
        error = error + (0 if result.error is None else result.error)
        for name, source in operands.items():
            if source in errors:
                slope = np.zeros(result.value.shape)
                for reach in {1.0, -1.0, model.max_factor, -model.max_factor}:
                    (moved,) = reference(
                        registry, alone, arrays | {name: arrays[name] + reach * errors[source]}
                    ).values()
                    np.fmax(slope, np.abs(moved - result.value) / abs(reach), out=slope)
                error = error + slope
        values[f"${number}"], errors[f"${number}"] = result.value, np.asarray(error)
    last = f"${len(problem.epilogue)}"
    return _Bound(values[last], errors[last], errors[last] / max(model.growth, ROUNDOFF))
