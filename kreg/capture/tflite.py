"""Captures a .tflite model, with the values of LiteRT's reference kernels."""

from kreg.capture.recording import record
from kreg.frameworks.request import Request
from kreg.frameworks.tflite import interpreter, rewrite
from kreg.frameworks.tflite.model import LiteModel, indices
from kreg.importers.examples import example_inputs
from kreg.importers.tflite.reading import LiteReader
from kreg.registry import Registry
from kreg.store.pack import PackWriter


def capture(request: Request, registry: Registry, writer: PackWriter) -> None:
    lite = LiteModel.read(request.model)
    reader = LiteReader(lite, registry)
    model = reader.read(request.outputs)
    fed = example_inputs(registry, model, request)
    operators = list(lite.graph.operators)
    copies = rewrite.add_bare_copies(lite, reader.biases)
    arrays, lacking = interpreter.run(lite, {index: fed.arrays[key] for key, index in reader.inputs.items()})
    made = [index for operator in operators for index in indices(operator.outputs)]
    values = {reader.names[index]: arrays[index] for index in made if index in arrays and index in reader.names}
    for output, names in reader.bare.items():
        if copies.get(output) in arrays:
            values[names[0]] = arrays[copies[output]]
    writer.graph.notes += [*fed.notes, *model.notes]
    if lacking:
        writer.graph.notes.append(
            f"LiteRT's reference kernels lack {', '.join(lacking)}, so they gave no values after it"
        )
    record(registry, model, fed.arrays, values, writer)
