"""Runs an imported TensorFlow graph one op at a time, on TensorFlow's own kernels."""

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.frameworks.roles import roles
from kreg.frameworks.tf.trace import EagerValue, OpFailed, Trace, attr
from kreg.graph.code import Code
from kreg.graph.graph import Operation
from kreg.graph.tracing import MAX_TURNS, turn_name
from kreg.importers.tensorflow import plumbing
from kreg.importers.tensorflow.reading import TensorFlowReader
from kreg.store.pack import FROZEN_PATH, FROZEN_STATE


def execute(reader: TensorFlowReader, trace: Trace, inputs: Mapping[str, EagerValue]) -> dict[str, EagerValue]:
    """`inputs` go by the graph's tensor names, and the outputs by the model's."""
    state, execution = reader.model.state, _Execution(reader, trace)
    code, values, place = Code(reader.graph, state), ChainMap(dict(inputs), reader.constants), 0
    while place < code.end:
        place = code.step(place, values, execution.apply, execution.array)
    if any(values[name] is not reader.constants[name] for name in state):
        trace.note(FROZEN_STATE)
    outputs = {key: values[name] for key, name in reader.graph.outputs.items()}
    for key, value in outputs.items():
        if value is None:
            raise KregError(f"{key} is on a branch that is not taken; set the model's flags with --input")
        if not isinstance(value, EagerValue):
            raise KregError(f"{key} is not a plain tensor; choose another with --output")
    return outputs


class _Execution:
    def __init__(self, reader: TensorFlowReader, trace: Trace) -> None:
        self._reader, self._trace, self._label = reader, trace, ""
        self._turns: Counter[Operation] = Counter()

    def apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
        if self._turns[operation] >= MAX_TURNS:
            raise OpFailed(f"the loop around {operation.name} did not end within {MAX_TURNS:,} turns")
        self._label = turn_name(operation.name, self._turns[operation])
        self._turns[operation] += 1
        if (steered := plumbing.steer(self, operation, inputs)) is not None:
            return steered
        return self._trace.apply(self._label, operation.op, inputs, self._reader.protos[operation])

    def array(self, x: EagerValue) -> Array:
        if x.live:
            self._trace.note(FROZEN_PATH)
        return x.array

    def constant(self, array: Array) -> EagerValue:
        return self._trace.leaf(array, self._label)

    def zeros_like(self, x: EagerValue) -> EagerValue:
        return self._trace.leaf(tf.zeros_like(x.tensor), f"{self._label}/zeros")

    def stack(self, items: list[EagerValue]) -> EagerValue:
        return self._trace.apply(self._label, roles()["stand_in"]["stack"], items, {})[0]

    def unstack(self, x: EagerValue) -> list[EagerValue]:
        return self._trace.apply(self._label, roles()["stand_in"]["unstack"], [x], {"num": attr(i=x.shape[0])})
