"""ONNX's backend interface, on kreg's kernels. docs/onnx.md describes it."""

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.dtypes import NARROW_FLOATS
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Tensor
from kreg.frameworks import onnx_model
from kreg.frameworks.inputs import Slot
from kreg.frameworks.onnx_builder import UnknownValue
from kreg.frameworks.onnx_translate import Translator
from kreg.graph.planner import Options, plan_net
from kreg.graph.reading import InMemory, read_net
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import fault, list_devices, pick_device
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session
from kreg.store.results import Results
from kreg.tune.selection import Selector

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEPT = 8  # compiled forms of one model


class PreparedModel(onnx_model.BackendRep):
    """A model is compiled for each set of input shapes, and for the values of inputs that decide shapes."""

    def __init__(self, model: Any, device: Device, registry: Registry, precision: str, fuse: bool | None) -> None:
        self._model, self._device, self._registry = model, device, registry
        self._precision, self._fuse = precision, fuse
        self._slots = onnx_model.slots(model)
        self._outputs = [output.name for output in model.graph.output]
        self._deciding: set[str] = set()
        self._pipelines: OrderedDict[tuple, tuple[Pipeline, list[str]]] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Array, ...]:
        """Takes an array, a list in the model's order or a dict. The outputs can be indexed by position or name."""
        if kwargs:
            raise KregError(f'run() has no option "{next(iter(kwargs))}"; give options to prepare()')
        feeds = self._named(inputs)
        with self._lock:
            if (key := self._key(feeds)) not in self._pipelines:
                compiled = self._compile(feeds)
                self._pipelines[key := self._key(feeds)] = compiled
                if len(self._pipelines) > _KEPT:
                    self._pipelines.popitem(last=False)
            self._pipelines.move_to_end(key)
            pipeline, needed = self._pipelines[key]
            results = pipeline({name: feeds[name] for name in needed})
        return onnx_model.namedtupledict("Outputs", self._outputs)(*(results[name] for name in self._outputs))

    def check(self) -> None:
        """Raises Unsupported now, as far as the declared inputs tell."""
        shapes = [slot.shape for slot in self._slots]
        if all(shape is not None and None not in shape for shape in shapes):
            declared: Any = self._slots
            try:
                self._translate({slot.name: Tensor(slot.shape, slot.dtype) for slot in declared}, {})
            except UnknownValue:
                return

    def _key(self, feeds: Arrays) -> tuple:
        return tuple((name, x.shape, x.tobytes() if name in self._deciding else b"") for name, x in feeds.items())

    def _translate(self, inputs: Mapping[str, Tensor], feeds: Arrays) -> InMemory:
        translator = Translator(self._registry, self._model, feeds)
        graph = translator.translate(inputs, {}, self._outputs)
        if unheld := [key for key, name in graph.outputs.items() if name not in graph.tensors]:
            raise Unsupported(f"the output {unheld[0]} is {translator.values[unheld[0]].dtype}, which is not supported")
        self._deciding |= translator.builder.consulted
        return InMemory(graph, translator.builder.constants)

    def _compile(self, feeds: Arrays) -> tuple[Pipeline, list[str]]:
        source = self._translate({name: Tensor(x.shape, x.dtype.name) for name, x in feeds.items()}, feeds)
        net = read_net(self._registry, source)
        # ONNX rounds after every op, and fusion does not; in 16-bit types the difference shows.
        narrow = any(tensor.dtype in NARROW_FLOATS for tensor in source.graph.tensors.values())
        options = Options(precision=self._precision, fuse=not narrow if self._fuse is None else self._fuse)
        schedule = plan_net(Selector(self._registry, self._device, Results()), net, options).schedule
        return Pipeline(Session.open(self._device), schedule), list(schedule.inputs)

    def _named(self, inputs: Any) -> Arrays:
        names = [slot.name for slot in self._slots]
        if not isinstance(inputs, Mapping):
            arrays = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise KregError(f"the model takes {len(names)} input(s) ({', '.join(names)}), not {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        # An input with an initializer may be left out, or given by name.
        known = {x.name: onnx_model.slot(x) for x in self._model.graph.input if x.name in inputs}
        if strange := [name for name in inputs if name not in known]:
            hint = suggestion(str(strange[0]), names) or f"; its inputs are {', '.join(names)}"
            raise KregError(f'the model has no input "{strange[0]}"{hint}')
        if missing := [name for name in names if name not in inputs]:
            raise KregError(f"the model needs the input {', '.join(missing)}")
        return {name: _fitted(slot, inputs[name]) for name, slot in known.items()}


def _as_array(value: Any) -> Array:
    return onnx_model.to_array(value) if isinstance(value, onnx_model.onnx.TensorProto) else np.asarray(value)


def _fitted(slot: Slot, value: Any) -> Array:
    array = _as_array(value)
    if array.dtype.name != slot.dtype:
        kind = Unsupported if slot.dtype == "string" else KregError
        raise kind(f"the input {slot.name} must be {slot.dtype}, not {array.dtype.name}")
    declared = array.shape if slot.shape is None else slot.shape
    if len(declared) != array.ndim or any(x not in (None, y) for x, y in zip(declared, array.shape, strict=True)):
        raise KregError(f"the input {slot.name} must be {slot}, not of the shape {array.shape}")
    return array


def _device_for(text: str | None) -> Device:
    """ONNX's "CPU" and "CUDA:1" name a kind of device; other text matches a name, as --device does."""
    kind, _, number = (text or "").partition(":")
    if kind not in ("CPU", "CUDA"):
        return pick_device(text)

    def fits(device: Device) -> bool:
        return device.kind == "cpu" if kind == "CPU" else device.vendor == "nvidia"

    if not number and fits(default := pick_device()):
        return default
    found = {str(index): x for index, x in enumerate(x for x in list_devices() if fits(x) and not fault(x))}
    if (number or "0") not in found:
        raise KregError(f"there is no working {text} device; `kreg devices` lists them")
    return found[number or "0"]


class Backend(onnx_model.Backend):
    @classmethod
    def prepare(
        cls,
        model: Any,
        device: str | None = None,
        *,
        precision: str = "fp32",
        fuse: bool | None = None,
        registry: Registry | Path | str | Sequence[Path | str] = (),
        **_: Any,  # ONNX's test runner passes its own settings along
    ) -> PreparedModel:
        """`model` is a ModelProto, its bytes or a path. Raises Unsupported for what has no mapping or kernel."""
        if not isinstance(registry, Registry):
            registry = load_registry([registry] if isinstance(registry, str | Path) else registry)
        prepared = PreparedModel(onnx_model.load(model), _device_for(device), registry, precision, fuse)
        prepared.check()
        return prepared

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except Unsupported:
            return False
        return True

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **options: Any) -> tuple[Array, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str | None = None, outputs_info: Any = None, **options: Any
    ) -> tuple[Array, ...]:
        """`opset_version` defaults to the newest that the onnx package has."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise KregError(f"the node takes {len(names)} input(s), not {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        arrays = {name: _as_array(value) for name, value in inputs.items()}
        version = options.pop("opset_version", onnx_model.onnx.defs.onnx_opset_version())
        model = onnx_model.model_of(node, arrays, {node.domain: 1, "": version})
        return cls.run_model(model, arrays, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _device_for(device)
        except KregError:
            return False
        return True


prepare, is_compatible, supports_device = Backend.prepare, Backend.is_compatible, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
