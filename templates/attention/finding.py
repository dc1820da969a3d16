"""Finds attention in the products, scalings, masks and softmax that frameworks spell it as."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.graph.builder import Builder, Value

from ..fusion.strided import Strided
from ..fusion.tracing import (
    Readers,
    Reading,
    earliest,
    is_reshape,
    moved_from,
    named_sizes,
    number,
    origins,
    reshaped,
    scaling,
    unreshaped,
)

_HIDDEN = -1e9  # a key with such a score gets no weight beside one with any ordinary score
_ABSORBING = -1e30  # adding an ordinary score to this leaves it as it is
_LOWEST = float(np.finfo(np.float32).min)
_LARGEST_TABLE = 2**24  # elements of a constant bias or mask that are written out to be examined


def _is_float_cast(value: Value) -> bool:
    return value.op == "Cast" and value.dtype in FLOATS and value.inputs["x"].dtype in FLOATS


def _is_product(g: Builder, value: Value) -> bool:
    """Of two float tensors, along one axis."""
    if value.op not in ("BatchMatMulV2", "Einsum") or value.dtype not in FLOATS or value.const or not value.size:
        return False
    sizes = named_sizes(g, value)
    return len(sizes["operands"]) == 2 and len(sizes["summed"]) == 1 and len(sizes["kept"]) > 0


def _factors(product: Value) -> list[Value]:
    return product.inputs["x"] if product.op == "Einsum" else list(product.inputs.values())


@dataclass
class _Scores:
    """What lies between the first product and the softmax. Views have the softmax's shape, or cuts of it."""

    value: Value
    view: Strided
    scale: float = 1.0
    bias: Reading | None = None
    mask: Reading | None = None
    fill: float = -np.inf

    def broadcast(self, operand: Value) -> Reading | None:
        view = self.view.through(Strided.dense(operand.shape).broadcast(self.value.shape, operand.name))
        return Reading(operand, view) if view else None

    def step_back(self, g: Builder) -> bool:
        """Takes in the op that made `value`, if Attention can do its work."""
        value = self.value
        if _is_float_cast(value):
            self.value = value.inputs["x"]
        elif multiple := scaling(value):
            self.value, self.scale = multiple[0], self.scale * multiple[1]
        elif value.op == "AddV2":
            added, scores = sorted(value.inputs.values(), key=lambda x: (x.size, _comes_from_product(g, x)))
            if scores.size != value.size or not self._add(g, added):
                return False
            self.value = scores
        elif value.op == "SelectV2" and not (self.mask or self.bias):
            condition, scores, fill = value.inputs.values()
            if number(fill) is None:
                condition, scores, fill = g.LogicalNot(condition), fill, scores
            self.mask, filled = self.broadcast(condition), number(fill)
            if filled is None or not self.mask or scores.size != value.size:
                return False
            self.value, self.fill = scores, filled * self.scale
        elif (
            (moved := moved_from(g, value))
            and moved.source.size == value.size
            and (view := self.view.through(moved.view))
        ):
            self.value, self.view = moved.source, view
        else:
            return False
        return True

    def _add(self, g: Builder, added: Value) -> bool:
        if added.op == "SelectV2" and not (self.mask or self.bias or added.const):
            condition, *choices = added.inputs.values()
            shown, hidden = map(number, choices)
            if hidden == 0:
                condition, shown, hidden = g.LogicalNot(condition), hidden, shown
            if shown == 0 and hidden is not None and hidden * self.scale <= _ABSORBING:
                self.mask, self.fill = self.broadcast(condition), hidden * self.scale
                return bool(self.mask)
        added = added if added.dtype == "float32" else g.Cast(added, DstT="float32")
        bias = self.broadcast(added if self.scale == 1 else g.Mul(added, self.scale))
        if bias and self.bias:
            first, second = _table(bias), _table(self.bias)
            bias = None if first is None or second is None else _stored_once(g, first + second)
        self.bias = bias
        return bool(bias)


def _comes_from_product(g: Builder, value: Value) -> bool:
    for _ in range(8):
        if _is_product(g, value):
            return True
        operands = [x for x in value.inputs.values() if isinstance(x, Value) and x.dtype in FLOATS and not x.const]
        if not operands:
            break
        value = max(operands, key=lambda x: x.size)
    return False


def _table(operand: Reading) -> Array | None:
    """A constant operand's matrix for each head."""
    shape = operand.view.shape
    if not operand.source.const or np.prod(shape) > _LARGEST_TABLE:
        return None
    return operand.view.of_array(operand.source.array).reshape(-1, *shape[-2:])


def _stored_once(g: Builder, table: Array) -> Reading:
    """A table whose heads repeat, as a batch makes them."""
    heads = len(table)
    period = next(n for n in range(1, heads + 1) if heads % n == 0 and np.array_equal(table[n:], table[:-n]))
    view = Strided.dense(table[:period].shape).broadcast((heads // period, *table[:period].shape), "bias")
    return Reading(g.constant(table[:period], name="bias"), view)


def _causal_offset(operand: Reading, shown: Array, hidden: Array) -> int | None:
    """How many keys past its own each query sees, if that is all that a constant says."""
    view = operand.view
    distinct = replace(
        view,
        shape=(
            *(n if stride else 1 for n, stride in zip(view.shape[:-2], view.strides, strict=False)),
            *view.shape[-2:],
        ),
    )
    shown, hidden = distinct.of_array(shown), distinct.of_array(hidden)
    offset = int(shown[(0,) * (shown.ndim - 1)].sum()) - 1
    triangle = np.tri(view.shape[-2], view.shape[-1], offset, bool)
    return offset if offset >= 0 and np.where(triangle, shown, hidden).all() else None


def _masking(g: Builder, scores: _Scores) -> dict[str, Any]:
    """The arguments for the bias and the mask. A constant one that hides a triangle, or nothing, needs no tensor."""
    arguments: dict[str, Any] = {}
    for name, operand in {"bias": scores.bias, "mask": scores.mask}.items():
        if not operand:
            continue
        offset = None
        if operand.source.const and "causal" not in arguments and not (name == "bias" and scores.mask):
            array = operand.source.array
            shown, hidden = (
                (array == 0, array <= _HIDDEN) if name == "bias" else (array, ~array & (scores.fill <= _HIDDEN))
            )
            offset = _causal_offset(operand, shown, hidden) if not (name == "mask" and "bias" in arguments) else None
        if offset is None:
            *_, operand = origins(g, operand)
            arguments |= {name: operand.source, f"{name}_view": operand.view.attribute}
        elif offset < operand.view.shape[-1] - 1:
            arguments |= {"causal": True, "causal_offset": offset}
    finite = "mask" in arguments and scores.fill != -np.inf
    return arguments | ({"fill": float(np.float32(max(scores.fill, _LOWEST)))} if finite else {})


def _queries_and_keys(g: Builder, scores: _Scores) -> tuple[Reading, Reading] | None:
    sizes = named_sizes(g, scores.value)
    (summed,), extents, found = sizes["summed"], tuple(axis.extent for axis in sizes["kept"]), []
    for side, factor in enumerate(_factors(scores.value)):
        view = scores.view.through(Strided(0, extents, tuple(axis.reads[side] for axis in sizes["kept"])))
        if not view:
            return None
        found.append((factor, view, summed.reads[side]))

    def without(axis: int, factor: Value, view: Strided, stride: int) -> Reading:
        shape, strides = ([*numbers[:-2], numbers[-3 - axis]] for numbers in (view.shape, view.strides))
        return earliest(g, Reading(factor, Strided(0, (*shape, summed.extent), (*strides, stride))), scaled=True)

    for q, k in (found, found[::-1]):
        if not (q[1].strides[-1] or k[1].strides[-2]):
            return without(-1, *q), without(-2, *k)
    return None


def _values_and_results(g: Builder, product: Value, side: int, shares: Strided) -> tuple[Reading, Strided] | None:
    """`side` says which of the product's factors holds the probabilities."""
    sizes = named_sizes(g, product)
    (summed,), (*rows, columns) = sizes["summed"], sizes["kept"]
    rows.sort(key=lambda axis: -axis.reads[side])
    extents = (*(axis.extent for axis in rows), summed.extent)
    read = Strided(0, extents, tuple(axis.reads[side] for axis in (*rows, summed)))
    if columns.reads[side] or not read.is_dense or summed.extent != shares.shape[-1]:
        return None
    values = shares.through(Strided(0, extents, tuple(axis.reads[1 - side] for axis in (*rows, summed))))
    results = shares.through(Strided(0, extents, (*(axis.write for axis in rows), 0)))
    if not (values and results) or values.strides[-2]:
        return None
    shape = (*values.shape[:-2], summed.extent, columns.extent)
    view = Strided(0, shape, (*values.strides[:-2], values.strides[-1], columns.reads[1 - side]))
    places = Strided(0, (*results.shape[:-1], columns.extent), (*results.strides[:-1], 1))
    return earliest(g, Reading(_factors(product)[1 - side], view)), places


def _stepwise_logits(shares: Value, readers: Readers) -> Value | None:
    """x, if these are exp(x - max(x)) over their sum, as ONNX's float16 Softmax is imported."""

    def reduces(value: Value, op: str, x: Value) -> bool:
        last = (
            value.op == op
            and value.attrs["keep_dims"]
            and np.ravel(value.attrs["axis"]).tolist() in ([-1], [x.rank - 1])
        )
        return bool(last) and value.inputs["x"] == x and readers(value) == 1

    powers, total = shares.inputs.values()
    if not (powers.op == "Exp" and readers(powers) == 2 and reduces(total, "Sum", powers)):
        return None
    shifted = powers.inputs["x"]
    if shifted.op != "Sub" or readers(shifted) > 1:
        return None
    logits, top = shifted.inputs.values()
    return logits if reduces(top, "Max", logits) else None


@dataclass
class _Shares:
    """What lies between the softmax and the second product."""

    logits: Value
    logit_readers: int = 1
    guard: str = "none"
    kept: Value | None = None  # a mask that is applied again
    dropped: Value | None = None  # rows that become zeros

    @staticmethod
    def of(g: Builder, value: Value, readers: Readers) -> "_Shares | None":
        found, reads = _Shares(value), 1
        while readers(value) == reads and value.op not in ("Softmax", "RealDiv"):
            reads = 1
            if is_reshape(g, value) or _is_float_cast(value):
                (earlier,) = value.inputs.values()
            elif value.op == "SelectV2" and found.guard == "none" and not found.dropped:
                condition, if_true, if_false = value.inputs.values()
                earlier = if_true if number(if_false) == 0 else if_false
                if number(if_false) == 0:
                    found.guard, found.kept = "empty", condition
                elif number(if_true) != 0:
                    return None
                elif condition.op == "IsNan" and condition.inputs["x"] == earlier:
                    found.guard, reads = "nan", 2
                elif number(condition) != 0:
                    found.dropped = condition
            else:
                return None
            if earlier.size != value.size or (value.op == "SelectV2" and earlier.shape != value.shape):
                return None
            value = earlier
        if readers(value) != reads or value.rank < 2 or value.quant:
            return None
        if value.op == "Softmax":
            return replace(found, logits=value.inputs["x"])
        logits = _stepwise_logits(value, readers)
        return replace(found, logits=logits, logit_readers=2) if logits else None


def _same(first: Value, second: Value) -> bool:
    return first == second or (first.const and second.const and np.array_equal(first.array, second.array))


def attention(g: Builder, result: Value, readers: Readers) -> Value | None:
    if not _is_product(g, result):
        return None
    found = [(side, shares) for side, x in enumerate(_factors(result)) if (shares := _Shares.of(g, x, readers))]
    if not found:
        return None
    side, shares = found[0]
    whole = Strided.dense(shares.logits.shape)
    scores = _Scores(shares.logits, whole)
    if shares.kept:
        masked = scores.value
        if not (masked.op == "SelectV2" and _same(next(iter(masked.inputs.values())), shares.kept)):
            return None
        if (
            unreshaped(g, _factors(result)[side]).shape != masked.shape
            or (number(list(masked.inputs.values())[2]) or 0) > _HIDDEN
        ):
            return None

    def read_elsewhere(value: Value) -> bool:
        return readers(value) > (shares.logit_readers if value == shares.logits else 1)

    while not _is_product(g, scores.value):
        if read_elsewhere(scores.value) or not scores.step_back(g):
            return None
    first, second = _queries_and_keys(g, scores), _values_and_results(g, result, side, whole)
    if not (first and second) or read_elsewhere(scores.value) or scores.value.dtype != result.dtype:
        return None
    (q, k), (v, places) = first, second
    scores.fill = -np.inf if shares.kept else scores.fill
    views = {
        "q_view": q.view.attribute,
        "k_view": k.view.attribute,
        "v_view": v.view.attribute,
        "y_view": places.attribute,
    }
    scale = float(np.float32(scores.scale * q.factor * k.factor))
    if not scale:
        return None  # it underflows, and 0 would ask for the usual scale
    y = g.Attention(q.source, k.source, v.source, scale=scale, guard=shares.guard, **views, **_masking(g, scores))
    y = reshaped(g, y, result.shape)
    if not shares.dropped:
        return y
    plain = (
        result.op == "BatchMatMulV2"
        and side == 0
        and not result.attrs["adj_x"]
        and _factors(result)[0].op == "SelectV2"
    )
    return g.SelectV2(shares.dropped, 0.0, y) if plain and shares.dropped.shape[-1:] == (1,) else None
