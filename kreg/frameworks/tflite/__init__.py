"""LiteRT (.tflite) models. Importing this package does not import LiteRT."""

import importlib.util

from kreg.core.errors import KregError
from kreg.frameworks.request import Request
from kreg.frameworks.tflite.mapping import mappings
from kreg.registry import Registry
from kreg.store.pack import PackWriter

__all__ = ["capture", "mappings"]


def capture(request: Request, registry: Registry, writer: PackWriter) -> None:
    """Runs the model on LiteRT's reference kernels, and writes it as TensorFlow-named nodes."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise KregError(f"{request.model}: reading a .tflite model needs LiteRT: run `pip install ai-edge-litert`")
    if request.gradients or request.model_fn:
        raise KregError(f"{request.model}: --gradients and --model-fn do not apply to a .tflite model")
    from kreg.frameworks.tflite.translate import translate

    translate(request, registry, writer)
