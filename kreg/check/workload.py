"""What a worker needs to judge a run, as plain data."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kreg.core.case import Array, Arrays
from kreg.core.problem import Shape

if TYPE_CHECKING:
    from kreg.registry import Kernel, Op


@dataclass(frozen=True)
class Noise:
    """Bounds the root mean square of the errors in every `stride`-th element."""

    stride: int
    rounding: float  # what float32 sums in any order can give
    scale: float  # what the error of a kernel that keeps too few bits is proportional to
    normwise_scale: float
    share: float  # of the scale, that a right kernel stays under
    max_factor: float
    solid: Array  # marks the elements that did not come from much cancellation


@dataclass(frozen=True)
class Expected:
    value: Array  # for a float type, float64; float32 if it is large
    error: Array | None = None  # each element's allowance at factor 1, beyond its last rounding
    floor: float = 0.0  # what flushing subnormals to zero can lose
    max_factor: float = 1.0
    exact: bool = False  # a value that the output's type can hold must be met to the bit
    norm: float = 0.0  # a normwise kernel's allowance at factor 1
    noise: Noise | None = None
    special: bool = False  # an input holds NaN or an infinity


@dataclass(frozen=True)
class Update:
    """`output` starts with the values of `source`, and must keep the bits of the elements that `kept` marks."""

    source: str
    output: str
    kept: Array


@dataclass(frozen=True)
class Workload:
    """A case's arrays, ready for any kernel. Outputs that `expected` leaves out are not compared."""

    inputs: Arrays
    expected: dict[str, Expected]
    varying: tuple[str, ...] = ()  # the float inputs whose values may change between calls
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the outputs
    update: Update | None = None

    def by_buffer(self, inputs: Arrays) -> Arrays:
        """Inputs under the names of the buffers that hold them before a launch."""
        moved = {self.update.source: self.update.output} if self.update else {}
        return {moved.get(name, name): array for name, array in inputs.items()}


@dataclass(frozen=True)
class Tolerance:
    """What a kernel's entry, or the user, adds to the model. `rtol` and `atol` replace it."""

    factor: float = 1.0
    normwise: bool = False
    rtol: float | None = None
    atol: float | None = None
    inf_to_nan: bool = False

    @property
    def overridden(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @staticmethod
    def of(op: "Op", kernel: "Kernel", rtol: float | None = None, atol: float | None = None) -> "Tolerance":
        own = kernel.table.error
        stated = [(rtol, atol), (own.rtol, own.atol), (op.table.error.rtol, op.table.error.atol)]
        rtol, atol = next((pair for pair in stated if pair != (None, None)), (None, None))
        return Tolerance(own.factor, own.normwise, rtol, atol, own.inf_to_nan)
