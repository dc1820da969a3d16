"""Attention: softmax(scale q k' + bias) v, without ever storing the scores."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..fusion.strided import Strided

_ULPS = 16  # as in the op's entry


def _for_each_head(operand: Strided, queries: Strided, name: str, last: Shape | None = None) -> Strided:
    """Repeats an operand for the heads that share it."""
    heads, shape = queries.shape[:-2], operand.shape
    last = last or shape[-2:]
    if heads and len(shape) > 2 and 1 < shape[-3] < heads[-1] and heads[-1] % shape[-3] == 0:
        own = operand.broadcast((*heads[:-1], shape[-3], *last), name)
        group, strides = heads[-1] // shape[-3], own.strides
        return Strided(own.start, (*own.shape[:-2], group, *last), (*strides[:-2], 0, *strides[-2:]))
    return operand.broadcast((*heads, *last), name)


def shape(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    scale: float,
    q_view: Any,
    k_view: Any,
    v_view: Any,
    bias_view: Any,
    mask_view: Any,
    y_view: Any,
) -> dict[str, Any]:
    """Each of `heads` has T queries and S keys of D elements, and S values of E."""
    if len({tensor.dtype for tensor in (q, k, v)}) > 1 or (mask and mask.dtype != "bool"):
        raise KregError("query, key and value must have one type, and mask must be bool")
    queries, keys, values = (
        Strided.of(q, q_view, "q_view"),
        Strided.of(k, k_view, "k_view"),
        Strided.of(v, v_view, "v_view"),
    )
    if min(len(operand.shape) for operand in (queries, keys, values)) < 2:
        raise KregError("query, key and value must each have at least two axes: tokens, then a head's elements")
    (T, D), (S, E) = queries.shape[-2:], values.shape[-2:]
    if keys.shape[-2:] != (S, D) or not (S and D):
        shapes = f"query {queries.shape}, key {keys.shape} and value {values.shape}"
        raise KregError(f"{shapes} must end in (T, D), (S, D) and (S, E), with S and D above 0")

    def stacked(operand: Strided, view: Any, name: str, last: Shape) -> Strided:
        whole = view and operand.matrices == queries.matrices and operand.shape[-2:] == last
        return operand if whole else _for_each_head(operand, queries, name, last)

    y = (*queries.shape[:-1], E)
    results = Strided.of(Tensor(y), y_view, "y_view")
    if y_view:
        stored = results.permuted(results.order)
        y = stored.shape
        fits = len(y) > 1 and results.shape[-2:] == (T, E) and results.matrices == queries.matrices
        if not (fits and stored.is_dense and results.step == 1):
            raise KregError(f"y_view must give each of the results a place of its own, in whole rows, not {y_view}")
    return {
        "y": y,
        "queries": queries,
        "keys": stacked(keys, k_view, "key", (S, D)),
        "values": stacked(values, v_view, "value", (S, E)),
        "biases": bias and stacked(Strided.of(bias, bias_view, "bias_view"), bias_view, "bias", (T, S)),
        "masks": mask and stacked(Strided.of(mask, mask_view, "mask_view"), mask_view, "mask", (T, S)),
        "results": results,
        "factor": float(scale) or 1 / math.sqrt(D),
        **{"heads": queries.matrices, "T": T, "S": S, "D": D, "E": E},
    }


def _each_head(named: dict[str, Any]) -> Iterator[dict[str, Array]]:
    """One head's operands at a time, since all the scores together may not fit in memory."""
    views = {"q": "queries", "k": "keys", "v": "values", "bias": "biases", "mask": "masks"}
    arrays = {name: named[view].of_array(named[name]) for name, view in views.items() if named[view]}
    for head in range(named["heads"]):
        yield {name: array[np.unravel_index(head, array.shape[:-2])] for name, array in arrays.items()}


def _probabilities(head: dict[str, Array], named: dict[str, Any]) -> Array:
    scores = named["factor"] * (head["q"] @ head["k"].T) + head.get("bias", 0)
    if "mask" in head:
        scores = np.where(head["mask"], scores, float(named["fill"]))
    if named["causal"]:
        scores = np.where(np.tri(named["T"], named["S"], named["causal_offset"], bool), scores, -np.inf)
    top = scores.max(axis=1, keepdims=True)
    powers = np.exp(scores - top)
    shares = powers / powers.sum(axis=1, keepdims=True)
    return np.where({"none": False, "empty": top == -np.inf, "nan": np.isnan(shares)}[named["guard"]], 0, shares)


def _as_output(each: list[Array], named: dict[str, Any]) -> Array:
    results = named["results"]
    return np.reshape(each, results.shape).transpose(results.order if named["y_view"] else range(len(results.shape)))


def reference(**named: Any) -> Array:
    return _as_output([_probabilities(head, named) @ head["v"] for head in _each_head(named)], named)


def magnitude(**named: Any) -> Array:
    """exp turns a score's absolute error into a relative one. Probabilities may also be rounded to the storage
    type, as they are between the separate ops."""
    stored, each = DTYPES[named["dtype"]], []
    rounding = stored.roundoff / DTYPES["float32"].roundoff / _ULPS
    for head in _each_head(named):
        shares, sizes = _probabilities(head, named), np.abs(head["v"])
        reach = named["factor"] * (np.abs(head["q"]) @ np.abs(head["k"]).T) + np.abs(head.get("bias", 0))
        # Where a score's error could be as large as its distance from the best, any key might take the lead.
        slack = np.where(shares > 0, reach, 0).max(axis=1, keepdims=True)
        swayed = np.where(shares > 0, shares * reach, 0)
        flushed = rounding * stored.smallest_normal * shares.max(axis=1, keepdims=True)
        weights = shares * (1 + rounding) + swayed + flushed + np.maximum(slack - 2**24, 0)
        each.append(weights @ sizes + swayed.sum(axis=1, keepdims=True) * np.abs(shares @ head["v"]))
    return _as_output(each, named)


def samples(pick: Picker) -> Sample:
    T, S = pick.size("queries", most=140), pick.size("keys", most=140, long=600)
    D, E = pick.choice("head", [(64, 64), (16, 16), (40, 24), (128, 128), (80, 80), (5, 3), (1, 1), (256, 256)])
    batch, heads, shared = pick.choice("heads", [(1, 2, 2), (2, 4, 2), (2, 3, 1), (1, 1, 1)])
    inputs: dict[str, Any] = {"q": (batch, heads, T, D), "k": (batch, shared, S, D), "v": (batch, shared, S, E)}
    attrs: dict[str, Any] = {"guard": pick.choice("guard", ["none", "nan", "empty"])}
    attrs |= pick.choice("causal", [{}, {"causal": True}, {"causal": True, "causal_offset": max(S - T, 3)}])
    if bias := pick.choice("bias", [None, (batch, 1, 1, S), None, (heads, T, S)]):
        inputs["bias"] = Tensor(bias)
    if mask := pick.choice("mask", [None, (T, S), None, (batch, 1, 1, S)]):
        inputs["mask"] = Tensor(mask, "bool")
        attrs["fill"] = pick.choice("fill", ["-inf", -30.0])
    match pick.choice("stored", ["by head", "by token", "by head", "transposed keys"]):
        case "by token":
            inputs["q"] = (batch, T, 2, heads, D)
            attrs["q_view"] = (heads * D, (batch, heads, T, D), (2 * T * heads * D, D, 2 * heads * D, 1))
            attrs |= {"y_view": Strided.dense((batch, T, heads, E)).permuted((0, 2, 1, 3)).attribute, "scale": 0.3}
        case "transposed keys":
            inputs["k"] = (batch, shared, D, S)
            attrs["k_view"] = Strided.dense(inputs["k"]).permuted((0, 1, 3, 2)).attribute
    return Sample(inputs, attrs)


def from_row(heads: int, tokens: int, head_size: int, batch: int, causal: int = 0) -> Sample:
    return Sample(dict.fromkeys("qkv", (batch, heads, tokens, head_size)), {"causal": bool(causal)})
