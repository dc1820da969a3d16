"""A decoder's key-value caches, which stay on the device between calls."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from kreg.compile.streaming import show_size
from kreg.core.case import Array
from kreg.core.device import Device
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Shape, Tensor
from kreg.core.schedule import Schedule
from kreg.core.size import example
from kreg.graph.graph import Graph, ImportedModel, Layer
from kreg.passes.caches import CachePort, with_caches
from kreg.registry import Registry
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session


class KeyValueCaches:
    """They hold `length` tokens, of at most `context`. A model's first input is the new tokens, after any batch."""

    def __init__(self, model: ImportedModel, context: int, memory: int | None = None) -> None:
        if isinstance(context, bool) or not isinstance(context, int) or context < 1:
            raise KregError(f"context must be a number of tokens, not {context!r}")
        if not model.caches:
            raise KregError("context is for a decoder, and this model has no past input with a matching present output")
        self._slots, self.context, self.ports = model.slots, context, dict[str, CachePort]()
        for key, present in model.caches.items():
            open_axes = [axis for axis, extent in enumerate(model.slots[key].shape or ()) if extent is None]
            if not open_axes:
                raise Unsupported(f"the input {key} is {model.slots[key]}; export the model with its length open")
            self.ports[key] = CachePort(present, open_axes[-1])
        self.presents = set(model.caches.values())
        self._tokens = next(key for key in model.required if key not in model.caches)
        self._memory = memory
        self._session: Session | None = None
        self._buffers: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}
        self.length, self._batch = 0, 1

    def added_in(self, shapes: Mapping[str, Shape]) -> Any:
        shape = shapes[self._tokens]
        return shape[len(shape) > 1] if shape else 1

    def added(self, inputs: Mapping[str, Array]) -> int:
        return int(self.added_in({self._tokens: inputs[self._tokens].shape}))

    def masks(self, inputs: Mapping[str, Array]) -> list[str]:
        """The inputs whose last axis covers the past tokens and the new ones."""
        length = self.length + self.added(inputs)
        return [key for key, array in inputs.items() if "mask" in key.lower() and array.shape[-1:] == (length,)]

    @contextmanager
    def extended_by(self, inputs: Mapping[str, Array]) -> Iterator[int]:
        """Gives the length before a call. A call that fails leaves it so."""
        tokens, added = inputs[self._tokens], self.added(inputs)
        batch = len(tokens) if tokens.ndim > 1 else 1
        if not tokens.size:
            raise KregError(f"the input {self._tokens} has no tokens")
        if self.length + added > self.context:
            held = f"{added:,} new token(s) after {self.length:,} go past the context of {self.context:,}"
            raise KregError(f"{held}; load the model with a larger context, or start again with reset()")
        if self.length and batch != self._batch:
            raise KregError(f"the caches hold a batch of {self._batch}, and {self._tokens} has {batch}; call reset()")
        self._batch = batch
        yield self.length
        self.length += added

    def pasts(self, length: Any) -> dict[str, Tensor]:
        """The model's past inputs at a length."""

        def past(key: str, tokens_axis: int) -> Tensor:
            slot = self._slots[key]
            extents = enumerate(slot.shape or ())
            shape = tuple(length if axis == tokens_axis else extent or self._batch for axis, extent in extents)
            return Tensor(shape, slot.dtype, quant=slot.quant)

        return {key: past(key, port.axis) for key, port in self.ports.items()}

    def in_graph(self, registry: Registry, graph: Graph[Layer], shapes: Mapping[str, Shape]) -> Graph[Layer]:
        return with_caches(registry, graph, self.ports, self.context, self.added_in(shapes))

    def check(self, schedule: Schedule, device: Device) -> None:
        for key, port in self.ports.items():
            if schedule.inputs[key].location != schedule.outputs[port.present].location:
                raise Unsupported(f"{key} cannot be updated in place; load the model without a context")
        if (needed := example(schedule).peak_bytes) > (limit := self._memory or device.global_memory):
            cause = f"with a context of {self.context:,}, the model needs {show_size(needed)}"
            raise KregError(f"{cause}, and {'the budget is' if self._memory else 'the device has'} {show_size(limit)}")

    def buffers(self, pipeline: Pipeline) -> dict[str, Any]:
        session, tensors = pipeline.session, {key: pipeline.schedule.inputs[key].tensor for key in self.ports}
        if session is not self._session or tensors != self._tensors:
            if self.length:
                cause = "are stored in another type" if session is self._session else "were lost with the link"
                raise KregError(f"the caches {cause}; call reset(), and give the tokens again")
            self._session, self._tensors, self._buffers = session, tensors, {}
            self._buffers = {key: session.allocate(x.size * x.itemsize) for key, x in tensors.items()}
        return self._buffers

    def without_them(self, model: ImportedModel) -> ImportedModel:
        """The model as its caller sees it."""
        outputs = {key: name for key, name in model.graph.outputs.items() if key not in self.presents}
        slots = {key: slot for key, slot in model.slots.items() if key not in self.ports}
        return replace(model, graph=replace(model.graph, outputs=outputs), slots=slots)
