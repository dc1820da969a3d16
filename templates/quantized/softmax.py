"""Quantised Softmax, in fixed point throughout. Qm is a 32-bit number with m integer bits."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Quant, Tensor
from kreg.core.sample import Picker, Sample

from . import picks
from .fixedpoint import grid, high_product, shift_right, split_factor

ONE = 2**31 - 1  # as near as Q0 gets
NEWTON_START = (round(48 / 17 * 2**29), round(-32 / 17 * 2**29))  # 1 / d is about a + b * d, in Q2


def _exp(x: Array) -> Array:
    """Q5 to Q0, for x <= 0: a Taylor series around -1/8 for the part above -1/4, times a factor for each higher bit."""
    quarter = 2**24
    fraction = (x & (quarter - 1)) - quarter
    t = (fraction << 5) + 2**28
    t2 = high_product(t, t)
    cubic = high_product(shift_right(high_product(t2, t2), 2) + high_product(t2, t), round(2**31 / 3))
    centre = round(math.exp(-1 / 8) * 2**31)
    result = centre + high_product(centre, t + shift_right(cubic + t2, 1))
    for power in range(-2, 5):
        factor = round(math.exp(-(2.0**power)) * 2**31)
        result = np.where((fraction - x) >> (26 + power) & 1, high_product(result, factor), result)
    return np.where(x == 0, ONE, result)


def shape(x: Tensor, output_quant: Quant | None, beta: float) -> dict[str, Any]:
    """`exps[d]` is the exponential of a value that lies d steps below its row's greatest."""
    if not x.rank:
        raise KregError("the input must have at least one axis")
    source, target = grid(x, "the input"), grid(Tensor(x.shape, x.dtype, quant=output_quant), "the output")
    if target.zero != target.low or abs(target.scale * 256 - 1) > 0.01:
        raise Unsupported(f"the output must have the scale 1/256 and the zero point {target.low}")
    factor = min(float(np.float32(beta)) * float(source.scale) * 2**26, ONE)
    if not factor > 1:
        raise Unsupported("beta times the input's scale must be more than 2**-26")
    multiplier, shift = split_factor(factor / 4)
    below = np.arange(256) << (shift + 2)
    exps = np.where(below <= 31 * 2**26, _exp(high_product(-np.minimum(below, ONE), multiplier)), 0)
    return {"y": x.shape, "exps": exps.tolist(), "lowest": target.low, "newton_start": NEWTON_START}


def reference(x: Array, exps: list[int], lowest: int) -> Array:
    values = np.array(exps)[x.max(-1, keepdims=True, initial=lowest).astype(np.int64) - x]
    total = np.minimum(shift_right(values, 12).sum(-1, keepdims=True), ONE)  # Q12
    bits = np.frexp(total)[1].astype(np.int64)
    half = total << (32 - bits) >> 1  # total's leading bits, as a Q0 from 1/2 to 1
    inverse = NEWTON_START[0] + high_product(half, NEWTON_START[1])
    for _ in range(3):
        inverse += high_product(inverse, 2**29 - high_product(half, inverse)) << 2
    shares = high_product(np.minimum(inverse << 1, ONE), values)
    return np.minimum(shift_right(shares, bits + 3), 255) + lowest


def samples(pick: Picker) -> Sample:
    shape = (*pick.choice("rows", [(1,), (9,), (2, 3, 7), ()]), pick.size("classes", most=34, long=1001))
    # A long row must be steep, or every share rounds to nothing.
    beta = pick.choice("beta", [1.0, 0.4, 2.5]) * (20 if shape[-1] > 256 else 1)
    return Sample({"x": picks.activations(pick, "x", shape)}, {"beta": beta}, picks.quant(pick, 1 / 256, -128))
