"""Loads and stores by coordinates, as C functions that serve a dense tensor, a blocked buffer or an image."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kreg.codegen.ctext import grouped, lane, may_exceed_one, size_arguments, vector
from kreg.core.digest import digest
from kreg.core.errors import BuildError
from kreg.core.layout import LANES, Digit, Layout
from kreg.core.problem import Shape
from kreg.core.size import common_factor, is_multiple, is_open, names_in

if TYPE_CHECKING:
    from kreg.codegen.accessors import Accessor

_SAMPLER = "zero_outside"
_SAMPLER_FLAGS = "CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST"


def dense_layout(rank: int) -> Layout:
    return Layout(tuple(f"i{axis}" for axis in range(rank)), (tuple(map(Digit, range(rank))),))


def unravel(index: str, extents: Sequence[int]) -> list[str]:
    """The coordinates of a row-major flat index."""
    found = []
    for axis, extent in enumerate(extents):
        inner, outer = math.prod(extents[axis + 1 :]), math.prod(extents[:axis])
        text = grouped(index) + f" / {inner}" * may_exceed_one(inner) + f" % {extent}" * may_exceed_one(outer)
        found.append(text if may_exceed_one(extent) else "0")
    return found


def stored_coordinates(layout: Layout, shape: Shape, index: str) -> list[str]:
    """The coordinates of the `index`-th stored element. In padding they lie past the end of an axis."""
    terms: list[list[str]] = [[] for _ in shape]
    for digit, text in zip(layout.digits, unravel(index, [d.extent(shape) for d in layout.digits]), strict=True):
        if text != "0":
            terms[digit.axis].append(text + f" * {digit.step}" * (digit.step > 1))
    return [" + ".join(own) or "0" for own in terms]


class Access:
    """`width` neighbours along one axis, moved in the widest pieces that lie together in memory.

    The first element is inside the tensor. Those past the end of the axis load as zeros, and are stored as zeros
    where they fall in padding.
    """

    def __init__(self, accessor: "Accessor", shape: Shape, width: int, aligned: bool, axis: int) -> None:
        self.accessor, self.shape, self.width = accessor, shape, width
        self.layout = accessor.layout or dense_layout(len(shape))
        self.axis, self.aligned = axis % len(shape), aligned or width == 1
        self.extent = shape[self.axis]
        self.names = [f"at_{name}" for name in self.layout.axes]
        self.ctype = vector(accessor.ctype, width)
        last = self.layout.digits[-1]
        along = last.axis == self.axis and last.step == 1
        self.piece = common_factor(width, last.count or self.extent) if along and self.aligned else 1
        if self.layout.image_rank and (self.piece < LANES or last.count != LANES):
            self.piece = 1
        # An axis that is stored whole can be moved at any alignment, as long as the vector ends within it.
        self._ragged = (
            along and not last.count and self.piece < width and (is_open(self.extent) or width <= self.extent)
        )

    @property
    def fills_padding(self) -> bool:
        """Whether storing every element in this way also writes all of the padding."""
        padded = list(self.shape)
        padded[self.axis] = -(-self.extent // self.piece) * self.piece
        return tuple(padded) == self.layout.padded(self.shape)

    def load(self, coordinates: Sequence[str], inside: str | None) -> str:
        accessor, lines = self.accessor, []
        # A sampler gives zeros outside a 2-D image, with no branch.
        by_sampler = inside is not None and self.layout.image_rank == 2
        if inside is not None and not by_sampler:
            lines.append(f"if (!inside) return ({self.ctype})(0);")
        if self._ragged:
            lines.append(
                f"if ({self._within(self.width - 1)}) return {accessor.memory.load(self._place(0), self.width)};"
            )
        pieces = []
        for offset in range(0, self.width, self.piece):
            value, zero = self._read(offset, by_sampler), f"({vector(accessor.ctype, self.piece)})(0)"
            pieces.append(f"{self._within(offset)} ? {value} : {zero}" if self._may_overhang(offset) else value)
        lines.append(f"return {pieces[0]};" if len(pieces) == 1 else f"return ({self.ctype})({', '.join(pieces)});")
        extra = {} if inside is None else {"bool inside": inside}
        return self._call(self.ctype, "load", coordinates, extra, lines)

    def store(self, coordinates: Sequence[str], value: str) -> str:
        accessor, lines = self.accessor, []
        if self.layout.image_rank and self.piece != LANES:
            raise BuildError(
                f"{accessor} is an image, which is written a whole pixel at a time: store it by coordinates, with a "
                f'width of 4, 8 or 16 and aligned=True, along the axis that fills the lanes of "{self.layout.order}"'
            )
        if self._ragged:
            whole = accessor.memory.store(self._place(0), "value", self.width)
            lines += [f"if ({self._within(self.width - 1)}) {{", f"{whole};", "return;", "}"]
        if tail := self.extent % self.piece:
            lanes = (index for index in range(self.width) if index % self.piece >= tail)
            lines += [f"if (!({self._within(index)})) {lane('value', index, self.width)} = 0;" for index in lanes]
        for offset in range(0, self.width, self.piece):
            lanes_of = "".join(f"{index:x}" for index in range(offset, offset + self.piece))
            write = self._write(offset, "value" if self.piece == self.width else f"value.s{lanes_of}")
            lines.append(f"if ({self._within(offset)}) {write};" if self._may_overhang(offset) else f"{write};")
        return self._call("void", "store", coordinates, {f"{self.ctype} value": value}, lines)

    def _within(self, offset: int) -> str:
        return f"{self.names[self.axis]} < {self.extent - offset}"

    def _may_overhang(self, offset: int) -> bool:
        if is_open(self.extent) and not is_multiple(self.extent, self.width):
            return offset > 0
        return offset >= ((self.extent % self.width or self.width) if self.aligned else 1)

    def _place(self, offset: int, part: int = 0) -> str:
        """The position within one part of the layout, of the piece at `offset`."""
        names = list(self.names)
        names[self.axis] = grouped(names[self.axis] + f" + {offset}" * (offset > 0))
        terms, stride = [], 1
        for digit in reversed(self.layout.parts[part]):
            starts_piece = digit.axis == self.axis and digit.step == 1 and digit.count == self.piece
            extent = self.shape[digit.axis]
            if not starts_piece and (is_open(extent) or digit.step < extent):
                text = (
                    names[digit.axis] + f" / {digit.step}" * (digit.step > 1) + f" % {digit.count}" * (digit.count > 0)
                )
                terms.append(text + f" * {stride}" * may_exceed_one(stride))
            stride *= digit.extent(self.shape)
        return " + ".join(reversed(terms)) or "0"

    def _pixel(self, offset: int, by_sampler: bool = False) -> str:
        if self.layout.image_rank == 1:
            return self._place(offset)
        column = self._place(offset, 1)
        return f"(int2)({f'inside ? {column} : -1' if by_sampler else column}, {self._place(offset)})"

    def _read(self, offset: int, by_sampler: bool) -> str:
        accessor = self.accessor
        if not self.layout.image_rank:
            return accessor.memory.load(self._place(offset), self.piece, aligned=True)
        sampler = []
        if by_sampler:
            accessor.helpers.setdefault(_SAMPLER, f"__constant sampler_t {_SAMPLER} = {_SAMPLER_FLAGS};")
            sampler = [_SAMPLER]
        suffix, ctype = accessor.pixel_type
        pixel = f"read_image{suffix}({', '.join([accessor.ptr, *sampler, self._pixel(offset, by_sampler)])})"
        if ctype != accessor.ctype:
            pixel = accessor.convert_pixel(pixel)
        if self.piece == LANES:
            return pixel
        body = "return lane == 0 ? pixel.s0 : lane == 1 ? pixel.s1 : lane == 2 ? pixel.s2 : pixel.s3;"
        pick = accessor.helper(accessor.ctype, f"{accessor.ctype}_lane", f"{accessor.ctype}4 pixel, int lane", body)
        return f"{pick}({pixel}, {self._place(offset, -1)})"

    def _write(self, offset: int, value: str) -> str:
        accessor = self.accessor
        if not self.layout.image_rank:
            return accessor.memory.store(self._place(offset), value, self.piece, aligned=True)
        return write_pixel(accessor, self._pixel(offset), value)

    def _call(
        self, returns: str, verb: str, coordinates: Sequence[str], extra: dict[str, str], lines: list[str]
    ) -> str:
        accessor, body = self.accessor, "\n".join(lines)
        extra = extra | size_arguments(names_in(self.shape), body)
        parameters = ", ".join([accessor.parameter, *(f"int {name}" for name in self.names), *extra])
        # Rusticl 25 loses track of an image that is passed to a function which it does not inline.
        returns = f"__attribute__((always_inline)) {returns}"
        name, definition = f"{verb}_{accessor.ptr}_{self.ctype}", f"({parameters}) {{\n{body}\n}}"
        if not accessor.helpers.get(name, definition).endswith(definition):
            name += f"_{digest(definition, length=4)}"
        accessor.helper(returns, name, parameters, body)
        return f"{name}({', '.join([accessor.ptr, *coordinates, *extra.values()])})"


def write_pixel(accessor: "Accessor", place: str, value: str) -> str:
    suffix, ctype = accessor.pixel_type
    if accessor.tensor.dtype == "float16":
        suffix, value = accessor.half_pixel(value)
    elif ctype != accessor.ctype:
        value = f"convert_{ctype}4({value})"
    return f"write_image{suffix}({accessor.ptr}, {place}, {value})"
