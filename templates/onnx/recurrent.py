"""ONNX's recurrent layers, and the reversal of sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value

from .axes import sliced

# The functions that take an alpha, or an alpha and a beta, with their defaults.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    "Affine": (1, 0),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1,),
    "ScaledTanh": (1, 1),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1,),
}


def _functions(names: Sequence[Any], alphas: Sequence[float], betas: Sequence[float]) -> list[tuple[Any, ...]]:
    """Each list of parameters is used up by the functions that take one, in order."""
    given = iter(alphas), iter(betas)
    texts = [name.decode() if isinstance(name, bytes) else name for name in names]
    return [(name, *map(next, given, _PARAMETERS.get(name, ()))) for name in texts]


def _columns(g: Builder, x: Value, start: int, stop: int) -> Value:
    return sliced(g, x, [range(x.shape[0]), range(start, stop)])


def recur(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    *rest: Value | None,
    op: str,
    direction: str,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = 0.0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    bias, lengths, h, c, peepholes = [*rest, *[None] * 5][:5]
    x, h, c = (each.moveaxis(0, 1) if each and layout else each for each in (x, h, c))  # type: ignore[assignment]
    (steps, batch, depth), (count, width, units) = x.shape, r.shape
    functions, each = _functions(activations, activation_alpha, activation_beta), {"RNN": 1, "GRU": 2, "LSTM": 3}[op]
    if count == 2 and functions[:each] != functions[each:]:
        raise Unsupported("its two directions must have the same activations")
    zeros = g.constant(np.zeros((count, batch, units)), x.dtype)
    bias = bias or g.constant(np.zeros((count, 2 * width)), x.dtype)
    inner = _columns(g, bias, width, 2 * width)
    inputs = [r.moveaxis(1, 2), h or zeros]
    attrs: dict[str, Any] = {"direction": direction, "activations": functions[:each]}
    if op == "GRU":  # the candidate's recurrent bias stays with its product, which the reset gate may scale
        inputs.append(_columns(g, inner, 2 * units, width))
        inner, attrs["reset_after"] = inner * (np.arange(width) < 2 * units), bool(linear_before_reset)
    if op == "LSTM":
        inputs.append(c or zeros)
        attrs["coupled"] = bool(input_forget)
    if lengths or peepholes:
        inputs.append(lengths or g.constant(np.full(batch, steps), "int32"))
    inputs += [peepholes.reshape((count, 3, units))] if peepholes else []
    gates = g.MatMul(x.reshape((steps * batch, depth)), w.reshape((count * width, depth)).transpose((1, 0)))
    gates = g.BiasAdd(gates, (_columns(g, bias, 0, width) + inner).reshape([count * width]))
    y, *states = g.call(op, gates.reshape((steps, batch, count, width)), *inputs, clip=clip, **attrs)
    if lengths and (h or c):  # ONNX Runtime gives an empty sequence no state
        states = [g.SelectV2(g.Greater(lengths, 0).reshape((batch, 1)), state, 0) for state in states]
    return [each.moveaxis(0, 1) for each in (y, *states)] if layout else [y.moveaxis(1, 2), *states]


def reverse_sequence(g: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    order = [batch_axis, time_axis, *(axis for axis in range(x.rank) if axis not in (batch_axis, time_axis))]
    times, ends = g.constant(np.arange(x.shape[time_axis]), lengths.dtype), lengths.reshape((lengths.size, 1))
    sources = g.SelectV2(g.Less(times, ends), ends - 1 - times, times)
    return g.GatherV2(x.transpose(order), sources, 1, batch_dims=1).transpose(np.argsort(order).tolist())
