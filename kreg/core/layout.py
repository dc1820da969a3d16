"""How a tensor's elements are ordered in a buffer or an image. docs/layouts.md describes the notation."""

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor

if TYPE_CHECKING:
    from kreg.core.case import Array

LANES = 4  # of an RGBA pixel
_MAX_AXES = 8
_MAX_BLOCK = 1024
_EXAMPLE = '"n h w c -> n c/4 h w c%4"'
_DIGIT = re.compile(r"([A-Za-z_]\w*)(?://?(\d{1,9}))?(?:%(\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Digit:
    """One stored axis, whose index is `coordinate // step % count`."""

    axis: int
    step: int = 1
    count: int = 0  # 0: it runs to the end of the axis

    def extent(self, shape: Shape) -> int:
        return self.count or -(-shape[self.axis] // self.step)


@dataclass(frozen=True)
class Layout:
    """`parts` are the stored axes, slowest first, as the bars divide them.

    A buffer has one part. A 1-D image has its pixels and their lanes. A 2-D image has rows, columns and lanes.
    """

    axes: tuple[str, ...]
    parts: tuple[tuple[Digit, ...], ...]

    @property
    def image_rank(self) -> int:
        """0 for a buffer."""
        return len(self.parts) - 1

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        return tuple(digit for part in self.parts for digit in part)

    @cached_property
    def blocks(self) -> Shape:
        """Each axis is padded to a multiple of its block."""
        return tuple(max(d.step for d in self.digits if d.axis == axis) for axis in range(len(self.axes)))

    @cached_property
    def order(self) -> str:
        def spell(digit: Digit) -> str:
            return self.axes[digit.axis] + f"/{digit.step}" * (digit.step > 1) + f"%{digit.count}" * (digit.count > 0)

        return f"{' '.join(self.axes)} -> {' | '.join(' '.join(map(spell, part)) for part in self.parts)}"

    def padded(self, shape: Shape) -> Shape:
        return tuple(-(-extent // block) * block for extent, block in zip(shape, self.blocks, strict=True))

    def size(self, shape: Shape) -> int:
        """In elements, with the padding."""
        return math.prod(self.padded(shape))

    def pixels(self, shape: Shape) -> Shape:
        """A 2-D image's width and height, a 1-D image's length, and nothing for a buffer."""
        return tuple(math.prod(digit.extent(shape) for digit in part) for part in reversed(self.parts[:-1]))

    def arrangement(self, shape: Shape) -> Hashable:
        """Equal for layouts and shapes that store a dense array's elements alike; None if that is densely."""
        strides = Tensor(shape).strides
        ragged = [axis for axis, padded in enumerate(self.padded(shape)) if padded != shape[axis]]
        parts = []
        for part in self.parts:
            runs: list[tuple[int, int]] = []  # the dense stride and extent of each stored axis
            for digit in (digit for digit in part if digit.extent(shape) > 1):
                stride, extent = strides[digit.axis] * digit.step, digit.extent(shape)
                if runs and not ragged and runs[-1][0] == stride * extent:
                    extent *= runs.pop()[1]
                runs.append((stride, extent))
            parts.append(tuple(runs))
        if not ragged and parts in ([()], [((1, math.prod(shape)),)]):
            return None
        # With padding, equal strides can belong to different axes, so those are named too.
        axes = [(strides[d.axis], shape[d.axis]) for d in self.digits if d.extent(shape) > 1] if ragged else []
        return tuple(parts), tuple(axes)

    def pack(self, array: "Array") -> "Array":
        """The stored elements, flat, with zeros as padding."""
        import numpy as np

        padded = np.zeros(self.padded(array.shape), array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        split = padded.reshape([digit.extent(array.shape) for digit in self._by_axis])
        return np.ascontiguousarray(split.transpose([self._by_axis.index(digit) for digit in self.digits])).reshape(-1)

    def unpack_padded(self, stored: "Array", shape: Shape) -> "Array":
        """The tensor in its own order, each axis followed by its padding."""
        split = stored.reshape([digit.extent(shape) for digit in self.digits])
        return split.transpose([self.digits.index(digit) for digit in self._by_axis]).reshape(self.padded(shape))

    def unpack(self, stored: "Array", shape: Shape) -> "Array":
        return self.unpack_padded(stored, shape)[tuple(map(slice, shape))].copy()

    @cached_property
    def _by_axis(self) -> list[Digit]:
        return sorted(self.digits, key=lambda digit: (digit.axis, -digit.step))


@lru_cache(maxsize=512)
def parse_layout(order: str, where: str = "layout") -> Layout:
    left, arrow, right = order.partition("->")
    axes = tuple(left.split())
    if not arrow or not axes or not all(name.isidentifier() and name.isascii() for name in axes):
        raise KregError(f"{where}: must name the tensor's axes, then ->, then their stored order, as in {_EXAMPLE}")
    if len(set(axes)) < len(axes) or len(axes) > _MAX_AXES:
        raise KregError(f'{where}: "{left.strip()[:80]}" must name each axis once, and at most {_MAX_AXES} axes')
    groups = re.sub(r"\s*([/%])\s*", r"\1", right).split("|")
    if len(groups) > 3:
        raise KregError(f"{where}: has {len(groups) - 1} bars; a 2-D image has two, as in rows | columns | lanes")
    layout = Layout(axes, tuple(tuple(_digit(word, axes, where) for word in group.split()) for group in groups))
    for axis, name in enumerate(axes):
        _check_whole([digit for digit in layout.digits if digit.axis == axis], name, where)
    if layout.image_rank and math.prod(digit.count for digit in layout.parts[-1]) != LANES:
        raise KregError(
            f"{where}: a pixel has {LANES} lanes, so the part after the last | must be like {axes[-1]}%{LANES}, "
            f'not "{groups[-1].strip()[:80]}"'
        )
    return layout


def _digit(word: str, axes: tuple[str, ...], where: str) -> Digit:
    match = _DIGIT.fullmatch(word)
    if not match:
        raise KregError(f'{where}: "{word[:80]}" is not an axis or a piece of one, such as c, c/4, c%4 or c/4%2')
    if match[1] not in axes:
        raise KregError(f'{where}: "{match[1][:80]}" is not among the axes on the left ({" ".join(axes)})')
    step, count = int(match[2] or 1), int(match[3] or 0)
    if not all(2 <= int(number) <= _MAX_BLOCK for number in match.groups()[1:] if number):
        raise KregError(f'{where}: the block in "{word}" must be from 2 to {_MAX_BLOCK}')
    return Digit(axes.index(match[1]), step, count)


def _check_whole(digits: list[Digit], name: str, where: str) -> None:
    """An axis's digits must spell each coordinate in exactly one way."""
    if not digits:
        raise KregError(f"{where}: the right side leaves out the axis {name}")
    reach = 1  # the coordinates that the digits so far tell apart; 0 for all
    for digit in sorted(digits, key=lambda digit: digit.step):
        if digit.step != reach:
            raise KregError(f"{where}: the pieces of {name} must cover it once, as {name}/4 and {name}%4 do")
        reach *= digit.count
    if reach:
        raise KregError(f"{where}: the right side needs {name}/{reach} too, to hold more than {reach} of {name}")
