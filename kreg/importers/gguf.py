"""GGUF files. They hold no graph, so the registry's [gguf] section has the code for each architecture."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Shape
from kreg.frameworks.gguf_file import GgufFile
from kreg.frameworks.inputs import Slot
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Graph, ImportedModel, ModelNode, Operation
from kreg.importers.mappings import mapping_for
from kreg.registry import Registry

TOKENS = "input_ids"
OUTPUTS = ("logits", "next_token", "all_logits", "hidden")
_USUAL_CONTEXT = 4096  # tokens; many models are trained for more than a device can hold
_EXAMPLE_TOKENS = 32


class Decoder(Protocol):
    """What an architecture's hook makes of a file."""

    vocabulary: int
    context: int  # the tokens that it was trained for
    caches: Sequence[Shape]  # the heads of each, and the elements of a head

    def __call__(self, g: Builder, tokens: Value, pasts: Sequence[Value | None], wanted: Sequence[str]) -> list[Value]:
        """Those of OUTPUTS that are wanted, then each cache with the new tokens."""


def find_decoder(file: GgufFile, registry: Registry) -> Decoder:
    mapping, known = mapping_for(registry, "gguf", file.architecture), registry.sections["gguf"]
    if not (mapping and mapping.hook):
        runs = ", ".join(name for name in known if name not in (file.architecture, "*"))
        cause = (mapping and mapping.table.refuse) or f"kreg runs {runs}"
        remedy = "its weights can still be test data, as in `kreg test --all --model FILE`"
        raise Unsupported(f'its architecture is "{file.architecture}", and {cause}; {remedy}')
    return mapping.hook({"file": file} | mapping.table.given)


def import_gguf(file: GgufFile, registry: Registry, outputs: Sequence[str] = (), steps: bool = False) -> ImportedModel:
    """With `steps`, the last token is then decoded once more, so that a recording has the problems of both kinds."""
    decoder, wanted = find_decoder(file, registry), tuple(dict.fromkeys(outputs)) or OUTPUTS[:1]
    if unknown := next((name for name in wanted if name not in OUTPUTS), None):
        raise KregError(f'has no output "{unknown}"{suggestion(unknown, OUTPUTS)}; choose from {", ".join(OUTPUTS)}')
    caches = {f"past.{index}": f"present.{index}" for index in range(len(decoder.caches))}
    slots = {TOKENS: Slot(TOKENS, (None, None), "int32", span=(0, decoder.vocabulary - 1), extent=_EXAMPLE_TOKENS)}
    graph = Graph[ModelNode]([Operation("", file.architecture, (TOKENS, *caches), (*wanted, *caches.values()))])
    for key, (heads, size) in zip(caches, decoder.caches, strict=True):
        slots[key] = Slot(key, (None, heads, None, size))
        graph.constants[key] = np.empty((1, heads, 0, size), np.float32)
    graph.inputs, graph.outputs = {key: key for key in slots}, {key: key for key in (*wanted, *caches.values())}
    if steps:
        again = Operation("next", file.architecture, (TOKENS, *caches.values()), ("next_logits", *[""] * len(caches)))
        graph.layers.append(again)
        graph.outputs["next_logits"] = "next_logits"

    def bind(g: Builder, operation: Operation, inputs: list[Any]) -> list[Value]:
        tokens, *pasts = inputs
        if tokens.rank != 2 or not tokens.size:
            raise KregError(f"{TOKENS} has the shape {tokens.shape}; give [batch, tokens], with at least one token")
        g.expect(tokens, 0, decoder.vocabulary - 1, "token ids")
        if operation.name:
            tokens = g.basic("slice", tokens, (0, tokens.shape[1] - 1), (tokens.shape[0], 1))
        pasts = [None if past.const and not past.size else past for past in pasts]
        return decoder(g, tokens, pasts, OUTPUTS[:1] if operation.name else wanted)

    context = min(decoder.context, _USUAL_CONTEXT)
    # No precision stores a weight in less than the file does, or than two bytes.
    least = sum(min(tensor.array.nbytes, 2 * math.prod(tensor.shape)) for tensor in file.tensors.values())
    return ImportedModel(graph, slots, bind, _no_refusal, caches=caches, context=context, least_bytes=least)


def import_weights(file: GgufFile, registry: Registry) -> ImportedModel:
    """For a model that cannot be run: a graph that tries each kind of its weights on made-up inputs."""
    mapping = mapping_for(registry, "gguf", "*")
    assert mapping and mapping.hook
    slots, notes, apply = mapping.hook({"file": file})
    layers: list[ModelNode] = [Operation(key, "*", (key,), (f"{key}/result",)) for key in slots]
    graph = Graph(
        layers, inputs={key: key for key in slots}, outputs={f"{key}/result": f"{key}/result" for key in slots}
    )

    def bind(g: Builder, operation: Operation, inputs: list[Any]) -> list[Value]:
        return [apply(g, operation.name, *inputs)]

    return ImportedModel(graph, slots, bind, _no_refusal, notes=notes)


def _no_refusal(registry: Registry, operation: Operation) -> str:
    return ""
