"""How an op family describes its valid problems. Edge cases, fuzzing and derived cases all draw from this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from kreg.core.problem import Quant, Shape, Tensor

T = TypeVar("T")


class Picker(Protocol):
    """Each named pick is one factor of the test design. List a choice's simplest option first."""

    dtype: str  # the element type under test

    def choice(self, name: str, options: Sequence[T]) -> T: ...

    def size(self, name: str, most: int = 130, long: int = 0) -> int:
        """An extent from 1 to `most`, or now and then about `long`; one pick of a sample is long at most."""


@dataclass(frozen=True)
class Sample:
    """A bare shape takes the element type under test. `attrs` also holds the op's `params`."""

    inputs: Mapping[str, Shape | Tensor | Sequence[Shape | Tensor]]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    output_quant: Quant | None = None
