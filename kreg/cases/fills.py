"""Seeded data for a problem's inputs."""

from collections.abc import Callable, Sequence

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.digest import seed_of
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.problem import Problem, Tensor
from kreg.registry import Registry

Generator = np.random.Generator


def _normal(rng: Generator, size: int, dtype: str) -> Array:
    return rng.standard_normal(size, np.float32)


def _scaled(exponent: int, half_exponent: int) -> Callable[[Generator, int, str], Array]:
    def fill(rng: Generator, size: int, dtype: str) -> Array:
        top = half_exponent if dtype == "float16" else exponent
        return _normal(rng, size, dtype) * 10 ** (top * rng.uniform(0.25, 1, size))

    return fill


FILLS: dict[str, Callable[[Generator, int, str], Array]] = {
    "normal": _normal,
    "negative": lambda rng, size, dtype: -np.abs(_normal(rng, size, dtype)) - 0.125,
    "large": _scaled(8, 1),
    "ties": lambda rng, size, dtype: rng.integers(-2, 3, size),
    "tiny": _scaled(-20, -4),
    "sparse": lambda rng, size, dtype: _normal(rng, size, dtype) * (rng.random(size) < 0.1),
}


def _integers(rng: Generator, tensor: Tensor, fill: str) -> Array:
    if tensor.dtype == "bool":
        return rng.random(tensor.size) < {"negative": 0.0, "large": 1.0, "sparse": 0.1}.get(fill, 0.5)
    limits = np.iinfo(tensor.dtype)
    # Wide types stay small enough that a product cannot overflow, which C leaves undefined.
    reach = {"ties": 2, "tiny": 2, "large": 30_000}.get(fill, 255)
    low, high = max(limits.min, -reach), min(limits.max, reach)
    return rng.integers(low, 0 if fill == "negative" and low < 0 else high + 1, tensor.size)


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
    return arrays


def random_inputs(registry: Registry, problem: Problem, fill: str = "normal", seed: int = 0) -> Arrays:
    rng = np.random.default_rng(seed_of(problem.key, fill, seed))
    values = {
        name: FILLS[fill](rng, tensor.size, tensor.dtype)
        if DTYPES[tensor.dtype].is_float
        else _integers(rng, tensor, fill)
        for name, tensor in problem.inputs.items()
    }
    return finish_inputs(registry, problem, values)


def borrowed_inputs(registry: Registry, problem: Problem, donors: Sequence[Array]) -> Arrays:
    """Fills the float inputs with other tensors' values, repeated as needed."""
    values = {name: array.reshape(-1) for name, array in random_inputs(registry, problem).items()}
    floats = [name for name, tensor in problem.inputs.items() if DTYPES[tensor.dtype].is_float]
    for index, name in enumerate(floats):
        values[name] = np.resize(np.roll(donors[index % len(donors)], -index), values[name].size)
    return finish_inputs(registry, problem, values)
