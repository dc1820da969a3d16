"""Captures an ONNX model as a pack of the registry's ops, with the values of ONNX's reference evaluator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kreg.core.case import Arrays
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Tensor
from kreg.frameworks import inputs, onnx_model
from kreg.frameworks.onnx_translate import Translator
from kreg.frameworks.request import Request
from kreg.registry import Registry
from kreg.store.pack import Graph, PackWriter


def capture(request: Request, registry: Registry, writer: PackWriter) -> None:
    model = onnx_model.load(request.model)
    fed = inputs.feed(onnx_model.slots(model), request)
    computed = [name for node in model.graph.node for name in node.output if name]
    for name in request.outputs:
        if name not in computed:
            raise KregError(f'--output "{name}": the model has no such tensor{suggestion(name, computed)}')
    outputs = request.outputs or [output.name for output in model.graph.output]
    try:
        results = onnx_model.evaluate(model, fed.arrays, computed)
        fixed: Arrays = {}
        while True:
            # An input that decides shapes is made a constant, so that no other value can be given for it later.
            varying = {name: Tensor(x.shape, x.dtype.name) for name, x in fed.arrays.items() if name not in fixed}
            translator = Translator(registry, model, fed.arrays, results)
            graph = translator.translate(varying, fixed, outputs)
            if not translator.builder.consulted:
                break
            fixed |= {name: fed.arrays[name] for name in sorted(translator.builder.consulted)}
        arrays = _arrays(translator, graph, fed.arrays | results)
    except KregError as error:
        raise KregError(f"{request.model}: {error}") from None
    notes = fed.notes + [f"{name}: fixed at {array.tolist()}, as it decides a shape" for name, array in fixed.items()]
    writer.graph = replace(graph, tensors={}, notes=notes, model=writer.graph.model)
    for name, tensor in graph.tensors.items():
        writer.add(name, arrays[name], tensor.const)


def _arrays(translator: Translator, graph: Graph, results: Mapping[str, Any]) -> Arrays:
    """ONNX's values in the stored layout. A step inside one ONNX node has none, so it gets its op's reference."""
    builder = translator.builder
    arrays = dict(builder.constants)
    for name, value in translator.values.items():
        if value.name in graph.tensors and value.name not in arrays:
            array = np.asarray(results[name])
            if array.shape != value.shape:
                raise KregError(f"{name} has the shape {array.shape} in ONNX, and {value.shape} once translated")
            arrays[value.name] = array.transpose(np.argsort(value.perm)).astype(numpy_dtype(value.dtype), copy=False)
    for node in graph.nodes:
        if node.name in builder.calls and not all(name in arrays for name in node.outputs):
            for name, array in builder.evaluate(builder.calls[node.name], arrays.__getitem__).items():
                arrays.setdefault(name, array)
    return arrays
