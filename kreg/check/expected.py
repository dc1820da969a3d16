"""The error model: what each output should be, and how far from it a right kernel can land."""

import math
from dataclasses import dataclass

import numpy as np

from kreg.cases.references import hook_scope, name_outputs, reference, widen
from kreg.core.case import Array, Arrays, Case
from kreg.core.dtypes import DTYPES
from kreg.core.problem import Problem, Tensor
from kreg.registry import Kernel, Op, Registry

ROUNDOFF = DTYPES["float32"].roundoff  # all arithmetic is at least this precise
TF32_ROUNDOFF = 2.0**-9  # a product of two operands that were each cut to 10 bits
# No stated factor widens an fp32 allowance past this share of the magnitude, so 10 good bits never pass.
CEILING = 2.0**-13


@dataclass(frozen=True)
class Expected:
    value: Array  # float64, for every float type
    error: Array | None  # each element's allowance at factor 1; None if it must be exact
    floor: float = 0.0  # what flushing subnormals to zero can lose
    max_factor: float = 1.0


@dataclass(frozen=True)
class Workload:
    """A case's arrays, ready for any kernel."""

    inputs: Arrays
    expected: dict[str, Expected]


@dataclass(frozen=True)
class Tolerance:
    """What a kernel's entry, or the user, adds to the model. `rtol` and `atol` replace it."""

    factor: float = 1.0
    normwise: bool = False
    rtol: float | None = None
    atol: float | None = None

    @staticmethod
    def of(op: Op, kernel: Kernel, rtol: float | None = None, atol: float | None = None) -> "Tolerance":
        stated = [(rtol, atol), *((table.rtol, table.atol) for table in (kernel.table.error, op.table.error))]
        override = next((pair for pair in stated if pair != (None, None)), (None, None))
        return Tolerance(kernel.table.error.factor, kernel.table.error.normwise, *override)


def prepare(registry: Registry, case: Case) -> Workload:
    inputs = case.inputs()
    with np.errstate(all="ignore"):
        expected = _expect(registry, case.problem, inputs)
        if case.problem.epilogue:
            ((name, result),) = expected.items()
            expected = {name: _through_epilogue(registry, case.problem, inputs, result)}
    return Workload(inputs, expected)


def _expect(registry: Registry, problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    op = registry.op_of(problem)
    model, values = op.table.error, reference(registry, problem, inputs)
    terms = max(int(op.terms(registry.scope(problem))), 1)
    floats = [name for name, tensor in problem.outputs.items() if DTYPES[tensor.dtype].is_float]
    magnitudes = _magnitudes(registry, problem, inputs, values) if floats and model.ulps else {}
    # Roundings that fall either way grow with the root of their number; those that all fall one way,
    # as when equal terms are added, grow with the number itself but only in proportion to the sum.
    growth = ROUNDOFF * (model.ulps + math.sqrt(terms - 1)) + (TF32_ROUNDOFF if problem.tf32 else 0)
    expected = {}
    for name, value in values.items():
        if name not in floats:
            expected[name] = Expected(value.astype(problem.outputs[name].dtype), None)
            continue
        value, error = value.astype(np.float64, copy=False), None
        if name in magnitudes:
            error = np.asarray(growth * magnitudes[name] + ROUNDOFF * (terms - 1) / 2 * np.abs(value), np.float32)
        floor = (terms + 1) * DTYPES["float32"].smallest_normal
        expected[name] = Expected(value, error, floor, max(CEILING / growth, 1.0) if growth else 1.0)
    return expected


def _magnitudes(registry: Registry, problem: Problem, inputs: Arrays, values: Arrays) -> Arrays:
    """The size of the intermediate values that each output's roundings are relative to."""
    op = registry.op_of(problem)
    if op.magnitude:
        scope = hook_scope(registry, problem, inputs) | op.group(values)
        return name_outputs(op, problem, op.magnitude(scope), op.magnitude.where)
    if op.table.error.magnitude == "linear":
        sizes = {
            name: np.abs(widen(a)) if DTYPES[problem.inputs[name].dtype].is_float else a for name, a in inputs.items()
        }
        return reference(registry, problem, sizes)
    magnitudes = {name: np.abs(value.astype(np.float64)) for name, value in values.items()}
    if op.table.error.magnitude == "unknown":
        # Nothing is known of the formula, so it may cancel against its inputs, or against constants near 1.
        own = [np.abs(widen(array)) for name, array in inputs.items() if name.rstrip("0123456789") in op.inputs]
        scale = sum(own) if op.table.expr else max((np.nanmax(array, initial=0) for array in own), default=0)
        return {name: magnitude + scale + 1 for name, magnitude in magnitudes.items()}
    return magnitudes


def _through_epilogue(registry: Registry, problem: Problem, inputs: Arrays, start: Expected) -> Expected:
    """Carries the allowance through each step by the step's steepest slope within the widest allowance."""
    (output,) = problem.outputs.values()
    # A trailing launch reads the op's result back from its storage type.
    rounding = DTYPES[output.dtype].roundoff * np.abs(start.value) + DTYPES[output.dtype].smallest_normal
    values = {name: widen(array) for name, array in inputs.items()} | {"$0": start.value}
    errors = {"$0": rounding + (0 if start.error is None else start.error)}
    for number, step in enumerate(problem.epilogue, 1):
        operands = dict(zip(registry.op(step.op).inputs, step.operands, strict=True))
        arrays = {name: np.asarray(values[source]) for name, source in operands.items()}
        alone = registry.problem(step.op, {name: Tensor(array.shape) for name, array in arrays.items()}, step.attrs)
        (result,) = _expect(registry, alone, arrays).values()
        error = np.zeros(result.value.shape) + (0 if result.error is None else result.error)
        for name, source in operands.items():
            if source in errors:
                reach = errors[source] * start.max_factor
                moved = (reference(registry, alone, arrays | {name: arrays[name] + way * reach}) for way in (1, -1))
                error += np.fmax(*(np.abs(shifted["y"] - result.value) for shifted in moved)) / start.max_factor
        values[f"${number}"], errors[f"${number}"] = result.value, error
    last = f"${len(problem.epilogue)}"
    return Expected(values[last], errors[last].astype(np.float32), start.floor, start.max_factor)
