"""LiteRT's files and reference kernels."""

import importlib.util

from kreg.core.errors import KregError

if importlib.util.find_spec("ai_edge_litert") is None:
    raise KregError("reading a .tflite model needs LiteRT: run `pip install ai-edge-litert`")
