"""Epilogues and views to test a kernel with. An epilogue is made of the first exact `expr` ops in the registry."""

import random
from dataclasses import replace
from functools import lru_cache

import numpy as np

from kreg.cases.references import reference
from kreg.core.digest import seed_of
from kreg.core.dtypes import NARROW_FLOATS
from kreg.core.errors import Unsupported
from kreg.core.problem import Problem, Step, Tensor
from kreg.core.view import View
from kreg.registry import Op, Registry

FORMS = ("channel", "whole")  # the shape of its extra operand: a bias, or a residual
VIEWS = "views"  # a further form: every tensor but the weights is a view
_OPERAND = "probe"


def _bends_smoothly(registry: Registry, op: Op) -> bool:
    """Whether a unary op is neither linear nor a step, which would make a rounding error a whole unit."""
    grid = np.linspace(-3, 3, 49)
    problem = registry.problem(op.name, {name: Tensor(grid.shape) for name in op.inputs})
    (values,) = reference(registry, problem, dict.fromkeys(op.inputs, grid)).values()
    slopes = np.diff(values) / np.diff(grid)
    return bool(np.abs(slopes).max() <= 1 and np.ptp(slopes) > 0)


@lru_cache(maxsize=8)
def _first_exact(registry: Registry, inputs: int) -> Op:
    for op in registry.ops.values():
        table = op.table
        plain = not (table.attrs or table.params or table.domain or table.output_dtype or table.input_dtypes)
        exact = op.ref and not table.error.ulps and "float16" in op.dtypes
        fits = table.expr and table.vectorizes and plain and exact and len(op.inputs) == inputs
        if fits and (inputs > 1 or _bends_smoothly(registry, op)):
            return op
    raise Unsupported("the registry has no exact elementwise op to test epilogues with")


def _view(tensor: Tensor, rng: random.Random) -> View:
    """Rows of a wider matrix, as in a concatenation, or else with the last two axes swapped."""
    row = tensor.shape[-1]
    rows, dtype = (
        tensor.size // row,
        rng.choice([tensor.dtype, "float32"]) if tensor.dtype in NARROW_FLOATS else tensor.dtype,
    )
    if rng.random() < 0.25:
        return View.of(0, (rows, row), (1, rows), tensor.size, dtype)
    before, after = rng.choice([(16, 32), (0, 8), (3, 2), (16, 0)])
    pitch = before + row + after
    return View.of(before, (rows, row), (pitch, 1), rows * pitch, dtype)


def with_probe(registry: Registry, problem: Problem, form: str) -> Problem:
    """Raises Unsupported if the problem cannot take it."""
    if registry.op_of(problem).table.updates:
        raise Unsupported(f"{problem.op} writes only a part of its output, so it takes no epilogue and no views")
    if form == VIEWS:
        rng, tensors = random.Random(seed_of(problem.key)), problem.tensors.items()
        return replace(problem, views={name: _view(x, rng) for name, x in tensors if x.rank and x.size and not x.const})
    output = next(iter(problem.outputs.values()))
    operand = Tensor(output.shape if form == "whole" else output.shape[-1:], output.dtype)
    steps = [Step(_first_exact(registry, 2).name, ("$0", _OPERAND)), Step(_first_exact(registry, 1).name, ("$1",))]
    return registry.with_epilogue(problem, steps, {_OPERAND: operand})
