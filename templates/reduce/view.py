"""A reduction's walk over its input."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

from kreg.codegen.ctext import strided_index
from kreg.core.problem import Shape, Tensor


@dataclass(frozen=True)
class Axes:
    """Some of a tensor's axes, which one flat index walks."""

    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def offset(self, index: str) -> str:
        return strided_index(index, self.shape, self.strides) if self.size else "0"


@dataclass(frozen=True)
class Reduction:
    """Output i combines the inputs at kept.offset(i) + reduced.offset(k), for every k."""

    kept: Axes
    reduced: Axes

    @staticmethod
    def over(shape: Shape, axes: Collection[int]) -> "Reduction":
        """Drops axes of extent 1, and merges neighbours that are both kept or both reduced."""
        flagged = [(axis in axes, extent) for axis, extent in enumerate(shape) if extent != 1]
        groups = itertools.groupby(flagged, key=lambda pair: pair[0])
        runs = [(flag, math.prod(extent for _, extent in group)) for flag, group in groups]
        merged = Tensor(tuple(extent for _, extent in runs))

        def those(reduced: bool) -> Axes:
            chosen = [axis for axis, (flag, _) in enumerate(runs) if flag == reduced]
            return Axes(tuple(merged.shape[axis] for axis in chosen), tuple(merged.strides[axis] for axis in chosen))

        return Reduction(those(False), those(True))

    @property
    def outputs(self) -> int:
        return self.kept.size

    @property
    def length(self) -> int:
        """How many inputs go into each output."""
        return self.reduced.size

    @property
    def along_rows(self) -> bool:
        """Whether neighbours in memory go into one output, rather than into neighbouring outputs."""
        return self.reduced.strides[-1:] == (1,)

    @property
    def run(self) -> int:
        """The extent of the axis that is contiguous in memory."""
        return (1, *(self.reduced if self.along_rows else self.kept).shape)[-1]
