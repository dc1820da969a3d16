"""Captures a GGUF model. No framework runs it, so its activations are those of the ops' references."""

from kreg.capture.recording import record
from kreg.core.errors import Unsupported
from kreg.frameworks.gguf_file import read_gguf
from kreg.frameworks.request import Request
from kreg.importers.examples import first_guess
from kreg.importers.gguf import import_gguf, import_weights
from kreg.registry import Registry
from kreg.store.pack import PackWriter


def capture(request: Request, registry: Registry, writer: PackWriter) -> None:
    if request.gradients:
        raise Unsupported("--gradients cannot apply to a GGUF file")
    file = read_gguf(request.model)
    try:
        model = import_gguf(file, registry, request.outputs, steps=True)
        fed = first_guess(model, request)
        writer.graph.notes += fed.notes
    except Unsupported as error:
        model = import_weights(file, registry)
        fed = first_guess(model, request)
        writer.graph.notes += [str(error).partition("; ")[0], *model.notes]
    record(registry, model, fed.arrays, {}, writer)
