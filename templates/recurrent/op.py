"""RNN, GRU and LSTM over T steps of B sequences, in D directions, with H units and G gates.

x is T x B x D x GH: each gate's input, with its bias. r is D x H x GH, the states D x B x H, and y T x B x D x H.
The gates are in ONNX's order: update, reset and candidate for GRU; input, output, forget and cell for LSTM.
Past a sequence's length, y is zero and the state stays.
"""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape
from kreg.core.sample import Picker, Sample

from ..movement.axes import one_type
from .activations import Activation, chosen

_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_OF_SOME_CELLS = ("bias", "reset_after", "c", "last_c", "peepholes", "cell_clip", "coupled")


def _describe(cell: str, gates: int, defaults: tuple[str, ...], op: dict[str, Any]) -> dict[str, Any]:
    x, h, backward = op["x"], op["h"], _BACKWARD.get(op["direction"])
    if not backward:
        raise KregError(f'direction is "{op["direction"]}"; it must be {", ".join(_BACKWARD)}')
    if x.rank != 4 or h.rank != 3:
        raise KregError(f"x must have 4 axes and h 3, not {x} and {h}")
    (steps, batch, _, _), count, units = x.shape, len(backward), h.shape[2]
    state = (count, batch, units)
    wanted = {"x": (steps, batch, count, gates * units), "r": (count, units, gates * units), "h": state, "c": state}
    wanted |= {"bias": (count, units), "peepholes": (count, 3, units), "lengths": (batch,)}
    for name, shape in wanted.items():
        if op.get(name) and op[name].shape != shape:
            raise KregError(f"{name} must have the shape {shape}, not {op[name].shape}")
    one_type(*(op[name] for name in wanted if name != "lengths" and op.get(name)))
    sizes = {"T": steps, "B": batch, "D": count, "H": units, "G": gates, "cell": cell, "backward": backward}
    # One template serves all three, so it sees what only the others have as None.
    sizes |= {name: None for name in _OF_SOME_CELLS if name not in op}
    return sizes | {
        "y": (steps, batch, count, units),
        "last_h": state,
        "functions": chosen(op["activations"], defaults),
    }


def rnn_shape(**op: Any) -> dict[str, Any]:
    return _describe("rnn", 1, ("Tanh",), op)


def gru_shape(**op: Any) -> dict[str, Any]:
    """`bias` joins the candidate's recurrent product, which the reset gate scales after or before it is taken."""
    return _describe("gru", 3, ("Sigmoid", "Tanh"), op)


def lstm_shape(**op: Any) -> dict[str, Any]:
    """`peepholes` are the input, output and forget gates'. With `coupled`, forget is 1 - input."""
    return _describe("lstm", 4, ("Sigmoid", "Tanh", "Tanh"), op) | {"last_c": op["h"].shape}


class _OnArrays:
    """What `step` computes with. The gradient has the same for values of a graph."""

    def parts(self, x: Array, count: int) -> list[Array]:
        return np.split(x, count, -1)

    def product(self, a: Array, b: Array) -> Array:
        return a @ b

    def complement(self, x: Array) -> Array:
        return 1 - x

    def within(self, x: Array, limit: float) -> Array:
        return np.clip(x, -limit, limit) if limit else x

    def activated(self, function: Activation, x: Array) -> Array:
        return function(x)


def step(do: Any, x: Any, h: Any, c: Any, side: int, op: dict[str, Any]) -> tuple[Any, Any]:
    """The next h and c of direction number `side`."""

    def gate(function: int, values: Any) -> Any:
        return do.activated(op["functions"][function], do.within(values, op["clip"]))

    if op["cell"] == "gru":
        given, weights, bias = do.parts(x, 3), do.parts(op["r"][side], 3), op["bias"][side]
        update, reset = (gate(0, given[index] + do.product(h, weights[index])) for index in (0, 1))
        past = do.product(h if op["reset_after"] else reset * h, weights[2]) + bias
        return do.complement(update) * gate(1, given[2] + (reset * past if op["reset_after"] else past)) + update * h, c
    sums = do.parts(x + do.product(h, op["r"][side]), op["G"])
    if op["cell"] == "rnn":
        return gate(0, sums[0]), c

    def peeping(index: int, cell: Any) -> Any:
        return gate(0, sums[index] if op["peepholes"] is None else sums[index] + op["peepholes"][side][index] * cell)

    enter = peeping(0, c)
    stay = do.complement(enter) if op["coupled"] else peeping(2, c)
    c = do.within(stay * c + enter * gate(1, sums[3]), op["cell_clip"])
    return peeping(1, c) * do.activated(op["functions"][2], c), c


def reference(x: Array, h: Array, lengths: Array | None, **op: Any) -> dict[str, Array]:
    y, h, c = np.zeros((*x.shape[:3], op["H"])), h.copy(), (h if op["c"] is None else op["c"]).copy()
    for side, backward in enumerate(op["backward"]):
        for t in range(len(x))[:: -1 if backward else 1]:
            live = slice(None) if lengths is None else t < lengths
            h[side, live], c[side, live] = step(_OnArrays(), x[t, live, side], h[side, live], c[side, live], side, op)
            y[t, live, side] = h[side, live]
    return {"y": y, "last_h": h} | ({"last_c": c} if op["cell"] == "lstm" else {})


def magnitude(**op: Any) -> dict[str, Array]:
    """A gate's error is relative to 1, and each unit feels every other's."""
    names = ("y", "last_h", "last_c") if op["cell"] == "lstm" else ("y", "last_h")
    largest = max(np.abs(op[name][np.isfinite(op[name])]).max(initial=1) for name in names)
    return {name: np.full(op[name].shape, largest) for name in names}


def _sample(pick: Picker, gates: int, others: tuple[Any, ...]) -> tuple[dict[str, Shape], dict[str, Any]]:
    direction = pick.choice("direction", list(_BACKWARD))
    count, batch, units = len(_BACKWARD[direction]), pick.size("batch", most=9), pick.size("units", most=66)
    x = (pick.size("steps", most=9), batch, count, gates * units)
    inputs = {"x": x, "r": (count, units, gates * units), "h": (count, batch, units)}
    attrs = {"activations": pick.choice("activations", [(), others]), "clip": pick.choice("clip", [0.0, 1.5])}
    return inputs | ({"lengths": (batch,)} if pick.choice("lengths", [0, 1]) else {}), attrs | {"direction": direction}


def rnn_samples(pick: Picker) -> Sample:
    others = ["Relu", ("LeakyRelu", 0.1), ("Affine", 0.5, 0.25), ("Elu", 0.8), "Softplus"]
    return Sample(*_sample(pick, 1, (pick.choice("function", others),)))


def gru_samples(pick: Picker) -> Sample:
    inputs, attrs = _sample(pick, 3, (("HardSigmoid", 0.2, 0.5), ("ScaledTanh", 0.9, 0.7)))
    return Sample(inputs | {"bias": inputs["r"][:2]}, attrs | {"reset_after": pick.choice("after", [True, False])})


def lstm_samples(pick: Picker) -> Sample:
    inputs, attrs = _sample(pick, 4, (("HardSigmoid", 0.2, 0.5), "Tanh", "Softsign"))
    if pick.choice("peepholes", [False, True]):
        inputs["peepholes"] = (inputs["r"][0], 3, inputs["r"][1])
    attrs |= {"cell_clip": pick.choice("cell_clip", [0.0, 1.25]), "coupled": pick.choice("coupled", [False, True])}
    return Sample(inputs | {"c": inputs["h"]}, attrs)
