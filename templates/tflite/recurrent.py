"""LiteRT's recurrent operators, in floats. Their states are variables, whose next values follow the results."""

from collections.abc import Callable
from typing import Any

from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value

from .shared import floats

_FUNCTIONS = {"TANH": "Tanh", "RELU": "Relu", "NONE": ("Affine", 1.0, 0.0)}


def _function(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise Unsupported(f"the activation {name} is not supported")
    return _FUNCTIONS[name]


def _layer(
    g: Builder, op: str, x: Value, weights: list[Value], states: list[Value], time_major: bool, **attrs: Any
) -> list[Value]:
    """`weights` are the input's, the recurrent ones and the biases, with a row for each unit of each gate."""
    (w, r, bias), x = weights, x if time_major else x.moveaxis(0, 1)
    steps, batch, depth = x.shape
    if any(state.size != batch * r.shape[1] for state in states):
        raise Unsupported(f"its state holds {states[0].shape[0]} sequence(s), and the input {batch}")
    gates = g.BiasAdd(g.MatMul(x.reshape((steps * batch, depth)), w.transpose((1, 0))), bias)
    inputs = [gates.reshape((steps, batch, 1, bias.size)), r.transpose((1, 0)).reshape((1, *r.shape[::-1]))]
    y, *last = g.call(op, *inputs, *(state.reshape((1, batch, r.shape[1])) for state in states), **attrs)
    y = y.reshape((steps, batch, r.shape[1]))
    return [
        y if time_major else y.moveaxis(0, 1),
        *(new.reshape(old.shape) for new, old in zip(last, states, strict=True)),
    ]


def _lstm(g: Builder, x: Value, own: list[Any], states: list[Value], direction: str, op: dict[str, Any]) -> list[Value]:
    """`own` has four input weights, four recurrent ones, three peepholes, four biases and a projection's two."""
    if any(own[15:]) or op.get("diagonal_recurrent_tensors"):
        raise Unsupported("a projection, layer normalisation or diagonal weights are not supported")
    coupled = own[0] is None

    def joined(first: int) -> Value:
        # Without an input gate, LiteRT takes 1 - forget: the gate of the forget gate's negated sum.
        enter, forget, cell, output = own[first : first + 4]
        return g.ConcatV2([g.Neg(forget) if coupled else enter, output, forget, cell], 0)

    function = _function(op["fused_activation_function"])
    attrs = {"activations": ("Sigmoid", function, function), "cell_clip": op["cell_clip"], "direction": direction}
    if own[9]:
        attrs["peepholes"] = g.Pack([g.Neg(own[9]) if coupled else own[8], own[10], own[9]]).reshape((1, 3, -1))
    return _layer(g, "LSTM", x, [joined(0), joined(4), joined(11)], states, op["time_major"], **attrs)


def _both(g: Builder, ahead: list[Value], behind: list[Value], merged: bool) -> list[Value]:
    """Each direction has its sequences, then its states."""
    sequences = [ahead[0], behind[0]]
    return [*([g.ConcatV2(sequences, 2)] if merged else sequences), *ahead[1:], *behind[1:]]


def lstm(g: Builder, x: Value, inputs: list[Any], **op: Any) -> list[Value]:
    return _lstm(g, x, [*floats(inputs)[1:18], *inputs[20:]], inputs[18:20], "forward", op)


def bidirectional_lstm(g: Builder, x: Value, inputs: list[Any], merge_outputs: bool, **op: Any) -> list[Value]:
    if any(floats(inputs)[39:]):
        raise Unsupported("an auxiliary input is not supported")
    ahead = _lstm(g, x, inputs[1:18], inputs[35:37], "forward", op)
    return _both(g, ahead, _lstm(g, x, inputs[18:35], inputs[37:39], "reverse", op), merge_outputs)


def _rnn(g: Builder, x: Value, own: list[Value], direction: str, op: dict[str, Any]) -> list[Value]:
    """`own` has the two weights, the bias and the state."""
    functions = (_function(op["fused_activation_function"]),)
    return _layer(g, "RNN", x, own[:3], own[3:], op["time_major"], activations=functions, direction=direction)


def rnn(g: Builder, x: Value, inputs: list[Value], **op: Any) -> list[Value]:
    return _rnn(g, x, floats(inputs)[1:5], "forward", op)


def bidirectional_rnn(g: Builder, x: Value, inputs: list[Any], merge_outputs: bool, **op: Any) -> list[Value]:
    if any(floats(inputs)[9:]):
        raise Unsupported("an auxiliary input is not supported")
    return _both(g, _rnn(g, x, inputs[1:5], "forward", op), _rnn(g, x, inputs[5:9], "reverse", op), merge_outputs)


def _step(hook: Callable[..., list[Value]], g: Builder, x: Value, op: dict[str, Any]) -> list[Value]:
    y, *states = hook(g, x.reshape((1, *x.shape)), time_major=True, **op)
    return [y.reshape(y.shape[1:]), *states]


def lstm_step(g: Builder, x: Value, kernel_type: int, **op: Any) -> list[Value]:
    if kernel_type:
        raise Unsupported("the basic kernel, whose states are plain inputs, is not supported")
    return _step(lstm, g, x, op)


def rnn_step(g: Builder, x: Value, **op: Any) -> list[Value]:
    return _step(rnn, g, x, op)
