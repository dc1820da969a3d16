"""Follows a tensor back through the ops that only move it, so that its reader can take it from where it first lay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kreg.core.problem import Shape
from kreg.graph.builder import Builder, Value

from .strided import Strided

Readers = Callable[[Value], int]


@dataclass(frozen=True)
class Reading:
    """`view` of `source`, times `factor`."""

    source: Value
    view: Strided
    factor: float = 1.0

    @staticmethod
    def whole(value: Value) -> "Reading":
        return Reading(value, Strided.dense(value.shape))


def named_sizes(g: Builder, value: Value) -> dict[str, Any]:
    assert value.layer
    return g.registry.scope(value.layer.problem)


def is_reshape(g: Builder, value: Value) -> bool:
    return bool(value.op and g.registry.op(value.op).table.view and len(value.inputs) == 1)


def reshaped(g: Builder, value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else g.Reshape(value, shape)


def unreshaped(g: Builder, value: Value) -> Value:
    while is_reshape(g, value) and not value.const:
        (value,) = value.inputs.values()
    return value


def number(value: Value) -> float | None:
    """Its value, if it is a constant with only one."""
    if not (value.const and value.size):
        return None
    first = value.array.flat[0]
    return float(first) if (value.array == first).all() else None


def scaling(value: Value) -> tuple[Value, float] | None:
    """What it is a positive constant multiple of."""
    if value.op not in ("Mul", "RealDiv"):
        return None
    a, b = value.inputs.values()
    for x, by in [(a, b), (b, a)][: 2 if value.op == "Mul" else 1]:
        if x.size == value.size and (factor := number(by)) and 1e-10 < factor < 1e10:
            return x, factor if value.op == "Mul" else 1 / factor
    return None


def moved_from(g: Builder, value: Value) -> Reading | None:
    """The view of its op's input that it is, if there is one."""
    if not (value.layer and value.size) or value.const or value.quant:
        return None
    inputs = value.inputs
    if is_reshape(g, value):
        return Reading(next(iter(inputs.values())), Strided.dense(value.shape))
    if value.op == "GatherV2" and inputs["indices"].const and inputs["indices"].size == 1:
        x, index = inputs["x"], int(inputs["indices"].array.item())
        whole, axis = Strided.dense(x.shape), value.attrs["axis"] % x.rank
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return (
            Reading(x, Strided(index * whole.strides[axis], shape, whole.strides))
            if 0 <= index < x.shape[axis]
            else None
        )
    if value.op == "LogicalAnd":
        x, other = sorted(inputs.values(), key=lambda side: side.const)
        return Reading(x, Strided.dense(x.shape).broadcast(value.shape, x.name)) if number(other) else None
    target = next(key for key, name in value.layer.outputs.items() if name == value.name)
    match [move for move in named_sizes(g, value).get("moves", ()) if move.target == target]:
        case [move] if move.source in inputs and not move.edges and move.size == value.size:
            extents, reads, writes = zip(*((loop.extent, loop.read, loop.write) for loop in move.loops), strict=True)
            if Strided(move.write_start, extents, writes).is_dense and min(reads) >= 0:
                return Reading(inputs[move.source], Strided(move.read_start, extents, reads))
    return None


def origins(g: Builder, operand: Reading, scaled: bool = False) -> Iterator[Reading]:
    """The operand, then the same elements in each earlier tensor that has them. `scaled` also passes factors."""
    while True:
        yield operand
        if scaled and (multiple := scaling(operand.source)):
            operand = Reading(multiple[0], operand.view, operand.factor * multiple[1])
        elif (earlier := moved_from(g, operand.source)) and (view := operand.view.through(earlier.view)):
            operand = Reading(earlier.source, view, operand.factor)
        else:
            return


def earliest(g: Builder, operand: Reading, scaled: bool = False) -> Reading:
    """The earliest of its origins, among those whose rows can be read in the widest vectors."""
    return max(list(origins(g, operand, scaled))[::-1], key=lambda one: (one.view.step == 1, min(one.view.run, 8)))


def rebuilt(g: Builder, value: Value, **changes: Any) -> Value:
    """Its op again, with some inputs or attributes changed."""
    assert value.layer
    op = g.registry.op_of(value.layer.problem)
    inputs = [changes.pop(name, value.inputs.get(name)) for name in op.inputs]
    return g.call(op.name, *inputs, **(value.attrs | changes))
