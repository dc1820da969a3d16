"""Runs a pack. It is one recorded run, so it is refused wherever the recording has lost something that matters."""

import logging
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from cachetools import LRUCache

from kreg.compile.engine import Engine, require_own_process
from kreg.compile.planner import Options
from kreg.compile.streaming import Batching, OtherShape, count_samples
from kreg.core.case import Array, Arrays
from kreg.core.errors import Unsupported
from kreg.core.files import cache_dir
from kreg.core.problem import Shape
from kreg.frameworks.inputs import Slot
from kreg.graph.arguments import is_on_device
from kreg.graph.graph import Graph, Layer
from kreg.importers.packs import read_pack
from kreg.passes.batching import batch_size
from kreg.runtime.calls import to_device
from kreg.store.pack import FROZEN_DRAWS, FROZEN_PATH, FROZEN_SIZES, FROZEN_STATE, Pack

_log = logging.getLogger(__name__)


def _remedy(pack: Pack) -> str:
    """A model that can only be run from a recording has none."""
    return "" if pack.path.parent == cache_dir("captures") else "; give the model itself in place of its pack"


def ties_of(pack: Pack) -> list[str]:
    """Why the recording holds for its own inputs alone."""
    return [note for note in pack.graph.notes if note in (FROZEN_PATH, FROZEN_SIZES)]


def warn_of_losses(pack: Pack) -> None:
    for note in (FROZEN_DRAWS, FROZEN_STATE):
        if note in pack.graph.notes:
            _log.warning("%s, so every call of this pack is alike%s", note, _remedy(pack))


def require_same_run(pack: Pack, graph: Graph[Layer], inputs: Mapping[str, Array]) -> None:
    """Raises unless the recording holds for these inputs, as far as the pack tells."""
    captured = pack.graph.inputs | graph.inputs
    if (ties := ties_of(pack)) and not all(np.array_equal(x, pack.array(captured[key])) for key, x in inputs.items()):
        raise Unsupported(
            f"this recording holds only for the inputs that it was captured on, as {ties[0]}{_remedy(pack)}"
        )
    own, samples = batch_size(graph), count_samples(graph, inputs)
    if samples != own and pack.graph.resizable is False:
        cause = "more than the first axis of its tensors depends on that"
        raise OtherShape(f"the model was captured for batches of {own}, not {samples}, and {cause}{_remedy(pack)}")
    if samples != own and pack.graph.resizable is None:
        cause = "any number that the model works out from its batch size stays as it was"
        _log.warning("the pack was captured for batches of %d, not %d, and %s%s", own, samples, cause, _remedy(pack))


class RecordingRunner:
    """`record` gives the pack for some input shapes, or for none as it is; it raises OtherShape if it cannot."""

    def __init__(
        self, engine: Engine, record: Callable[[Mapping[str, Shape]], Pack], options: Options, memory: int | None
    ) -> None:
        self._engine, self._record, self._options, self._memory, self._owner = engine, record, options, memory, object()
        self._pack = pack = record({})
        self._graph = graph = read_pack(engine.registry, pack)
        self._others: LRUCache[tuple[Shape, ...], tuple[Pack, Graph[Layer]]] = LRUCache(4)
        self.inputs, self.outputs = (
            {key: graph.tensors[at] for key, at in side.items()} for side in (graph.inputs, graph.outputs)
        )
        declared = {key: pack.graph.tensors[at] for key, at in pack.graph.inputs.items() if at in pack.graph.tensors}
        self.slots = {key: Slot(key, x.shape, x.dtype, x.quant) for key, x in (self.inputs | declared).items()}
        self.read = set(self.slots if ties_of(pack) else self.inputs)  # an input may decide a branch, and no more
        self.inputs, self.output_names = declared | self.inputs, list(self.outputs)
        warn_of_losses(pack)
        weakref.finalize(self, engine.drop, self._owner)

    def reset(self) -> None:
        """A recording has no state."""

    def __call__(self, inputs: Mapping[str, Any]) -> Arrays:
        require_own_process()
        resident = next(filter(is_on_device, inputs.values()), None)
        arrays = {key: array.get() if is_on_device(array) else array for key, array in inputs.items()}
        try:
            outputs = self._run(self._pack, self._graph, arrays)
        except OtherShape as refusal:
            if any(array.ndim != self.inputs[key].rank for key, array in arrays.items()):
                raise
            outputs = self._run(*self._recorded_for(arrays, refusal), arrays)
        return outputs if resident is None else {key: to_device(resident.queue, x) for key, x in outputs.items()}

    def _recorded_for(self, arrays: Arrays, refusal: OtherShape) -> tuple[Pack, Graph[Layer]]:
        shapes = {key: array.shape for key, array in arrays.items() if array.ndim}
        with self._engine.lock:
            if (key := tuple(shapes.values())) not in self._others:
                try:
                    pack = self._record(shapes)
                except OtherShape:
                    raise refusal from None
                self._others[key] = pack, read_pack(self._engine.registry, pack)
            return self._others[key]

    def _run(self, pack: Pack, graph: Graph[Layer], arrays: Arrays) -> Arrays:
        given, key = (
            [arrays[key] for key in graph.inputs],
            (self._owner, pack, *(array.shape for array in arrays.values())),
        )
        entry = self._engine.find(key)
        if not entry or ties_of(pack):
            require_same_run(pack, graph, arrays)
        if not entry:
            if self._memory:
                self._engine.drop(self._owner)
            entry = self._engine.build(key, graph, given, self._options, batching=Batching(self._memory, True, True))
        return dict(zip(graph.outputs, entry.call(given), strict=True))
