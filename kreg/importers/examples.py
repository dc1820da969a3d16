"""Makes up inputs that suit a model, for those that the user does not give. Nothing here runs the model."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Shape
from kreg.frameworks import inputs
from kreg.frameworks.inputs import Feed, Slot
from kreg.frameworks.request import Request
from kreg.frameworks.roles import plays
from kreg.graph.builder import Value
from kreg.graph.code import Code
from kreg.graph.graph import Graph, ImportedModel, Layer, Operation
from kreg.graph.tracing import BadOperands, GraphTracer
from kreg.graph.value import NeedsHost
from kreg.registry import Registry

Slots = dict[str, Slot]
_EXTENTS = (64, 224, 256, 32, 128, 28, 299, 16, 8, 4, 1)
_DIVISORS = (1, 9)


class _Undecided(BaseException):
    """The rest depends on data. It is not an Exception, so that it passes through a hook's error handling."""


def first_guess(model: ImportedModel, request: Request) -> Feed:
    """The usual sizes, which have not been tried on the operations."""
    slots, _, request = _to_feed(model, request)
    return inputs.feed(list(slots.values()), request)


def _to_feed(model: ImportedModel, request: Request) -> tuple[Slots, list[str], Request]:
    """The slots, those of them that are not given, and the request with every input named."""
    texts = inputs.given(list(model.slots.values()), request.inputs)
    slots = {key: inputs.as_mask(slot) for key, slot in model.slots.items() if key in texts or key in model.required}
    named = replace(request, inputs=tuple(f"{key}={text}" for key, text in texts.items()))
    return slots, [key for key in slots if key not in texts], named


def example_inputs(registry: Registry, model: ImportedModel, request: Request) -> Feed:
    """Sizes are tried until the operations take them, and indices then span their tables."""
    slots, guessed, request = _to_feed(model, request)
    if not guessed:
        return inputs.feed(list(slots.values()), request)
    code, failure = Code(model.graph, model.state), ""
    for candidate in _candidates(model, slots, guessed):
        fed = inputs.feed(list(candidate.values()), request)
        tracer = GraphTracer(registry, model, code)
        try:
            _bind_what_is_decided(tracer, candidate, fed)
        except BadOperands as error:
            failure = failure or str(error)
            continue
        spans = {key: _span(tracer, model.graph.inputs[key]) for key in guessed if slots[key].value is None}
        return inputs.feed(
            [replace(slot, span=spans.get(key) or slot.span) for key, slot in candidate.items()], request
        )
    advice = " ".join(f"--input {key}=SHAPE" for key in guessed if None in (slots[key].shape or (None,)))
    described = "; ".join(f"{key} is {slot}" for key, slot in slots.items())
    raise KregError(f"{failure}; give sizes that suit it with {advice} ({described})" if advice else failure)


def first_op_shapes(graph: Graph, key: str) -> list[Shape]:
    """Shapes to try for an input that declares none, from the weights of the first operation that has some."""
    reached = {graph.inputs[key]}
    for operation in graph.operations():
        if reached.intersection(operation.inputs):
            reached.update(operation.outputs)
            weights = next((graph.constants[name].shape for name in operation.inputs if _is_weights(graph, name)), ())
            spatial = (_EXTENTS[0],) * (len(weights) - 2)
            if weights:  # channels come last in TensorFlow's filters but one, and second in ONNX's
                return [(1, *spatial, weights[-2]), (1, weights[1], *spatial), (1, weights[0], *spatial)]
    return []


def _is_weights(graph: Graph, name: str) -> bool:
    return name in graph.constants and graph.constants[name].ndim > 1 and graph.constants[name].dtype.kind == "f"


def _candidates(model: ImportedModel, slots: Slots, guessed: list[str]) -> Iterator[Slots]:
    shapeless = [key for key in guessed if slots[key].shape is None and slots[key].value is None]
    for shapes in itertools.product(*(first_op_shapes(model.graph, key) or [()] for key in shapeless)):
        shaped = slots | {key: replace(slots[key], like=shape) for key, shape in zip(shapeless, shapes, strict=True)}
        yield shaped
        if any(None in (slots[key].shape or ())[1:] for key in guessed):
            yield from ({key: replace(slot, extent=size) for key, slot in shaped.items()} for size in _EXTENTS[1:])
        if any((slots[key].shape or (0,))[0] is None for key in guessed):
            for size in _leading_sizes(model.graph):
                yield {key: replace(slot, batch=size) for key, slot in shaped.items()}


def _leading_sizes(graph: Graph) -> list[int]:
    """A batch size that is built in shows as the first element of constant shapes, or the first axis of a constant."""
    arrays = [array for array in graph.constants.values() if array.ndim and array.size > 1]
    sizes = [int(array[0]) for array in arrays if array.ndim == 1 and array.dtype.kind == "i"]
    sizes += [len(array) for array in arrays if array.ndim > 1]
    return sorted({size for size in sizes if 1 < size <= 1024}, key=lambda size: (-sizes.count(size), size))[:4]


def _bind_what_is_decided(tracer: GraphTracer, slots: Slots, fed: Feed) -> None:
    def ask(name: str) -> None:
        raise _Undecided

    tracer.builder.ask = ask  # type: ignore[assignment]
    for key, array in fed.arrays.items():
        name = tracer.model.graph.inputs[key]
        tracer.values[name] = tracer.builder.declare(name, slots[key].tensor(array))
    try:
        while tracer.place < tracer.code.end:
            tracer.step()
    except (_Undecided, NeedsHost, Unsupported):  # other sizes would not help; a run says what is refused
        return


def _span(tracer: GraphTracer, name: str) -> tuple[int, int] | None:
    """For an input that is a divisor, or whose values look up the rows of a table."""
    instructions = (each for each in tracer.code.instructions if isinstance(each, Operation))
    if any(plays(each.op, "divides") and each.inputs[1:2] == (name,) for each in instructions):
        return _DIVISORS
    start: Value = tracer.values[name]
    graph, reached, rows = tracer.builder.graph, {start.name}, list[int]()
    for layer in graph.layers if "int" in start.dtype and not start.quant else ():
        if reached.intersection(layer.inputs.values()):
            if _looks_up(graph, layer):
                rows.append(next(iter(layer.problem.inputs.values())).shape[0])
            elif "int" in graph.tensors[layer.output].dtype:
                reached.update(layer.outputs.values())
    return (0, min(rows) - 1) if rows else None


def _looks_up(graph: Graph, layer: Layer) -> bool:
    return plays(layer.problem.op, "lookup") and next(iter(layer.inputs.values())) in graph.constants
