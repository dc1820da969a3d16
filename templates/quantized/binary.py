"""Quantised ops on two tensors, which broadcast."""

from itertools import product
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import Unsupported
from kreg.core.problem import Quant, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import broadcast_shapes

from . import picks
from .fixedpoint import Grid, Requantizer, Rescaling, grid

_SUM_HEADROOM = 20  # bits


def _grids(a: Tensor, b: Tensor, output_quant: Quant | None) -> tuple[Grid, Grid, Grid, dict[str, Any]]:
    shape = broadcast_shapes(a.shape, b.shape)
    left, right = grid(a, "the first input"), grid(b, "the second input")
    if a.dtype != b.dtype:
        raise Unsupported(f"its inputs must have one type, not {a.dtype} and {b.dtype}")
    target = grid(Tensor(shape, a.dtype, quant=output_quant), "the output")
    names = {"y": shape, "a_zero": left.zero, "b_zero": right.zero, "headroom": 0, "aligned": None, "slope": None}
    return left, right, target, names


def _on_one_scale(a: Tensor, b: Tensor, headroom: int, power: int, op: dict[str, Any]) -> dict[str, Any]:
    """Both inputs gain `headroom` bits and move to a common scale; the result is on that scale to `power`."""
    left, right, target, names = _grids(a, b, op["output_quant"])
    common = 2 * float(max(left.scale, right.scale))
    aligned = [Rescaling.by(float(side.scale) / common, op["rounding"]) for side in (left, right)]
    factor = (common / 2**headroom) ** power / float(target.scale)
    requant = Requantizer.onto(target, factor, op["rounding"], op.get("activation", "NONE"))
    return names | {"headroom": headroom, "aligned": aligned, "requant": requant}


def sum_shape(a: Tensor, b: Tensor, **op: Any) -> dict[str, Any]:
    return _on_one_scale(a, b, _SUM_HEADROOM, 1, op)


def squared_difference_shape(a: Tensor, b: Tensor, **op: Any) -> dict[str, Any]:
    return _on_one_scale(a, b, 7, 2, op)


def _product(left: Grid, right: Grid, target: Grid) -> float:
    return float(left.scale) * float(right.scale) / float(target.scale)


def mul_shape(a: Tensor, b: Tensor, output_quant: Quant | None, rounding: str, activation: str) -> dict[str, Any]:
    left, right, target, names = _grids(a, b, output_quant)
    requant = Requantizer.onto(target, _product(left, right, target), rounding, activation)
    return names | {"requant": requant}


def prelu_shape(a: Tensor, b: Tensor, output_quant: Quant | None, rounding: str) -> dict[str, Any]:
    left, right, target, names = _grids(a, b, output_quant)
    requant = Requantizer.onto(target, _product(left, right, target), rounding)
    return names | {"requant": requant, "slope": Rescaling.by(left.in_steps_of(target), rounding)}


def _operands(a: Array, b: Array, op: dict[str, Any]) -> list[Array]:
    centred = [a.astype(np.int64) - op["a_zero"], b.astype(np.int64) - op["b_zero"]]
    if not op["aligned"]:
        return centred
    return [rescaling(values << op["headroom"]) for rescaling, values in zip(op["aligned"], centred, strict=True)]


def straight_line(
    sign: int, dtype: str, a_zero: int, b_zero: int, aligned: list[Rescaling], requant: Requantizer
) -> tuple[int, int, int, int] | None:
    """(A, B, C, shift), if clamping (a * A + b * B + C) >> shift gives a + sign * b for every two stored values."""
    codes = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    a, b, zeros = codes[:, None], codes[None, :], {"a_zero": a_zero, "b_zero": b_zero}
    left, right = _operands(a, b, zeros | {"aligned": aligned, "headroom": _SUM_HEADROOM})
    expected = requant(left + sign * right)
    slopes = [side.factor * requant.rescaling.factor * 2**_SUM_HEADROOM for side in aligned]
    shift = min(int(np.log2(2**31 / (256 * sum(slopes) + 260))), 30)
    if shift < 8:
        return None
    # Each result that is not clamped bounds C from both sides.
    least = np.where(expected > requant.low, expected << shift, -(2**40))
    most = np.where(expected < requant.high, (expected + 1 << shift) - 1, 2**40)
    for da, db in product((0, 1, -1), repeat=2):
        A, B = round(slopes[0] * 2**shift) + da, sign * round(slopes[1] * 2**shift) + db
        line = a * A + b * B
        if (C := int((least - line).max())) <= (most - line).min() and max(
            np.abs(line).max(), np.abs(line + C).max(), abs(C)
        ) < 2**31:
            return A, B, C, shift
    return None


def add(a: Array, b: Array, requant: Requantizer, **op: Any) -> Array:
    return requant(np.add(*_operands(a, b, op)))


def sub(a: Array, b: Array, requant: Requantizer, **op: Any) -> Array:
    return requant(np.subtract(*_operands(a, b, op)))


def mul(a: Array, b: Array, requant: Requantizer, **op: Any) -> Array:
    return requant(np.multiply(*_operands(a, b, op)))


def squared_difference(a: Array, b: Array, requant: Requantizer, **op: Any) -> Array:
    return requant(np.subtract(*_operands(a, b, op)) ** 2)


def prelu(a: Array, b: Array, requant: Requantizer, slope: Rescaling, **op: Any) -> Array:
    x, alpha = _operands(a, b, op)
    return np.where(x < 0, requant(x * alpha), np.clip(slope(x) + requant.zero, requant.low, requant.high))


def unfused_samples(pick: Picker) -> Sample:
    shape = picks.any_shape(pick)
    narrow = pick.choice("broadcast", [shape, shape[-1:], (), (*shape[:-1], 1)])
    shapes = pick.choice("narrow", [(shape, narrow), (narrow, shape)])
    inputs = {name: picks.activations(pick, name, shape) for name, shape in zip("ab", shapes, strict=True)}
    return Sample(inputs, picks.rounding(pick), picks.output(pick, 0.083))


def samples(pick: Picker) -> Sample:
    sample = unfused_samples(pick)
    return Sample(sample.inputs, {**sample.attrs, **picks.activation(pick)}, sample.output_quant)
