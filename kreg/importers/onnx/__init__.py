"""ONNX models."""

from collections.abc import Sequence
from typing import Any

from kreg.core.errors import KregError, suggestion
from kreg.frameworks import onnx_model
from kreg.graph.graph import ImportedModel
from kreg.importers.onnx import binding
from kreg.importers.onnx.reading import OnnxReader
from kreg.registry import Registry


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
    return ImportedModel(reader.graph, slots, binding.bind, binding.refusal)
