"""`kreg.load`: a whole model on the registry's kernels, in the calling process."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kreg.capture.models import import_model, is_recorded_only, open_model
from kreg.compile.engine import Engine, Files, engine_for
from kreg.compile.planner import Options
from kreg.compile.recordings import RecordingRunner
from kreg.compile.runner import ModelRunner
from kreg.compile.streaming import OtherShape, own_batch, parse_size, show_size
from kreg.core.case import Arrays
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Shape, Tensor
from kreg.frameworks.inputs import Slot, find_slot
from kreg.frameworks.request import Request
from kreg.graph.arguments import as_array, is_on_device
from kreg.graph.graph import ImportedModel
from kreg.graph.tracing import bound, traced
from kreg.importers.examples import example_inputs, first_guess
from kreg.store.pack import Pack, is_pack


class Spec(NamedTuple):
    shape: Shape
    dtype: str


class Model:
    """Call it with arrays by position, by keyword or in a dict. `inputs` and `outputs` give Specs that it takes."""

    def __init__(
        self,
        runner: ModelRunner | RecordingRunner,
        slots: Mapping[str, Slot],
        inputs: Mapping[str, Tensor],
        outputs: Callable[[], Mapping[str, Tensor]],
    ) -> None:
        self._runner, self._slots, self._outputs = runner, slots, outputs
        self.inputs = _specs(inputs)
        self._in_order = [key for key in self.inputs if key in runner.read]

    @cached_property
    def outputs(self) -> dict[str, Spec]:
        return _specs(self._outputs())

    def reset(self) -> None:
        """Puts the model's state back to its first values, and its random draws back to their seed."""
        self._runner.reset()

    def __repr__(self) -> str:
        return f"<kreg model: {', '.join(self.inputs)} -> {', '.join(self._runner.output_names)}>"

    def __call__(self, /, *arrays: Any, **named: Any) -> Arrays:
        given, runner = self._gather(arrays, named), self._runner
        if type(runner) is ModelRunner and (outputs := runner.repeat(given)) is not None:
            return outputs
        inputs = {key: _converted(self._slots[key], value) for key, value in given.items()}
        if isinstance(runner, RecordingRunner):
            return runner(inputs)
        return runner(inputs, own_batch({key: self._slots[key] for key in inputs}, inputs))

    def _gather(self, arrays: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        if not named and len(arrays) == len(self._in_order) and not (arrays and isinstance(arrays[0], Mapping)):
            return dict(zip(self._in_order, arrays, strict=True))
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            return self._gather((), {**arrays[0], **named})
        listing, read = ", ".join(self.inputs), [key for key in self.inputs if key in self._runner.read]
        if len(arrays) > len(self.inputs):
            raise KregError(f"the model was given {len(arrays)} arrays, and its inputs are: {listing}")
        given = dict(zip(self.inputs if len(arrays) > len(read) else read, arrays, strict=False))
        for name, value in named.items():
            if not (slot := self._slots.get(name) or find_slot(list(self._slots.values()), name)):
                hint = suggestion(name, [key.removesuffix(":0") for key in self._slots])
                raise KregError(f'the model has no input "{name}"{hint}; its inputs are: {listing}')
            if slot.name in given:
                raise KregError(f"the input {slot.name} is given twice")
            given[slot.name] = value
        if missing := [key for key in read if key not in given]:
            raise KregError(f"the model needs the input {', '.join(missing)}")
        return {key: given[key] for key in self._slots if key in given and key in self._runner.read}


def _specs(tensors: Mapping[str, Tensor]) -> dict[str, Spec]:
    return {key: Spec(tensor.shape, tensor.dtype) for key, tensor in tensors.items()}


def _converted(slot: Slot, value: Any) -> Any:
    """The model fixes the type, so any numbers will do for a float input. Integers must fit exactly."""
    what = f"the input {slot.name}"
    if is_on_device(value):
        if value.dtype != slot.dtype:
            raise KregError(f"{what} is a pyopencl array of {value.dtype}, and the model takes {slot.dtype}")
        return value
    array = np.asarray(value) if hasattr(value, "__array__") else as_array(value, what, slot.dtype)
    if array.dtype.kind not in "biuf" and array.dtype.name not in DTYPES:
        raise KregError(f"{what} holds {array.dtype.name} values, and the model takes {slot.dtype}")
    if array.dtype == slot.dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(slot.dtype), copy=False)
    if not slot.is_float and not np.array_equal(converted, array):
        quant = slot.quant
        hint = f"; quantise it as round(x / {quant.scale[0]:.9g}) + {quant.zero_point[0]}" if quant else ""
        raise KregError(f"{what} has values that its type, {slot.dtype}, cannot hold{hint}")
    return converted


def load(
    model: str | os.PathLike[str],
    *,
    registry: Files = None,
    device: str | None = None,
    precision: str = "fp32",
    fuse: bool = True,
    memory: int | str | None = None,
    seed: int | None = None,
    context: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] = (),
    model_fn: str | None = None,
    gradients: bool = False,
    allow_code: bool = False,
) -> Model:
    """Opens a model or a pack. The arguments from `inputs` on are those of `kreg capture`."""
    if not isinstance(model, str | os.PathLike):
        raise KregError(f"load takes the path of a model or a pack, not a {type(model).__name__}; save the model first")
    engine, options = engine_for(registry, device, precision), Options(precision, fuse)
    budget = None if memory is None else parse_size(memory)
    texts = {name.removesuffix(":0"): text for name, text in (inputs or {}).items()}
    wanted = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    request = Request(Path(model).absolute(), _spelled(texts), None, wanted, model_fn, gradients, allow_code)
    imported = None if is_pack(request.model) or gradients else import_model(request, engine.registry)
    if imported and not is_recorded_only(imported):
        if imported.least_bytes and imported.least_bytes > (limit := budget or engine.session.device.global_memory):
            cause = f"its weights alone take {show_size(imported.least_bytes)}"
            room = f"{'the budget is' if budget else 'the device has'} {show_size(limit)}"
            raise KregError(f"{model}: {cause}, and {room}; use a smaller model, or one with fewer bits a weight")
        context = imported.context or None if context is None else context
        running = ModelRunner(engine, imported, options, budget, seed, context=context)
        return _decoder(engine, running) if running.caches else _from_graph(engine, imported, request, running)
    if context is not None:
        raise KregError("context is for a decoder's own file, and not for a recorded run")

    def record(shapes: Mapping[str, Shape]) -> Pack:
        if shapes and is_pack(request.model):
            raise OtherShape("a pack holds one run")
        items = _spelled(texts | {key.removesuffix(":0"): str(shape) for key, shape in shapes.items()})
        asked = {"outputs": wanted, "model_fn": model_fn, "gradients": gradients, "allow_code": allow_code}
        return open_model(request.model, items, engine.registry, **asked)  # type: ignore[arg-type]

    runner = RecordingRunner(engine, record, options, budget)
    return Model(runner, runner.slots, runner.inputs, lambda: runner.outputs)


def _spelled(texts: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(f"{name}={text}" for name, text in texts.items())


def _decoder(engine: Engine, runner: ModelRunner) -> Model:
    """Its Specs are those of one token, with nothing in the caches."""
    model, seen, caches = runner.model, runner.seen, runner.caches
    assert caches
    specs = {key: Tensor(tuple(n or 1 for n in slot.shape or ()), slot.dtype) for key, slot in seen.required.items()}

    def outputs() -> dict[str, Tensor]:
        flags = {key: np.ones(x.shape, bool) for key, x in specs.items() if x.dtype == "bool" and x.size == 1}
        graph, _ = bound(engine.registry, model, {**specs, **flags, **caches.pasts(0)})
        return {key: graph.tensors[graph.outputs[key]] for key in runner.output_names}

    return Model(runner, seen.slots, specs, outputs)


def _from_graph(engine: Engine, imported: ImportedModel, request: Request, runner: ModelRunner) -> Model:
    """Example inputs only give `inputs` and `outputs` their sizes, and bring refusals forward."""
    registry, required = engine.registry, imported.required
    is_fixed = all(slot.shape is not None and None not in slot.shape for slot in required.values())
    specs = {key: Tensor(tuple(size or 1 for size in slot.shape or ()), slot.dtype) for key, slot in required.items()}
    outputs = None
    for guess in (first_guess, partial(example_inputs, registry)):
        try:
            examples = guess(imported, request).arrays
            specs = {key: slot.tensor(examples[key]) for key, slot in required.items()}
            outputs = runner.look_ahead(specs)
            break
        except KregError as error:  # where no guess fits, the caller's own sizes may
            if isinstance(error, Unsupported) or is_fixed or (request.inputs and guess is not first_guess):
                raise

    def evaluated() -> dict[str, Tensor]:
        graph = traced(registry, imported, example_inputs(registry, imported, request).arrays).graph
        return {key: graph.tensors[name] for key, name in graph.outputs.items()}

    return Model(runner, imported.slots, specs, evaluated if outputs is None else lambda: outputs)
