"""Adds the backward pass to a finished run."""

from typing import Any

import numpy as np
import tensorflow as tf

from kreg.capture.tensorflow.execution import execute
from kreg.capture.tensorflow.guesses import Recorded
from kreg.core.digest import seed_of
from kreg.core.errors import KregError
from kreg.frameworks.inputs import Slot
from kreg.frameworks.tf.program import LoadedGraph
from kreg.frameworks.tf.trace import EagerStep, EagerValue, brief
from kreg.importers.tensorflow.reading import read_model


def extend(outcome: Recorded) -> None:
    """The recorded steps are straight-line code with known shapes, which `tf.gradients` can always read.

    Each float output gets a seeded upstream gradient: with ones, a softmax would pass nothing back.
    """
    ends = {name: value for name, value in outcome.outputs.items() if value.live and value.tensor.dtype.is_floating}
    steps = outcome.trace.feeding(ends.values())
    operands = dict.fromkeys(value for step in steps for value in step.inputs if value.tensor.dtype.is_floating)
    weights = {value.name.removesuffix(":0"): value for value in operands if value.learned and not value.live}
    wanted = {name: value for name, value in outcome.inputs.items() if value in operands} | weights
    if not (ends and wanted):
        raise KregError("--gradients needs a float output that depends on weights or on a float input")
    upstream = {}
    for name, value in ends.items():
        draw = np.random.default_rng(seed_of("gradient", name)).standard_normal(value.shape)
        upstream[f"gradient/{name}"] = outcome.trace.leaf(tf.cast(draw, value.tensor.dtype), f"gradient/{name}", True)
    with tf.Graph().as_default() as graph:
        symbols = _Symbols(graph)
        for step in steps:
            symbols.add(step)
        ys, xs, seeds = ([symbols[value] for value in group.values()] for group in (ends, wanted, upstream))
        try:
            gradients = tf.gradients(ys, xs, seeds)
        except (LookupError, ValueError, NotImplementedError) as error:
            raise KregError(f"--gradients: {brief(error)}") from None
    bound = {symbol.name: value for value, symbol in symbols.items()}
    loaded = LoadedGraph.of(graph.as_graph_def())
    loaded.inputs = {name: Slot(f"forward/{index}", None) for index, name in enumerate(bound)}
    for name, gradient in zip(wanted, gradients, strict=True):
        if gradient is not None:
            rows = gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient
            loaded.outputs[f"gradient/{name}"] = rows.name
    reader = read_model(loaded, names=outcome.trace.names)
    outcome.outputs |= execute(reader, outcome.trace, {reader.tensors[name]: value for name, value in bound.items()})
    outcome.inputs |= upstream
    outcome.notes.append("the backward pass starts from seeded gradients of the outputs")


class _Symbols(dict[EagerValue, Any]):
    """Each value's tensor in a new graph."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def __missing__(self, value: EagerValue) -> Any:
        # Gradient functions read axes and sizes from constants.
        is_index = not value.live and value.tensor.dtype.is_integer
        self[value] = (
            tf.constant(value.array) if is_index else tf.compat.v1.placeholder(value.tensor.dtype, value.shape)
        )
        return self[value]

    def add(self, step: EagerStep) -> None:
        op = self.graph.create_op(
            step.op, [self[value] for value in step.inputs], name=step.name.replace("@", "."), attrs=step.attrs
        )
        for value, symbol in zip(step.outputs, op.outputs, strict=True):
            if value.live:
                symbol.set_shape(value.shape)
            self[value] = symbol
