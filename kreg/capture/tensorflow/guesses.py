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

from kreg.capture.tensorflow.execution import execute
from kreg.core.errors import KregError
from kreg.frameworks import inputs
from kreg.frameworks.inputs import Slot
from kreg.frameworks.request import Request
from kreg.frameworks.roles import plays, roles
from kreg.frameworks.tf.endpoints import is_data
from kreg.frameworks.tf.program import LoadedGraph, data_inputs, node_name, reach
from kreg.frameworks.tf.trace import EagerStep, EagerValue, OpFailed, Trace, leaf_name
from kreg.importers.examples import first_op_shapes
from kreg.importers.tensorflow.reading import TensorFlowReader

Slots = dict[str, Slot]  # by the model's names
Span = tuple[float, float]
_EXTENTS = (224, 256, 32, 128, 28, 299)
_SPANS = ((0, 1), (-1, 1), (0, 255), (-128, 127), (-16, 16))


@dataclass
class Recorded:
    trace: Trace
    inputs: dict[str, EagerValue]  # by the model's names
    outputs: dict[str, EagerValue]
    notes: list[str]
    slots: Slots  # with the hints that made it run

    @property
    def is_finite(self) -> bool:
        return all(step.outputs[0].is_finite for step in self.trace.steps)


def run(reader: TensorFlowReader, request: Request) -> Recorded:
    slots = {key: with_hints(reader.loaded, slot) for key, slot in reader.model.slots.items()}
    for key, name in reader.graph.inputs.items():
        if any(plays(each.op, "divides") and each.inputs[1] == name for each in reader.graph.operations()):
            slots[key] = replace(slots[key], span=(1, 9))
    attempt = partial(_attempt, reader, request)
    slots, outcome = _first_that_runs(reader, request, slots)
    rates = {
        tensor: replace(slot, value=0.0)
        for tensor, slot in slots.items()
        if slot.is_float and slot.value == 1 and is_flag(slot)
    }
    if rates and not outcome.is_finite and (other := attempt(slots | rates)).is_finite:
        slots, outcome = slots | rates, other  # a drop rate, where a keep rate was assumed
    spans = {
        tensor: replace(slot, span=span)
        for tensor, slot in slots.items()
        if slot.value is None and not slot.span and (span := _span(outcome, slot))
    }
    if spans:
        del outcome
        outcome = attempt(slots | spans)
    return outcome


def with_hints(program: LoadedGraph, slot: Slot) -> Slot:
    name = slot.name.lower()
    if slot.dtype == "string":
        bodies = [program.nodes.values(), *(function.node_def for function in program.functions.values())]
        formats = (roles()["decodes"].get(node.op) for body in bodies for node in body)
        return replace(slot, encoding=next(filter(None, formats), ""))
    if is_data(slot):
        return inputs.as_mask(slot)
    if slot.dtype == "bool":
        return replace(slot, value=re.search("test|infer|eval|deploy", name) is not None)
    return replace(slot, value=0 if re.search("train|phase", name) and "keep" not in name else 1)


def is_flag(slot: Slot, is_given: bool = False) -> bool:
    """Whether a scalar input sets a mode, and so has a default. Any other is data, however small."""
    named = re.search("train|phase|keep|drop|test|infer|eval|deploy", slot.name, re.IGNORECASE)
    return not is_data(slot) and bool(named or is_given)


def _attempt(reader: TensorFlowReader, request: Request, slots: Slots) -> Recorded:
    fed, trace = inputs.feed(list(slots.values()), request), Trace(reader.trace.names)
    bound = {
        key: EagerValue(tf.constant(fed.arrays[key], slot.dtype), reader.graph.inputs[key], live=not is_flag(slot))
        for key, slot in slots.items()
    }
    outputs = execute(reader, trace, {value.name: value for value in bound.values()})
    named = {key: value for key, value in bound.items() if value.live}
    return Recorded(trace, named, outputs, [*reader.model.notes, *fed.notes], slots)


def _first_that_runs(reader: TensorFlowReader, request: Request, slots: Slots) -> tuple[Slots, Recorded]:
    program = reader.loaded
    shapeless = {
        key: first_op_shapes(reader.graph, key) for key, slot in slots.items() if slot.shape is None and is_data(slot)
    }
    is_open = [slot for slot in slots.values() if None in (slot.shape or ())]
    failure = ""
    ranks = [{"like": shape} for shapes in shapeless.values() for shape in shapes]
    for changes in itertools.chain(ranks or [{}], _other_sizes(program, is_open)):
        fits = {key for key, slot in slots.items() if "like" not in changes or key in shapeless}
        changed = {key: replace(slot, **changes) if key in fits else slot for key, slot in slots.items()}
        for _ in range(max(len(is_open), 1)):
            try:
                outcome = _attempt(reader, request, changed)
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
    advice = "; ".join(f"{slot.name} is {slot}" for slot in (*is_open, *(slots[key] for key in shapeless)))
    if request.batch:
        raise KregError(f"{failure}; the graph may have a batch size built in, so try without --batch")
    raise KregError(f"{failure}; give sizes that suit it with --input NAME=SHAPE ({advice})" if advice else failure)


def _matching(slots: Slots, operands: Sequence[EagerValue]) -> Slots:
    """An input that failed to combine with another tensor, as an upscaled picture does, should have its sizes."""
    for tensor, slot in slots.items():
        for own, other in itertools.permutations(operands, 2):
            if own.name == leaf_name(slot.name) + ":0" and other.live and len(own.shape) == len(other.shape):
                return {tensor: replace(slot, like=other.shape)}
    return {}


def _other_sizes(program: LoadedGraph, slots: list[Slot]) -> Iterator[dict[str, Any]]:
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


def _span(outcome: Recorded, slot: Slot) -> Span | None:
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


def _is_rescaled(before: EagerValue, after: EagerValue) -> bool:
    """Whether the model itself divides pixels by about 255, or takes their mean of about 128 away."""
    old, new = before.array.astype(np.float64), after.array.astype(np.float64)
    # Within a channel, whichever axis holds the channels: they may each be shifted by a mean of their own.
    spread = min(np.median(np.ptp(new, axes)) for axes in ((1, 2), (2, 3))) if new.ndim == 4 else np.ptp(new)
    return bool(spread < np.ptp(old) / 30 or new.mean() - old.mean() < -30)


def _best_fit(outcome: Recorded, start: EagerValue) -> Span | None:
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


def _replay(steps: list[EagerStep], tensors: dict[EagerValue, Any], wanted: EagerValue) -> Any:
    for step in steps:
        results = step.run([tensors.get(value, value.tensor) for value in step.inputs])
        tensors.update(zip(step.outputs, results, strict=True))
    return tensors.get(wanted, wanted.tensor)
