"""What `kreg run` and `kreg export` work on: a model or pack as one straight graph, its inputs and its recordings."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kreg.capture.models import import_model, is_recorded_only, open_logged, open_request
from kreg.compile.recordings import require_same_run, ties_of, warn_of_losses
from kreg.compile.streaming import Batching
from kreg.core.case import Array, Arrays
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks import media
from kreg.frameworks.formats import identify
from kreg.frameworks.inputs import Slot, feed, files_named, given
from kreg.frameworks.request import Request
from kreg.graph.evaluator import Known
from kreg.graph.graph import Graph, ImportedModel, Layer
from kreg.graph.tracing import Traced, traced
from kreg.importers.examples import example_inputs
from kreg.importers.packs import PackContents, read_pack
from kreg.passes.batching import batch_size
from kreg.registry import Registry
from kreg.store.pack import Pack, is_pack

_log = logging.getLogger(__name__)
_SMALL = 64  # elements of an input that may be a parameter
_MOST_CAPTURES = 8  # for a model of a fixed batch size that is given more samples; each is a run of its framework


@dataclass(frozen=True)
class FrameworkRun:
    inputs: Arrays
    known: Known  # its tensors, by the graph's names


@dataclass
class ModelSubject:
    graph: Graph[Layer]
    inputs: Arrays
    batching: Batching = field(default_factory=lambda: Batching(splits=True, resizes=True))
    runs: list[FrameworkRun] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what `runs` cannot vouch for
    ties: list[str] = field(default_factory=list)  # why the graph is only one of the things that the model can do
    model: ImportedModel | None = None  # None for a recording


def captured_in(source: PackContents) -> Known:
    return lambda name: source.array(name) if name in source.graph.tensors else None


def as_captured(graph: Graph[Layer], source: PackContents) -> ModelSubject:
    inputs = {key: source.array(name) for key, name in graph.inputs.items()}
    return ModelSubject(graph, inputs, runs=[FrameworkRun(inputs, captured_in(source))])


def open_for_export(registry: Registry, request: Request) -> ModelSubject:
    """An export is one schedule. Small inputs that the user gives may be compiled in, to make it so."""
    subject = _open(registry, request, recorded=True)
    if subject.ties and request.inputs and not is_pack(request.model):
        subject = _open(registry, request, recorded=True, fixing=True)
    if subject.ties:
        raise Unsupported(f"{request.model}: cannot be exported as one fixed schedule, as {subject.ties[0]}")
    if request.batch and request.batch != batch_size(subject.graph):
        raise KregError(f"{request.model}: has the batch size {batch_size(subject.graph)}, so --batch cannot apply")
    if request.inputs and is_pack(request.model):
        raise KregError(f"{request.model}: a pack holds one finished run, so --input cannot apply")
    return subject


def open_subject(registry: Registry, request: Request, recorded: bool) -> ModelSubject:
    """With `recorded`, the framework runs too. `request.batch` sizes only the inputs that are made up."""
    return _open(registry, replace(request, batch=None) if _array_files(request) else request, recorded)


def _open(registry: Registry, request: Request, recorded: bool, fixing: bool = False) -> ModelSubject:
    if is_pack(request.model):
        return _of_pack(registry, open_logged(replace(request, inputs=(), batch=None), registry), request)
    model = import_model(request, registry)
    opened = all(slot.shape is None or slot.shape[:1] in ((), (None,)) for slot in model.required.values())
    request = request if opened else replace(request, batch=None)
    if request.gradients or is_recorded_only(model):
        return _of_pack(registry, open_logged(request, registry), replace(request, inputs=()))
    guesses = model.required.keys() - given(list(model.slots.values()), request.inputs).keys()
    pack = None
    if recorded or (guesses and identify(request.model).is_tensorflow):  # only a run finds the pixels' range there
        pack = open_logged(request, registry)
        inputs = {key: pack.array(name) for key, name in pack.graph.inputs.items() if name in pack.graph.tensors}
    else:
        inputs = example_inputs(registry, model, request).logged()
    for key in [key for key, x in inputs.items() if fixing and key not in guesses and x.ndim < 2 and x.size <= _SMALL]:
        model.graph.constants[model.graph.inputs[key]] = inputs.pop(key)
        _log.info("%s: fixed at the value that was given, as it decides a size or a branch", key)
    straight = traced(registry, model, inputs)
    ties = [
        *straight.ties,
        *["it draws random numbers"] * bool(straight.drawn),
        *["it has state"] * straight.changes_state,
    ]
    subject = ModelSubject(straight.graph, straight.feeds, Batching(splits=not ties, resizes=not opened), ties=ties)
    subject.model = model
    if not opened:
        subject.inputs = straight.feeds | _all_samples(straight.graph, request, inputs)
    if pack and recorded:
        _add_runs(registry, model, request, subject, straight, pack)
    return subject


def _array_files(request: Request) -> tuple[str, ...]:
    return tuple(item for item in request.inputs if any(media.kind_of(file) == "numpy" for file in files_named([item])))


def _open_slots(graph: Graph[Layer]) -> list[Slot]:
    tensors = {key: graph.tensors[name] for key, name in graph.inputs.items()}
    return [Slot(key, x.shape and (None, *x.shape[1:]), x.dtype, x.quant) for key, x in tensors.items()]


def _all_samples(graph: Graph[Layer], request: Request, inputs: Arrays) -> Arrays:
    """A model's own batch holds only so many samples; a run takes all that its files have."""
    slots = [slot for slot in _open_slots(graph) if slot.name in inputs]
    with contextlib.suppress(KregError):
        if (files := _array_files(request)) and not feed(slots, Request(request.model, files)).notes:
            return feed(slots, Request(request.model, files)).arrays
    return {}


def _of_pack(registry: Registry, pack: Pack, request: Request) -> ModelSubject:
    subject = as_captured(read_pack(registry, pack), pack)
    warn_of_losses(pack)
    subject.ties = ties_of(pack)
    if request.inputs:
        subject.inputs = feed(_open_slots(subject.graph), Request(request.model, request.inputs)).logged()
        require_same_run(pack, subject.graph, subject.inputs)
        if not all(np.array_equal(array, subject.runs[0].inputs[key]) for key, array in subject.inputs.items()):
            subject.unchecked.append(
                "a pack has the framework's values for its own inputs only; on yours, each kernel was held to its "
                "reference, and nothing to the framework"
            )
    subject.unchecked += _not_recorded(pack)
    return subject


def _not_recorded(pack: Pack) -> list[str]:
    outputs = [key for key, name in pack.graph.outputs.items() if name in pack.graph.by_reference]
    return [
        f"the framework gave no values for {key} that can be compared, so its references stood in" for key in outputs
    ]


def _add_runs(
    registry: Registry, model: ImportedModel, request: Request, subject: ModelSubject, straight: Traced, pack: Pack
) -> None:
    known = _by_graph_names(straight, pack)
    drawn: dict[str, Any] = {key: known(name) for key, name in straight.graph.inputs.items() if name in straight.drawn}
    if any(array is None for array in drawn.values()):
        subject.unchecked.append("the framework draws other random numbers, so nothing was held to it")
        return
    subject.inputs = subject.inputs | drawn
    subject.runs, subject.unchecked = [FrameworkRun(straight.feeds | drawn, known)], _not_recorded(pack)
    if straight.changes_state:
        subject.unchecked.append("the model has state, and only its first call was run")
    groups = list(_later_batches(subject, straight.feeds))
    for inputs in groups[: _MOST_CAPTURES - 1]:
        with tempfile.TemporaryDirectory() as folder:
            media.write_arrays(file := Path(folder) / "inputs.npz", inputs)
            texts = given(list(model.slots.values()), request.inputs) | dict.fromkeys(inputs, str(file))
            later = open_request(
                replace(request, inputs=tuple(f"{key}={text}" for key, text in texts.items())), registry
            )
        subject.runs.append(FrameworkRun(inputs, _by_graph_names(straight, later)))
    if len(groups) >= _MOST_CAPTURES:
        count = _MOST_CAPTURES * batch_size(subject.graph)
        subject.unchecked.append(
            f"past the first {count} samples, each kernel was held to its reference, and nothing to the framework"
        )


def _later_batches(subject: ModelSubject, first: Arrays) -> Iterator[Arrays]:
    own = batch_size(subject.graph)
    longer = {key: array for key, array in subject.inputs.items() if array.shape != first[key].shape}
    for start in range(own, max(map(len, longer.values()), default=0), own or 1):
        yield first | {key: array[np.arange(start, start + own) % len(array)] for key, array in longer.items()}


def _by_graph_names(straight: Traced, pack: Pack) -> Known:
    """A pack names its tensors as the graph does, or as the model does."""
    graph, index = straight.graph, pack.graph
    theirs = {x.name: name for name, x in straight.named.items() if x == x.stored and name in index.tensors}
    theirs |= {name: name for name in index.tensors} | {
        name: index.outputs.get(key, "") for key, name in graph.outputs.items()
    }

    def known(name: str) -> Array | None:
        recorded, own = index.tensors.get(theirs.get(name, "")), graph.tensors.get(name)
        if not (recorded and own):
            return None
        if recorded.shape != own.shape and name in graph.outputs.values():
            raise KregError(f"{name} has the shape {recorded.shape} in its framework, and {own.shape} in kreg")
        return pack.array(theirs[name]) if recorded.shape == own.shape else None

    return known
