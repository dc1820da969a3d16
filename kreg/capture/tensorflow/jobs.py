"""What the TensorFlow process is asked to do."""

import pickle
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from kreg.capture.tensorflow import backward, guesses
from kreg.capture.tensorflow.guesses import Recorded
from kreg.core.errors import KregError
from kreg.core.files import write_atomically
from kreg.frameworks import inputs
from kreg.frameworks.formats import ModelFiles, readable
from kreg.frameworks.request import Request
from kreg.frameworks.tf import graphs, objects
from kreg.frameworks.tf.trace import EagerStep, described
from kreg.importers.tensorflow.reading import TensorFlowReader, read_model
from kreg.store.pack import Node, PackWriter


def write_pack(source: ModelFiles, request: Request, path: Path, compress: bool, resizable: bool | None) -> None:
    outcome = guesses.run(_read(source, request), request)
    if request.gradients:
        backward.extend(outcome)
    steps = outcome.trace.feeding(outcome.outputs.values())
    if not steps and not any(value.live for value in outcome.outputs.values()):
        raise KregError("its outputs do not depend on its inputs; choose others with --output or --input")
    with PackWriter(path, compress) as writer:
        writer.graph.model, writer.graph.gradients = readable(source.path.resolve().name), request.gradients
        writer.graph.resizable = resizable
        _fill(writer, outcome, steps)


def write_outputs(source: ModelFiles, request: Request, path: Path) -> None:
    outcome = guesses.run(_read(source, request), request)
    with PackWriter(path) as writer:
        _fill(writer, replace(outcome, inputs={}), [])


def write_model(source: ModelFiles, request: Request, path: Path) -> None:
    """The imported model. Only a run tells a rate of keeping from one of dropping, so a model with flags gets one."""
    reader = _read(source, request)
    model = reader.model
    model.slots = {key: guesses.with_hints(reader.loaded, slot) for key, slot in model.slots.items()}
    texts = inputs.given(list(model.slots.values()), request.inputs)
    flags = [key for key, slot in model.slots.items() if guesses.is_flag(slot, key in texts)]
    if any(key not in texts for key in flags):
        model.slots = guesses.run(reader, request).slots
    given = tuple(f"{key}={texts[key]}" for key in flags if key in texts)
    fed = inputs.feed([model.slots[key] for key in flags], Request(request.model, given))
    model.graph.constants |= {model.graph.inputs[key]: array for key, array in fed.arrays.items()}
    model.notes += fed.notes
    write_atomically(path, pickle.dumps(model, protocol=5))


def _read(source: ModelFiles, request: Request) -> TensorFlowReader:
    tf.random.set_seed(0)  # also drops cached kernels, which would carry on from their last draw
    is_object = request.model_fn or source.kind in ("keras", "weights")
    return read_model((objects if is_object else graphs).load(source, request), request.outputs, request.gradients)


def _fill(writer: PackWriter, outcome: Recorded, steps: list[EagerStep]) -> None:
    values = dict.fromkeys(value for step in steps for value in (*step.inputs, *step.outputs))
    values |= dict.fromkeys([*outcome.outputs.values(), *outcome.inputs.values()])
    for value in values:
        if value.is_numeric:
            writer.add(value.name, value.array, const=not value.live)
    graph = writer.graph
    graph.nodes = [_node(step) for step in steps]
    graph.inputs = {name: value.name for name, value in outcome.inputs.items()}
    graph.outputs = {name: value.name for name, value in outcome.outputs.items()}
    graph.notes = list(dict.fromkeys([*outcome.notes, *outcome.trace.notes]))
    if not all(value.is_finite for value in outcome.outputs.values()):
        graph.notes.append("the outputs hold NaN or infinities; give real data with --input")


def _node(step: EagerStep) -> Node:
    attrs, arguments = described(step.definition, step.attrs)
    named = arguments.named([value.name for value in step.inputs])
    return Node(step.name, step.op, named, [value.name for value in step.outputs], attrs, arguments.defaulted)
