"""Everything needed to run a kernel on one problem, as plain data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from kreg.core.digest import digest
from kreg.core.dtypes import dtype_named, numpy_dtype
from kreg.core.layout import LANES, Layout, parse_layout
from kreg.core.view import View

if TYPE_CHECKING:
    from kreg.core.case import Array

Role = Literal["input", "output", "packed", "scratch"]
# The cl_channel_type of an image of each type. Other types cannot be images.
CHANNEL_TYPES = {"float32": 0x10DE, "float16": 0x10DD, "int8": 0x10D7, "int16": 0x10D8, "int32": 0x10D9}
CHANNEL_TYPES |= {"uint8": 0x10DA, "bool": 0x10DA, "uint16": 0x10DB, "uint32": 0x10DC}


@dataclass(frozen=True)
class Program:
    source: str  # includes are already expanded
    options: tuple[str, ...] = ()
    # (old, new) replacements in the built binary, which is then loaded again. NVIDIA's binaries are PTX text,
    # and this is the only way to instructions that its OpenCL compiler will not target.
    rewrites: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Buffer:
    name: str
    role: Role
    dtype: str
    size: int  # in elements, with any padding
    # A 2-D RGBA image's width and height. Its contents travel as a buffer's do: `nbytes`, row after row.
    image: tuple[int, ...] = ()
    # For a tensor that is not dense: its layout's `order`, and its own shape. Only the host needs these.
    layout: str = ""
    shape: tuple[int, ...] = ()
    # For a tensor that is only a part of the buffer, or is stored wider: where it lies, and its own type.
    view: View | None = None
    own_dtype: str = ""

    @property
    def nbytes(self) -> int:
        return self.size * dtype_named(self.dtype).itemsize

    @staticmethod
    def holding(name: str, role: Role, dtype: str, shape: tuple[int, ...], layout: Layout | None) -> "Buffer":
        if not layout:
            return Buffer(name, role, dtype, math.prod(shape))
        image = layout.pixels(shape) if layout.image_rank == 2 else ()
        return Buffer(name, role, dtype, layout.size(shape), image, layout.order, shape)

    def pack(self, array: "Array") -> "Array":
        """A dense array as this buffer stores it."""
        if self.view:
            return self.view.embedded(array)
        return parse_layout(self.layout).pack(array.reshape(self.shape)) if self.layout else array

    def unpack(self, stored: "Array") -> "Array":
        """This buffer's contents, flat and dense."""
        if self.view:
            own = self.view.select(stored).reshape(-1)
            return own.astype(numpy_dtype(self.own_dtype)) if stored.dtype.name == self.dtype else own
        return (parse_layout(self.layout).unpack(stored, self.shape) if self.layout else stored).reshape(-1)


@dataclass(frozen=True)
class Image:
    """A 2-D RGBA image that several buffers of a model take turns in. Each lies at its origin, and may be smaller."""

    dtype: str
    width: int
    height: int

    @property
    def nbytes(self) -> int:
        return self.width * self.height * LANES * dtype_named(self.dtype).itemsize


@dataclass(frozen=True)
class Scalar:
    """A by-value argument. The dtype "local" asks for `value` bytes of local memory."""

    dtype: str
    value: int | float


@dataclass(frozen=True)
class Launch:
    program: int  # index into Plan.programs
    entry: str
    args: tuple[str | Scalar, ...]  # a string names a buffer
    items: tuple[int, ...]  # the global size, a multiple of `local`
    local: tuple[int, ...] | None
    once: bool = False  # packs constants: runs when they are bound, not on every call
    as_images: tuple[int, ...] = ()  # positions in `args` of the buffers that are passed as 1-D RGBA images over them


@dataclass(frozen=True)
class HostCall:
    """A Python function that runs on the host, before the launches."""

    source: str  # its whole file
    file: str  # the file's name, for messages
    function: str
    shapes: dict[str, tuple[int, ...]]  # the buffers that it takes, as arrays
    values: dict[str, Any]  # its other arguments


@dataclass(frozen=True)
class Plan:
    programs: tuple[Program, ...]
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    host: HostCall | None = None

    @cached_property
    def key(self) -> str:
        return digest(self)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def from_json(text: str) -> "Plan":
        return msgspec.json.decode(text, type=Plan)
