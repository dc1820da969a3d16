"""Seeded data for a problem's inputs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.digest import seed_of
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.problem import Problem, Tensor
from kreg.registry import Registry

Generator = np.random.Generator
Fill = Callable[[Generator, int, str], Array]


def _normal(rng: Generator, size: int, dtype: str) -> Array:
    return rng.standard_normal(size, np.float32)


def _spread(exponents: tuple[float, float], half: tuple[float, float], negative: bool = False) -> Fill:
    """Sizes between two powers of ten; float16 has a range of its own."""

    def fill(rng: Generator, size: int, dtype: str) -> Array:
        sizes = 10 ** rng.uniform(*(half if dtype == "float16" else exponents), size)
        return -sizes if negative else np.copysign(sizes, _normal(rng, size, dtype))

    return fill


FILLS: dict[str, Fill] = {
    "normal": _normal,
    "negative": lambda rng, size, dtype: -np.abs(_normal(rng, size, dtype)) - 0.125,
    "wide": _spread((-2, 2.2), (-2, 1.3)),  # crosses the points where activations bend and exp overflows
    "ties": lambda rng, size, dtype: rng.integers(-5, 6, size) / 2,
    "large": _spread((2, 8), (0, 1.3)),
    "sparse": lambda rng, size, dtype: _normal(rng, size, dtype) * (rng.random(size) < 0.1),
    "tiny": _spread((-20, -5), (-4, -1)),
    "far-negative": _spread((5, 8), (1, 1.3), negative=True),
    "offset": lambda rng, size, dtype: _normal(rng, size, dtype) + (8 if dtype == "float16" else 100),
}
# Only for ops that do not round: in any other, a right kernel's intermediate values could overflow.
EXTREME_FILLS: dict[str, Fill] = {
    "huge": _spread((8, 38.5), (2, 4.8)),
    "lowest": _spread((38, 38.5), (4.7, 4.8), negative=True),
}
SPECIAL_FILLS = {"nan": (np.nan,), "infinite": (np.inf, -np.inf)}


def fills_for(registry: Registry, problem: Problem) -> list[str]:
    """The sets of finite data that suit a problem, "normal" first."""
    op = registry.op_of(problem)
    exact = not op.table.error.ulps and op.terms(registry.scope(problem)) <= 1
    return [*FILLS, *(EXTREME_FILLS if exact and not problem.epilogue else ())]


def _integers(rng: Generator, tensor: Tensor, fill: str) -> Array:
    if tensor.dtype == "bool":
        return rng.random(tensor.size) < {"negative": 0.0, "large": 1.0, "sparse": 0.1, "offset": 0.9}.get(fill, 0.5)
    limits = np.iinfo(tensor.dtype)
    # Wide types stay small enough that a product cannot overflow, which C leaves undefined.
    reach = {"ties": 2, "tiny": 2, "large": 30_000, "far-negative": 30_000}.get(fill, 255)
    low, high = max(limits.min, -reach), min(limits.max, reach)
    if fill in ("negative", "far-negative", "lowest") and low < 0:
        high = -1 if fill == "negative" else low // 2
    return rng.integers(low, high + 1, tensor.size)


def _into_domain(values: Array, low: float, high: float) -> Array:
    """Folds values back in rather than clipping them, which would leave most of them equal."""
    values = values.astype(np.float64)
    if np.isinf(high):
        return np.where(values < low, 2 * low - values, values)
    if np.isinf(low):
        return np.where(values > high, 2 * high - values, values)
    width = high - low + (isinstance(low, int) and isinstance(high, int) and not (values % 1).any())
    return np.where((values < low) | (values > high), low + (values - low) % (width or 1), values)


def finish_inputs(registry: Registry, problem: Problem, values: Arrays) -> Arrays:
    """Brings flat values into each input's domain, type and shape."""
    op, scope = registry.op_of(problem), registry.scope(problem)
    arrays = {}
    for name, tensor in problem.inputs.items():
        flat = values[name]
        if bounds := op.domain.get(name):
            flat = _into_domain(flat, *(bound(scope) for bound in bounds))
        if DTYPES[tensor.dtype].is_float and tensor.dtype != "float32":
            flat = np.clip(flat, -DTYPES[tensor.dtype].largest, DTYPES[tensor.dtype].largest)
        arrays[name] = flat.astype(numpy_dtype(tensor.dtype)).reshape(tensor.shape)
    return arrays | op.flatten(op.repair(scope | op.group(arrays))) if op.repair else arrays


def random_inputs(registry: Registry, problem: Problem, fill: str = "normal", seed: int = 0) -> Arrays:
    rng = np.random.default_rng(seed_of(problem.key, fill, seed))
    floats = _normal if fill in SPECIAL_FILLS else (FILLS | EXTREME_FILLS)[fill]
    values = {
        name: floats(rng, tensor.size, tensor.dtype) if DTYPES[tensor.dtype].is_float else _integers(rng, tensor, fill)
        for name, tensor in problem.inputs.items()
    }
    arrays = finish_inputs(registry, problem, _within_half(registry, problem, values))
    if fill in SPECIAL_FILLS:
        _sprinkle(registry, problem, arrays, SPECIAL_FILLS[fill], rng)
    return arrays


def _within_half(registry: Registry, problem: Problem, values: Arrays) -> Arrays:
    """Scales a sum's first operand by a power of two, so that a sum that is kept in half cannot overflow."""
    op = registry.op_of(problem)
    floats = [name for name, tensor in problem.inputs.items() if DTYPES[tensor.dtype].is_float and tensor.size]
    if problem.arithmetic == "float" or not floats:
        return values
    operands = floats[: 2 if op.table.error.products else 1]
    total = op.terms(registry.scope(problem)) * math.prod(float(np.abs(values[name]).mean()) for name in operands)
    excess = math.ceil(math.log2(max(4 * total / DTYPES["float16"].largest, 1)))
    return values | {floats[0]: values[floats[0]] / 2**excess}


def _sprinkle(registry: Registry, problem: Problem, arrays: Arrays, specials: Sequence[float], rng: Generator) -> None:
    """Spoils so few elements that most outputs stay finite.

    Weights and the second operand of a product are spared: a right kernel may or may not multiply them by padding.
    """
    op = registry.op_of(problem)
    names = [name for name, tensor in problem.inputs.items() if DTYPES[tensor.dtype].is_float and tensor.size]
    names = [name for name in names if name not in (*op.table.weights, *op.domain)]
    terms = max(int(op.terms(registry.scope(problem))), 1)
    for name in names[: 1 if op.table.error.products or problem.epilogue else None]:
        flat = arrays[name].reshape(-1)
        places = rng.integers(flat.size, size=flat.size // (6 * terms) + len(specials))
        flat[places] = np.resize(specials, places.size)


def borrowed_inputs(registry: Registry, problem: Problem, donors: Sequence[Array]) -> Arrays:
    """Fills the float inputs with other tensors' values, repeated as needed."""
    values = {name: array.reshape(-1) for name, array in random_inputs(registry, problem).items()}
    floats = [name for name, tensor in problem.inputs.items() if DTYPES[tensor.dtype].is_float]
    for index, name in enumerate(floats):
        values[name] = np.resize(np.roll(donors[index % len(donors)], -index), values[name].size)
    return finish_inputs(registry, problem, values)
