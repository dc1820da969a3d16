"""Runs a program on inputs that suit it, finding flags, sizes and ranges that it leaves unsaid by trying them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from kreg.core.errors import KregError
from kreg.frameworks import inputs
from kreg.frameworks.inputs import Slot
from kreg.frameworks.request import Request
from kreg.frameworks.roles import plays, roles
from kreg.frameworks.tf.endpoints import is_data
from kreg.frameworks.tf.interpreter import Run
from kreg.frameworks.tf.program import Program, data_inputs, node_name, reach
from kreg.frameworks.tf.trace import OpFailed, Step, Trace, Value, leaf_name

Slots = dict[str, Slot]  # by tensor name
Span = tuple[float, float]
_EXTENTS = (224, 256, 32, 128, 28, 299)
_SPANS = ((0, 1), (-1, 1), (0, 255), (-128, 127), (-16, 16))


@dataclass
class Outcome:
    trace: Trace
    inputs: dict[str, Value]  # by the model's names
    outputs: dict[str, Value]
    notes: list[str]

    @property
    def is_finite(self) -> bool:
        return all(step.outputs[0].is_finite for step in self.trace.steps)


def run(program: Program, request: Request) -> Outcome:
    slots = {tensor: _with_hints(program, slot) for tensor, slot in program.inputs.items()}
    attempt = partial(_attempt, program, request)
    slots, outcome = _first_that_runs(program, request, slots)
    rates = {tensor: replace(slot, value=0.0) for tensor, slot in slots.items() if slot.is_float and slot.value == 1}
    if rates and not outcome.is_finite and (other := attempt(slots | rates)).is_finite:
        slots, outcome = slots | rates, other  # a drop rate, where a keep rate was assumed
    spans = {
        tensor: replace(slot, span=span)
        for tensor, slot in slots.items()
        if slot.value is None and (span := _span(outcome, slot))
    }
    if spans:
        del outcome
        outcome = attempt(slots | spans)
    return outcome


def _with_hints(program: Program, slot: Slot) -> Slot:
    name = slot.name.lower()
    if slot.dtype == "string":
        bodies = [program.nodes.values(), *(function.node_def for function in program.functions.values())]
        formats = (roles()["decodes"].get(node.op) for body in bodies for node in body)
        return replace(slot, encoding=next(filter(None, formats), ""))
    if is_data(slot):
        return replace(slot, value=1) if "mask" in name and (not slot.is_float or "attention" in name) else slot
    if slot.dtype == "bool":
        return replace(slot, value=re.search("test|infer|eval|deploy", name) is not None)
    return replace(slot, value=0 if re.search("train|phase", name) and "keep" not in name else 1)


def _attempt(program: Program, request: Request, slots: Slots) -> Outcome:
    fed, trace = inputs.feed(list(slots.values()), request), Trace()
    bound = {}
    for tensor, slot in slots.items():
        array = fed.arrays[slot.name]
        is_flag = array.ndim == 0 and slot.dtype != "string"
        bound[tensor] = trace.leaf(tf.constant(array, slot.dtype), slot.name, live=not is_flag)
    running = Run(program, trace, bound)
    outputs = {name: running.value(tensor) for name, tensor in program.outputs.items()}
    named = {slots[tensor].name: value for tensor, value in bound.items() if value.live}
    return Outcome(trace, named, outputs, [*program.notes, *fed.notes])


def _first_that_runs(program: Program, request: Request, slots: Slots) -> tuple[Slots, Outcome]:
    is_open = [slot for slot in slots.values() if None in (slot.shape or ())]
    failure = ""
    for changes in itertools.chain([{}], _other_sizes(program, is_open)):
        changed = {tensor: replace(slot, **changes) for tensor, slot in slots.items()}
        for _ in range(max(len(is_open), 1)):
            try:
                outcome = _attempt(program, request, changed)
            except OpFailed as error:
                failure = failure or str(error)
                if not (matched := _matching(changed, error.operands)):
                    break
                changed |= matched
                continue
            if "batch" in changes:
                program.notes.append(f"the graph has a batch size of {changes['batch']} built in")
                outcome.notes.append(program.notes[-1])
            return changed, outcome
    advice = "; ".join(f"{slot.name} is {slot}" for slot in is_open)
    if request.batch:
        raise KregError(f"{failure}; the graph may have a batch size built in, so try without --batch")
    raise KregError(f"{failure}; give sizes that suit it with --input NAME=SHAPE ({advice})" if advice else failure)


def _matching(slots: Slots, operands: Sequence[Value]) -> Slots:
    """An input that failed to combine with another tensor, as an upscaled picture does, should have its sizes."""
    for tensor, slot in slots.items():
        for own, other in itertools.permutations(operands, 2):
            if own.name == leaf_name(slot.name) + ":0" and other.live and len(own.shape) == len(other.shape):
                return {tensor: replace(slot, like=other.shape)}
    return {}


def _other_sizes(program: Program, slots: list[Slot]) -> Iterator[dict[str, Any]]:
    """A batch size that is built in shows as the first element of the graph's constant shapes."""
    if any(slot.shape and slot.shape[0] is None for slot in slots):
        nodes = program.nodes
        used = reach(map(node_name, program.outputs.values()), lambda name: map(node_name, data_inputs(nodes[name])))
        inner = [node for function in program.functions.values() for node in function.node_def]
        protos = [node.attr["value"].tensor for node in [*map(nodes.get, used), *inner] if node and node.op == "Const"]
        arrays = [tf.make_ndarray(proto) for proto in protos if proto.dtype == tf.int32.as_datatype_enum]
        leading = Counter(int(array.flat[0]) for array in arrays if array.ndim == 1 and array.size > 1)
        batches = [size for size, _ in leading.most_common() if 1 < size <= 1024]
        yield from ({"batch": size} for size in batches[:4])
    if any(None in (slot.shape or ())[1:] for slot in slots):
        yield from ({"extent": extent} for extent in _EXTENTS)


def _span(outcome: Outcome, slot: Slot) -> Span | None:
    """The range of values that the model seems made for, if the default is not."""
    start = outcome.inputs.get(slot.name)
    if start is None or not start.is_numeric or slot.dtype == "bool":
        return None
    reached, entries = {start}, []  # up to the first layers
    for step in outcome.trace.steps:
        if reached.intersection(step.inputs):
            if plays(step.op, "layer"):
                entries.append(step)
            else:
                reached.update(step.outputs)
    tables = [step for step in entries if plays(step.op, "lookup") and not step.inputs[0].live]
    if tables:
        return 0, min(step.inputs[0].shape[0] for step in tables) - 1
    if not (entries and slot.is_float and len(start.shape) == 4):
        return None
    if _is_rescaled(start, next(value for value in entries[0].inputs if value in reached)):
        return 0, 255
    return _best_fit(outcome, start)


def _is_rescaled(before: Value, after: Value) -> bool:
    """Whether the model itself divides pixels by about 255, or takes their mean of about 128 away."""
    old, new = before.array.astype(np.float64), after.array.astype(np.float64)
    # Within a channel, whichever axis holds the channels: they may each be shifted by a mean of their own.
    spread = min(np.median(np.ptp(new, axes)) for axes in ((1, 2), (2, 3))) if new.ndim == 4 else np.ptp(new)
    return bool(spread < np.ptp(old) / 30 or new.mean() - old.mean() < -30)


def _best_fit(outcome: Outcome, start: Value) -> Span | None:
    """The range that best gives the statistics that the first batch normalisation saw in training."""
    norm = next((step for step in outcome.trace.steps if plays(step.op, "normalization")), None)
    if norm is None or norm.attrs["is_training"].b or (norm.inputs[4].array == 1).all():
        return None
    steps = outcome.trace.feeding(norm.inputs[:1])
    mean, variance = (value.array.astype(np.float64) for value in norm.inputs[3:5])
    axis = 1 if norm.attrs["data_format"].s.startswith(b"NC") else -1

    def misfit(span: Span) -> float:
        low, high = span
        unit = (start.array - start.array.min()) / (np.ptp(start.array) or 1)
        x = _replay(steps, {start: tf.constant(unit * (high - low) + low, start.tensor.dtype)}, norm.inputs[0])
        deviations = np.moveaxis(x.numpy(), axis, -1).reshape(-1, mean.size) - mean
        return float(np.median(np.abs(np.log((np.mean(deviations**2, axis=0) + 1e-12) / (variance + 1e-12)))))

    best = min(_SPANS, key=misfit)
    return None if best == _SPANS[0] else best


def _replay(steps: list[Step], tensors: dict[Value, Any], wanted: Value) -> Any:
    for step in steps:
        results = step.run([tensors.get(value, value.tensor) for value in step.inputs])
        tensors.update(zip(step.outputs, results, strict=True))
    return tensors.get(wanted, wanted.tensor)
