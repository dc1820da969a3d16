"""`kreg.load`: a whole model on the registry's kernels, in the calling process."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kreg.api.engine import Engine, Files, engine_for, require_own_process
from kreg.cases.models import open_model
from kreg.core.case import Array, Arrays
from kreg.core.dtypes import DTYPES, numpy_dtype
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Shape, Tensor
from kreg.graph.arguments import as_array
from kreg.graph.net import Net
from kreg.graph.planner import Options
from kreg.graph.reading import read_net
from kreg.graph.streaming import Batches, OtherShape, Streamer, count_samples, parse_size
from kreg.runtime.calls import is_on_device
from kreg.runtime.pipeline import Pipeline
from kreg.store.pack import is_pack

_KEPT = 4  # sets of input shapes that stay built


class Spec(NamedTuple):
    shape: Shape
    dtype: str


class Model:
    """Call it with arrays by position, by keyword or in a dict. `inputs` and `outputs` give the captured Specs."""

    def __init__(
        self, engine: Engine, read: Callable[[Mapping[str, str]], Net], fixed: bool, fuse: bool, memory: int | None
    ) -> None:
        self._engine, self._read, self._fixed, self._memory = engine, read, fixed, memory
        self._options, self._lock = Options(engine.precision, fuse), threading.Lock()
        self._net = net = read({})
        self.inputs, self.outputs = (
            {key: Spec(net.tensors[name].shape, net.tensors[name].dtype) for key, name in side.items()}
            for side in (net.inputs, net.outputs)
        )
        self._built: dict[tuple[Shape, ...], tuple[Batches, Pipeline, int]] = {}

    def __repr__(self) -> str:
        return f"<kreg model: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"

    def __call__(self, /, *arrays: Any, **named: Any) -> Arrays:
        require_own_process()
        inputs = self._gather(arrays, named)
        shapes = tuple(array.shape for array in inputs.values())
        with self._lock:
            if shapes not in self._built:
                # Under a budget, only one set of buffers may exist at a time.
                while len(self._built) >= (1 if self._memory else _KEPT):
                    del self._built[next(iter(self._built))]
                with self._engine.lock:
                    self._built[shapes] = self._build(inputs)
            self._built[shapes] = self._built.pop(shapes)  # now the most recently used
            batches, pipeline, samples = self._built[shapes]
            return batches.run(pipeline, inputs, samples)

    def _gather(self, arrays: Sequence[Any], named: dict[str, Any]) -> Arrays:
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            return self._gather((), {**arrays[0], **named})
        listing = ", ".join(self.inputs)
        if len(arrays) > len(self.inputs):
            raise KregError(f"the model was given {len(arrays)} arrays, and its inputs are: {listing}")
        given = dict(zip(self.inputs, arrays, strict=False))
        bare = {key.removesuffix(":0"): key for key in self.inputs}
        for name, value in named.items():
            key = name if name in self.inputs else bare.get(name)
            if key is None:
                raise KregError(f'the model has no input "{name}"{suggestion(name, bare)}; its inputs are: {listing}')
            if key in given:
                raise KregError(f"the input {key} is given twice")
            given[key] = value
        if missing := [key for key in self.inputs if key not in given]:
            raise KregError(f"the model needs the input {', '.join(missing)}")
        return {key: _converted(key, given[key], self._net.tensors[name]) for key, name in self._net.inputs.items()}

    def _build(self, inputs: Arrays) -> tuple[Batches, Pipeline, int]:
        try:
            batches, samples = self._plan(self._net, inputs)
        except OtherShape:
            if self._fixed or any(array.ndim != len(self.inputs[key].shape) for key, array in inputs.items()):
                raise
            spelled = {key: str(array.shape) for key, array in inputs.items() if array.ndim}
            batches, samples = self._plan(self._read(spelled), inputs)
        return batches, Pipeline(self._engine.session, batches.planned.schedule), samples

    def _plan(self, net: Net, inputs: Arrays) -> tuple[Batches, int]:
        samples = count_samples(net, inputs)
        return Streamer(self._engine.selector(), net, self._options, self._memory).plan(samples), samples


def _converted(key: str, value: Any, tensor: Tensor) -> Array:
    """The model fixes the type, so any numbers will do for a float input. Integers must fit exactly."""
    what = f"the input {key}"
    array = np.asarray(value) if hasattr(value, "__array__") and not is_on_device(value) else as_array(value, what)
    if array.dtype.kind not in "biuf" and array.dtype.name not in DTYPES:
        raise KregError(f"{what} holds {array.dtype.name} values, and the model takes {tensor.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(tensor.dtype), copy=False)
    if converted is not array and not DTYPES[tensor.dtype].is_float and not np.array_equal(converted, array):
        quant = tensor.quant
        hint = f"; quantise it as round(x / {quant.scale[0]:.9g}) + {quant.zero_point[0]}" if quant else ""
        raise KregError(f"{what} has values that its type, {tensor.dtype}, cannot hold{hint}")
    return converted


def load(
    model: str | os.PathLike[str],
    *,
    registry: Files = None,
    device: str | None = None,
    precision: str = "fp32",
    fuse: bool = True,
    memory: int | str | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] = (),
    model_fn: str | None = None,
    gradients: bool = False,
    allow_code: bool = False,
) -> Model:
    """Opens a model or a pack. The arguments from `inputs` on are those of `kreg capture`."""
    if not isinstance(model, str | os.PathLike):
        raise KregError(f"load takes the path of a model or a pack, not a {type(model).__name__}; save the model first")
    engine, path = engine_for(registry, device, precision), Path(model).absolute()
    budget = None if memory is None else parse_size(memory)
    wanted = [outputs] if isinstance(outputs, str) else outputs
    capture = partial(open_model, path, outputs=wanted, model_fn=model_fn, gradients=gradients, allow_code=allow_code)

    @lru_cache(maxsize=_KEPT)
    def read(items: tuple[str, ...]) -> Net:
        pack = capture(items, engine.registry)
        assert pack
        return read_net(engine.registry, pack)

    def read_for(shapes: Mapping[str, str]) -> Net:
        given = {name.removesuffix(":0"): text for name, text in (*(inputs or {}).items(), *shapes.items())}
        return read(tuple(f"{name}={text}" for name, text in given.items()))

    return Model(engine, read_for, is_pack(path), fuse, budget)
