"""ONNX models."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from kreg.core.errors import KregError, suggestion
from kreg.frameworks import onnx_model
from kreg.graph.graph import ImportedModel
from kreg.importers.onnx import binding
from kreg.importers.onnx.reading import OnnxReader
from kreg.registry import Registry

_CACHE = re.compile(r"^(past|present)(_key_values?(?=[._]))?")


def import_onnx(model: Any, registry: Registry, outputs: Sequence[str] = ()) -> ImportedModel:
    """`model` is a ModelProto. `outputs` name any of its tensors, in place of its own outputs."""
    reader = OnnxReader(model.functions, registry.sections["onnx"])
    reader.read_model(model)
    computed = [name for node in model.graph.node for name in node.output if name]
    for name in outputs:
        if name not in computed:
            raise KregError(f'--output "{name}": the model has no such tensor{suggestion(name, computed)}')
    reader.graph.outputs = {name: name for name in outputs} or reader.graph.outputs
    slots = {declared.name: onnx_model.slot(declared) for declared in model.graph.input}
    return ImportedModel(
        reader.graph, slots, binding.bind, binding.refusal, caches=_caches(slots, reader.graph.outputs)
    )


def _caches(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    """Exporters pair names such as past_key_values.0.key and present.0.key, or past_0 and present_0."""
    presents = {_CACHE.sub("", name): name for name in outputs if name.startswith("present")}
    pasts = {name: _CACHE.sub("", name) for name in inputs if name.startswith("past")}
    return {name: presents[rest] for name, rest in pasts.items() if rest in presents}
