"""`kreg.grad`: the gradient of a function of `kreg.ops` calls, as a fused function."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kreg.api.fusing import fuse
from kreg.api.signatures import first_value
from kreg.compile.engine import Files
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.graph.arguments import as_array
from kreg.graph.builder import Value
from kreg.passes.gradients import backward, variable, zeros


def grad(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    registry: Files = None,
    device: str | None = None,
    precision: str = "fp32",
) -> Callable[..., Any]:
    """The gradient of a scalar result by the arguments numbered, each an array or lists and dicts of arrays."""
    if not callable(function):
        raise KregError("grad takes a function, as in kreg.grad(lambda x: kreg.ops.Sum(kreg.ops.Square(x), 0))")
    numbers = argnums if isinstance(argnums, list | tuple) else [argnums]
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise KregError(f"argnums must be the position of an argument, or several; not {argnums!r}")

    def traced(*args: Any, **keywords: Any) -> Any:
        found = _gradients(function, args, keywords, _positions(numbers, args))
        return found[0] if isinstance(argnums, int) else tuple(found)

    fused = fuse(traced, registry=registry, device=device, precision=precision)

    @functools.wraps(function)
    def gradient(*args: Any, **keywords: Any) -> Any:
        # A Python float would otherwise be compiled in.
        chosen = _positions(numbers, args)
        return fused(*(_mapped(_number, arg) if at in chosen else arg for at, arg in enumerate(args)), **keywords)

    return gradient


def _positions(numbers: Sequence[Any], args: Sequence[Any]) -> list[int]:
    if outside := [number for number in numbers if not -len(args) <= number < len(args)]:
        raise KregError(f"argnums names argument {outside[0]}, and the call has {len(args)} by position")
    return [number % len(args) for number in numbers]


def _number(value: Any) -> Any:
    if isinstance(value, int):
        raise KregError(f"grad needs floats to differentiate by, not the {type(value).__name__} {value}")
    return np.asarray(value, np.float32) if isinstance(value, float) else value


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {name: _mapped(function, item) for name, item in value.items()}
    return function(value)


def _gradients(
    function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any], positions: Sequence[int]
) -> list[Any]:
    any_value = first_value([*args, *keywords.values()])
    if any_value is None:
        raise KregError("grad needs an array to differentiate by")
    g, leaves = any_value.builder, list[Value]()

    def varied(leaf: Any) -> Value:
        x = leaf if isinstance(leaf, Value) else g.constant(as_array(leaf, "an argument of grad"))
        if x.dtype not in FLOATS:
            raise KregError(f"grad needs floats to differentiate by, not {x.dtype}")
        leaves.append(variable(g, x))
        return leaves[-1]

    given = [_mapped(varied, arg) if at in positions else arg for at, arg in enumerate(args)]
    first, result = len(g.graph.layers), function(*given, **keywords)
    if not isinstance(result, Value) or result.shape or result.dtype not in FLOATS:
        found = f"{result.dtype} of the shape {result.shape}" if isinstance(result, Value) else type(result).__name__
        raise KregError(f"grad needs a function whose result is a float scalar, not {found}")
    gradients: Iterator[Value | None] = iter(backward(g, [(result, g.constant(1, result.dtype))], leaves, first))
    by_position = {at: _mapped(lambda x: next(gradients) or zeros(g, x), given[at]) for at in sorted(set(positions))}
    return [by_position[at] for at in positions]
