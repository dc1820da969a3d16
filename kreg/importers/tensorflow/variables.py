"""A TensorFlow model's variables, and their saved values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from kreg.core.errors import KregError
from kreg.frameworks.tf.trace import EagerValue, Trace, brief


@dataclass(eq=False)
class Variable:
    node: str
    name: str  # for users
    trace: Trace
    load: Callable[[], Any]

    @cached_property
    def value(self) -> EagerValue:
        """As it was saved."""
        loaded = self.load()
        if isinstance(loaded, str):
            raise KregError(f"the variable {self.name} has no saved value; feed it with --input {self.name}=FILE")
        return self.trace.leaf(loaded.tensor if isinstance(loaded, EagerValue) else loaded, self.name, learned=True)


class Checkpoint:
    """Reads only what is asked for."""

    def __init__(self, prefix: str | None) -> None:
        self._prefix = prefix

    @cached_property
    def _reader(self) -> Any:
        if self._prefix is None:
            raise KregError("the graph has variables but no weights; give its checkpoint or SavedModel")
        return tf.train.load_checkpoint(self._prefix)

    def read(self, key: bytes, part: bytes, dtype: int) -> EagerValue:
        try:
            array = self._reader.get_tensor(key.decode())
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise KregError(f"its weights are damaged or incomplete: {key.decode()}: {brief(error)}") from None
        # A part of a partitioned variable reads "100 8 0,50:-": the whole shape, then start,size for each axis.
        spans = [span.partition(b",") for span in part.split()[-1].split(b":")] if part else []
        where = [slice(int(start), int(start) + int(size)) if size else slice(None) for start, _, size in spans]
        return EagerValue(tf.constant(array[tuple(where)] if where else array, dtype), key.decode())
