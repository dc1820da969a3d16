"""ONNX's backend interface, on kreg's kernels. docs/onnx.md describes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kreg.compile.engine import Engine, engine_for
from kreg.compile.planner import Options
from kreg.compile.runner import ModelRunner
from kreg.core.case import Array, Arrays
from kreg.core.device import Device
from kreg.core.dtypes import NARROW_FLOATS
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Tensor
from kreg.frameworks import onnx_model
from kreg.frameworks.inputs import Slot
from kreg.graph.graph import Graph
from kreg.importers.onnx import import_onnx
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import fault, list_devices, pick_device

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(onnx_model.BackendRep):
    """A model is compiled for each set of input shapes, and for the values that decide shapes and branches."""

    def __init__(self, model: Any, engine: Engine, fuse: bool | None, seed: int | None = None) -> None:
        self._model = import_onnx(model, engine.registry)
        self._outputs = [output.name for output in model.graph.output]

        def wants_fusion(graph: Graph) -> bool:
            """ONNX rounds after every op, and fusion does not; in 16-bit types the difference shows."""
            tensors = (tensor for layer in graph.layers for tensor in layer.problem.tensors.values())
            return bool(fuse) or not any(tensor.dtype in NARROW_FLOATS for tensor in tensors)

        self._runner = ModelRunner(
            engine, self._model, Options(engine.precision, fuse is not False), None, seed, wants_fusion
        )

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Array, ...]:
        """Takes an array, a list in the model's order or a dict. The outputs can be indexed by position or name."""
        if kwargs:
            raise KregError(f'run() has no option "{next(iter(kwargs))}"; give options to prepare()')
        results = self._runner(self._named(inputs))
        return onnx_model.namedtupledict("Outputs", self._outputs)(*(results[name] for name in self._outputs))

    def check(self) -> None:
        """Raises Unsupported now, as far as the declared inputs tell."""
        slots: Mapping[str, Any] = self._model.required
        if all(slot.shape is not None and None not in slot.shape for slot in slots.values()):
            self._runner.look_ahead({key: Tensor(slot.shape, slot.dtype) for key, slot in slots.items()})

    def _named(self, inputs: Any) -> Arrays:
        names = list(self._model.required)
        if not isinstance(inputs, Mapping):
            arrays = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise KregError(f"the model takes {len(names)} input(s) ({', '.join(names)}), not {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        # An input with an initializer may be left out, or given by name.
        known = {name: slot for name, slot in self._model.slots.items() if name in inputs}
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
    if not slot.takes(array.shape):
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
        seed: int | None = None,
        **_: Any,  # ONNX's test runner passes its own settings along
    ) -> PreparedModel:
        """`model` is a ModelProto, its bytes or a path. Raises Unsupported for what has no mapping or kernel."""
        if not isinstance(registry, Registry):
            registry = load_registry([registry] if isinstance(registry, str | Path) else registry)
        prepared = PreparedModel(
            onnx_model.load(model), engine_for(registry, _device_for(device), precision), fuse, seed
        )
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
