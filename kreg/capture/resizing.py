"""Finds out whether a model's recording at one batch size holds for the others."""

import contextlib
from dataclasses import replace

import numpy as np

from kreg.core.errors import KregError
from kreg.frameworks.request import Request
from kreg.graph.graph import Graph, ImportedModel, Layer
from kreg.graph.tracing import traced
from kreg.importers.examples import example_inputs
from kreg.passes.batching import require_independent_samples
from kreg.registry import Registry


def is_resizable(registry: Registry, model: ImportedModel, request: Request) -> bool | None:
    """True if its samples are independent and its constants do not follow their number. None if it cannot be run."""
    opened = [key for key, slot in model.required.items() if slot.shape is None or slot.shape[:1] == (None,)]
    if not opened:
        return True  # each batch of its own size is a call of its own
    with contextlib.suppress(KregError):
        examples = example_inputs(registry, model, replace(request, batch=None)).arrays
        graphs = [
            traced(
                registry,
                model,
                examples
                | {
                    key: np.resize(examples[key], (size, *examples[key].shape[1:]))
                    for key in opened
                    if examples[key].ndim
                },
            ).graph
            for size in (2, 3)
        ]
        try:
            require_independent_samples(registry, graphs[1])
        except KregError:
            return False
        first, second = map(_constants, graphs)
        return len(first) == len(second) and all(np.array_equal(a, b, True) for a, b in zip(first, second, strict=True))
    return None


def _constants(graph: Graph[Layer]) -> list[np.ndarray]:
    return [graph.constants[name] for name in graph.uses() if name in graph.constants]
