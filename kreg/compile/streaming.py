"""Runs any number of samples through a graph, in batches that fit a memory budget."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kreg.compile.planner import Options, Planned, TensorTooLarge, plan_graph
from kreg.core.case import Array, Arrays
from kreg.core.errors import KregError, Unsupported
from kreg.core.expr import cdiv
from kreg.frameworks.inputs import Slot
from kreg.graph.graph import Graph
from kreg.passes.batching import MixesSamples, batch_size, batched_tensors, rebatched, require_independent_samples
from kreg.tune.selection import Selector

LARGEST_BATCH = 64  # unless more is asked for: larger ones gain little speed


class OtherShape(KregError):
    """The graph cannot take these inputs, though the model that it came from might."""


@dataclass(frozen=True)
class Batching:
    memory: int | None = None  # the budget, in bytes
    splits: bool = False  # whether the batch may be split, where its samples are proven independent
    resizes: bool = False  # whether the graph was made for a batch size of its own, and not for the inputs'


def own_batch(slots: Mapping[str, Slot], inputs: Mapping[str, Array]) -> int:
    """0 if the inputs are as the model declares. If only their number of samples differs, its own batch size."""
    sizes = set()
    for key, slot in slots.items():
        if not slot.takes(shape := inputs[key].shape):
            if not slot.takes(shape, first_axis=1):
                raise OtherShape(f"the input {key} has the shape {shape}, and the model takes {slot}")
            sizes.add(slot.shape and slot.shape[0])
    if len(sizes) > 1 or 0 in sizes:
        raise OtherShape(
            f"the inputs do not fit the model, which takes {'; '.join(f'{k} as {s}' for k, s in slots.items())}"
        )
    return sizes.pop() or 0 if sizes else 0


def parse_size(value: int | str) -> int:
    """Bytes, from a number or from text such as 512M, 1.5GB or 64MiB. Every unit is a power of 1024."""
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d{1,18})?)\s*(?:([KMGT])i?)?B?\s*", str(value), re.IGNORECASE)
    size = int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper())) if match else 0
    if size < 1:
        raise KregError(f'the memory budget "{value}" is not a size; write it as in 4096, 512K, 64M or 1.5G')
    return size


def show_size(nbytes: int) -> str:
    unit = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return f"{nbytes / 1024**unit:.1f} {' KMG'[unit]}iB" if unit else f"{nbytes} bytes"


def count_samples(graph: Graph, inputs: Mapping[str, Array]) -> int:
    """Raises OtherShape unless the inputs differ from the graph's in their batch size alone."""
    batched, counts = batched_tensors(graph), set[int]()
    for key, name in graph.inputs.items():
        shape, wanted, axis = inputs[key].shape, graph.tensors[name].shape, int(name in batched)
        if len(shape) != len(wanted) or shape[axis:] != wanted[axis:]:
            spelled = ", ".join([*["N"] * axis, *map(str, wanted[axis:])])
            raise OtherShape(f"the input {key} has the shape {shape}, and the model was captured with ({spelled})")
        counts.update(shape[:axis])
    if len(counts) > 1:
        raise OtherShape(f"the inputs have different numbers of samples: {', '.join(map(str, sorted(counts)))}")
    return counts.pop() if counts else batch_size(graph)


@dataclass(frozen=True)
class Batches:
    """A graph planned for `size` samples at a time."""

    planned: Planned
    size: int
    batched: frozenset[str]  # the tensors of the unfused graph that have a batch axis
    split_inputs: frozenset[str]
    joined_outputs: frozenset[str]

    def indices(self, samples: int) -> Iterator[Array]:
        """The samples of each batch. The last is filled up with repeats."""
        for start in range(0, samples, self.size) if self.size else [0]:
            yield np.arange(start, start + self.size) % max(samples, 1)

    def take(self, inputs: Mapping[str, Array], indices: Array) -> Arrays:
        return {key: array[indices] if key in self.split_inputs else array for key, array in inputs.items()}

    def run(self, run_batch: Callable[[Arrays], Arrays], inputs: Arrays, samples: int) -> Arrays:
        if samples == self.size:
            return run_batch(inputs)
        outputs: Arrays = {}
        for number, indices in enumerate(self.indices(samples)):
            for key, array in run_batch(self.take(inputs, indices)).items():
                if key not in self.joined_outputs:
                    outputs[key] = array
                    continue
                if not number:
                    outputs[key] = np.empty((len(array) // self.size * samples, *array.shape[1:]), array.dtype)
                part = outputs[key][number * len(array) : (number + 1) * len(array)]
                part[...] = array[: len(part)]
        return outputs


class Streamer:
    """Chooses the batch size: the largest that fits, evened out so that the last batch is nearly full."""

    def __init__(self, selector: Selector, graph: Graph, options: Options, batching: Batching | None = None) -> None:
        self.selector, self.graph, self.options = selector, graph, options
        self._batching = batching = batching or Batching(splits=True, resizes=True)
        self.memory = batching.memory or selector.device.global_memory
        self._refusal: Unsupported | None = None
        self._examined = False
        self._peaks: dict[int, float] = {}
        self._last: Batches | None = None

    def count_samples(self, inputs: Mapping[str, Array]) -> int:
        return count_samples(self.graph, inputs) if self._batching.resizes else batch_size(self.graph)

    def plan(self, samples: int, batch: int | None = None) -> Batches:
        """`batch` fixes the size. Raises OtherShape if the graph cannot be given that many samples."""
        own = batch_size(self.graph)
        if own and not samples:
            raise KregError("the input has no samples")
        as_captured = samples == own and batch in (None, own)
        largest = max(LARGEST_BATCH, own if self._batching.resizes or batch else 0)
        if as_captured and own <= largest and self._peak(own) <= self.memory:
            return self._at(own)
        if refusal := self._why_fixed():
            if not as_captured:
                self._require_whole_batches(samples, batch, refusal)
            return self._within_budget(own, f"; its batch cannot be split, as {refusal}")
        if batch:
            return self._within_budget(batch, "; give a smaller batch")
        low, high = 1, min(samples, largest)
        trial = cdiv(samples, cdiv(samples, high))
        if self._peak(trial) <= self.memory:
            return self._at(trial)
        while low < high:
            trial = (low + high + 1) // 2
            low, high = (trial, high) if self._peak(trial) <= self.memory else (low, trial - 1)
        even = cdiv(samples, cdiv(samples, low))
        return self._within_budget(even if self._peak(even) <= self.memory else low, "")

    def _why_fixed(self) -> Unsupported | None:
        if not self._examined:
            self._examined = True
            try:
                if not self._batching.splits:
                    raise Unsupported("it has state, random draws, or sizes or branches that depend on data")
                if not batch_size(self.graph):
                    raise Unsupported("no input has a batch axis")
                require_independent_samples(self.selector.registry, self.graph)
            except Unsupported as error:
                self._refusal = error
        return self._refusal

    def _require_whole_batches(self, samples: int, batch: int | None, refusal: Unsupported) -> None:
        own, tensors = batch_size(self.graph), self.graph.tensors
        outputs = batched_tensors(self.graph).intersection(self.graph.outputs.values())
        joinable = all(tensors[name].shape[:1] == (own,) for name in outputs) and not isinstance(refusal, MixesSamples)
        if not (own and joinable) or samples % own or batch not in (None, own):
            raise OtherShape(f"the model was captured for batches of {own}, not {batch or samples}, and {refusal}")

    def _peak(self, size: int) -> float:
        if size not in self._peaks:
            try:
                self._peaks[size] = self._at(size).planned.schedule.peak_bytes
            except TensorTooLarge:
                self._peaks[size] = math.inf
        return self._peaks[size]

    def _at(self, size: int) -> Batches:
        if not self._last or self._last.size != size:
            graph, batched = self.graph, frozenset(batched_tensors(self.graph))
            planned = plan_graph(self.selector, rebatched(self.selector.registry, graph, size), self.options)
            sides = (frozenset(key for key in side if side[key] in batched) for side in (graph.inputs, graph.outputs))
            self._last = Batches(planned, size, batched, *sides)
        return self._last

    def _within_budget(self, size: int, remedy: str) -> Batches:
        batches = self._at(size)
        schedule = batches.planned.schedule
        if schedule.peak_bytes > self.memory:
            raise KregError(
                f"the model needs {show_size(schedule.peak_bytes)} of device memory at batch {size} "
                f"({schedule.peak_bytes} bytes; activations take {show_size(schedule.activation_bytes)}), "
                f"and the budget is {show_size(self.memory)}{remedy}"
            )
        return batches
