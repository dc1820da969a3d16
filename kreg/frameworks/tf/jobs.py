"""What the TensorFlow process is asked to do."""

from pathlib import Path

from kreg.core.errors import KregError, suggestion
from kreg.frameworks.formats import Source
from kreg.frameworks.oracle import attr_value, implied_attrs
from kreg.frameworks.request import Request
from kreg.frameworks.tf import backward, graphs, guesses, objects
from kreg.frameworks.tf.guesses import Outcome
from kreg.frameworks.tf.trace import Step, Value, length
from kreg.store.pack import Node, PackWriter


def write_pack(source: Source, request: Request, path: Path, compress: bool) -> None:
    outcome = _run(source, request)
    if request.gradients:
        backward.extend(outcome)
    steps = outcome.trace.feeding(outcome.outputs.values())
    if not steps:
        raise KregError("its outputs do not depend on its inputs; choose others with --output or --input")
    with PackWriter(path, compress) as writer:
        writer.graph.model, writer.graph.gradients = source.path.resolve().name, request.gradients
        _fill(writer, outcome, steps)


def write_outputs(source: Source, request: Request, path: Path) -> None:
    outcome = _run(source, request)
    with PackWriter(path) as writer:
        _fill(writer, outcome, [])


def _fill(writer: PackWriter, outcome: Outcome, steps: list[Step]) -> None:
    values = dict.fromkeys(value for step in steps for value in (*step.inputs, *step.outputs))
    values |= dict.fromkeys(outcome.outputs.values())
    for value in values:
        if value.is_numeric:
            writer.add(value.name, value.array, const=not value.live)
    graph = writer.graph
    graph.nodes = [_node(step) for step in steps]
    graph.inputs = {name: value.name for name, value in outcome.inputs.items() if value in values}
    graph.outputs = {name: value.name for name, value in outcome.outputs.items()}
    graph.notes = [*outcome.notes, *outcome.trace.notes]
    if not all(value.is_finite for value in outcome.outputs.values()):
        graph.notes.append("the outputs hold NaN or infinities; give real data with --input")


def _run(source: Source, request: Request) -> Outcome:
    is_object = request.model_fn or source.kind in ("keras", "weights")
    program = (objects if is_object else graphs).load(source, request)
    outcome = guesses.run(program, request)
    if wanted := [name for name in request.outputs if name != program.signature]:
        outcome.outputs = {name: outcome.outputs.get(name) or _inner_tensor(outcome, name) for name in wanted}
    return outcome


def _inner_tensor(outcome: Outcome, name: str) -> Value:
    """By its own name, or the last result of the layer or scope of that name."""
    for step in reversed(outcome.trace.steps):
        for value in step.outputs:
            if name in (value.name, step.name):
                return value
    for suffix in ("", "_1"):  # Keras 3 adds the suffix to its scopes
        for step in reversed(outcome.trace.steps):
            if f"/{name}{suffix}/" in f"/{step.name}/":
                return step.outputs[0]
    known = [*outcome.outputs, *(step.name for step in outcome.trace.steps)]
    raise KregError(f'it has no tensor "{name}"{suggestion(name, known) or "; `kreg inspect --nodes` lists them"}')


def _node(step: Step) -> Node:
    names, inputs = [value.name for value in step.inputs], dict[str, str | list[str]]()
    for argument in step.definition.input_arg:
        count = length(argument, step.attrs)
        inputs[argument.name] = names[:count] if argument.number_attr or argument.type_list_attr else names[0]
        names = names[count:]
    stated = [attr for attr in step.definition.attr if attr.name not in implied_attrs(step.definition)]
    attrs = {attr.name: attr_value(step.attrs[attr.name]) for attr in stated}
    optional = [attr for attr in stated if attr.HasField("default_value")]
    defaulted = [attr.name for attr in optional if attrs[attr.name] == attr_value(attr.default_value)]
    return Node(step.name, step.op, inputs, [value.name for value in step.outputs], attrs, defaulted)
