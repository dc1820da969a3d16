"""How templates read and write tensors: storage types, layouts, vectors and broadcasting."""

from collections.abc import Sequence
from typing import Any, Protocol

from kreg.codegen.coordinates import Access, dense_layout, stored_coordinates, unravel, write_pixel
from kreg.codegen.ctext import grouped, lane, strided_index, vector
from kreg.core.device import Device
from kreg.core.dtypes import DTYPES, NARROW_FLOATS
from kreg.core.errors import BuildError
from kreg.core.layout import LANES, Layout, parse_layout
from kreg.core.problem import Shape, Tensor
from kreg.core.size import is_multiple, same
from kreg.core.view import View

_HALF_PRAGMA = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"


class Finisher(Protocol):
    """Gives the expression that is stored in a value's place."""

    def at_index(self, value: str, index: str, width: int, aligned: bool, column: str | None) -> str: ...

    def at_coordinates(self, value: str, coordinates: Sequence[str], width: int, aligned: bool, axis: int) -> str: ...


class Accessor:
    """A tensor as a template sees it. It also has its Tensor's attributes: shape, size, dtype and so on.

    An index is flat and counts elements, or is a tuple of coordinates. Either means the same in every layout.
    `aligned` promises that the flat index, or the coordinate on `axis`, is a multiple of `width`.
    """

    view: View | None = None

    def __init__(
        self,
        name: str,
        tensor: Tensor,
        writable: bool,
        helpers: dict[str, str],
        device: Device,
        layout: Layout | None = None,
    ) -> None:
        self.ptr, self.tensor, self.writable, self.layout = name, tensor, writable, layout
        self.leaves_padding = False  # whether its stores miss some of the padding
        self._device, self._stored_shape = device, tensor.shape
        self.ctype = DTYPES[tensor.dtype].compute  # what `load` gives and `store` takes
        self.storage = DTYPES[tensor.dtype].storage
        self.finisher: Finisher | None = None
        self.helpers = helpers
        self._converts_pairs = device.sm >= 80  # NVIDIA's instructions for two 16-bit floats at once

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name)

    def __str__(self) -> str:
        return self.ptr

    def _but(self, **changes: object) -> "Accessor":
        view = object.__new__(type(self))
        vars(view).update(vars(self), **changes)
        return view

    @property
    def memory(self) -> "Accessor":
        """A buffer's elements as they are stored, flat and with no epilogue."""
        return self._but(tensor=Tensor((self.stored_size,), self.tensor.dtype), layout=None, finisher=None)

    @property
    def read_only(self) -> "Accessor":
        """For a launch that reads what an earlier one wrote. One launch cannot both read and write an image."""
        return self._but(writable=False, finisher=None)

    @property
    def as_image(self) -> "Accessor":
        """A flat buffer, read through a 1-D image over it."""
        if self.layout or self.tensor.size % LANES:
            raise BuildError(f"{self}.as_image needs a dense buffer whose size is a multiple of {LANES}")
        flat = Tensor((self.tensor.size,), self.tensor.dtype)
        return self.read_only._but(tensor=flat, _stored_shape=flat.shape, layout=parse_layout("i -> i/4 | i%4"))

    @property
    def as_half(self) -> "Accessor":
        """A float16 tensor whose loads give `half`, for a kernel that computes in it."""
        if self.tensor.dtype != "float16":
            raise BuildError(f"{self}.as_half needs a float16 tensor, and {self} is {self.tensor.dtype}")
        self.helpers.setdefault(_HALF_PRAGMA, _HALF_PRAGMA)
        return self.read_only._but(ctype="half")

    @property
    def is_image(self) -> bool:
        return bool(self.layout and self.layout.image_rank)

    @property
    def stored_size(self) -> int:
        """In elements, with the padding."""
        return self.layout.size(self._stored_shape) if self.layout else self.tensor.size

    @property
    def pixel_type(self) -> tuple[str, str]:
        """The suffix of the image functions for this tensor, and the type of a lane in them."""
        if self.ctype == "half" and self._has_half_pixels:
            return "h", "half"
        if DTYPES[self.tensor.dtype].is_float:
            return "f", "float"
        return ("ui", "uint") if self.storage.startswith("u") else ("i", "int")

    @property
    def _has_half_pixels(self) -> bool:
        """Rusticl 25 lists cl_khr_fp16, and crashes on its image functions."""
        hardware = self._device.hardware
        return self._device.half and hardware.half and "rusticl" not in hardware.platform.lower()

    def half_pixel(self, value: str) -> tuple[str, str]:
        """The suffix and value to write a float16 pixel with. write_imagef may round towards zero, and so saturate."""
        if self._has_half_pixels:
            self.helpers.setdefault(_HALF_PRAGMA, _HALF_PRAGMA)
            return "h", f"convert_half4({value})"
        body = "ushort4 bits;\nvstore_half4(value, 0, (half *)&bits);\nreturn vload_half4(0, (const half *)&bits);"
        return "f", f"{self.helper('float4', 'nearest_half', 'float4 value', body)}({value})"

    def convert_pixel(self, pixel: str) -> str:
        lanes = ", ".join(f"({self.ctype})pixel.s{index}" for index in range(LANES))
        returns, parameter = f"{self.ctype}{LANES}", f"{self.pixel_type[1]}{LANES} pixel"
        return f"{self.helper(returns, f'pixel_to_{self.ctype}', parameter, f'return ({returns})({lanes});')}({pixel})"

    def has_runs_of(self, width: int) -> bool:
        """Whether an aligned vector along the last axis lies together in memory."""
        if not self.layout:
            return True
        last = self.layout.digits[-1]
        return (last.axis, last.step) == (self.tensor.rank - 1, 1) and last.count > 0 and last.count % width == 0

    def coordinates(self, stored_index: str) -> tuple[str, ...]:
        """Of the element at a position in memory; in padding they are past the end of an axis."""
        return tuple(stored_coordinates(self.layout or dense_layout(self.tensor.rank), self._shape, stored_index))

    def contains(self, coordinates: Sequence[str]) -> str:
        """A condition: the coordinates of a stored element are not in padding."""
        padded = self.layout.padded(self._shape) if self.layout else self._shape
        ends = zip(coordinates, self._shape, padded, strict=True)
        return " && ".join(f"{at} < {extent}" for at, extent, stored in ends if extent < stored) or "true"

    def store_stored(self, stored_index: str, value: str, width: int) -> str:
        """Writes an aligned vector, or an image's pixel, at a position in memory. It applies no epilogue."""
        if not self.layout or not self.layout.image_rank:
            return self.memory.store(stored_index, value, width, aligned=True)
        pixel = unravel(f"{grouped(stored_index)} / {LANES}", self.layout.pixels(self._shape)[::-1])
        return write_pixel(self, pixel[0] if len(pixel) == 1 else f"(int2)({pixel[1]}, {pixel[0]})", value)

    @property
    def _shape(self) -> Shape:
        return self._stored_shape if self.layout else self.tensor.shape

    def _pieces(self, index: object, width: int, aligned: bool, axis: int) -> list[tuple[list[str], Access]]:
        """A vector is one access, unless a flat index lets it leave its row: then each lane is one."""
        shape = self._shape
        if isinstance(index, tuple | list):
            if len(index) != len(shape) or not -len(shape) <= axis < len(shape):
                raise BuildError(
                    f"{self} has {len(shape)} axes, and is given {len(index)} coordinates with axis={axis}"
                )
            return [(list(map(str, index)), Access(self, shape, width, aligned, axis))]
        if width == 1 or len(shape) == 1 or (aligned and is_multiple(shape[-1], width)):
            return [(unravel(str(index), shape), Access(self, shape, width, aligned, -1))]
        return [(unravel(f"{index} + {at}", shape), Access(self, shape, 1, True, -1)) for at in range(width)]

    @property
    def parameter(self) -> str:
        if self.layout and self.layout.image_rank:
            kind = "image2d_t" if self.layout.image_rank == 2 else "image1d_buffer_t"
            return f"{'__write_only' if self.writable else '__read_only'} {kind} {self.ptr}"
        return f"__global {'' if self.writable else 'const '}{self.storage} *restrict {self.ptr}"

    def load(
        self, index: object, width: int = 1, aligned: bool = False, inside: str | None = None, axis: int = -1
    ) -> str:
        """An expression for `width` consecutive elements. Where the condition `inside` is false, they are zeros."""
        if self.is_image and self.writable:
            raise BuildError(f"{self} is an image that this launch writes; in a later launch, use {self}.read_only")
        if self.layout or (isinstance(index, tuple | list) and index):
            loads = [access.load(at, inside) for at, access in self._pieces(index, width, aligned, axis)]
            return loads[0] if len(loads) == 1 else f"({self.ctype}{width})({', '.join(loads)})"
        index, dtype = _flat(index), self.tensor.dtype
        if inside is not None and self._converts_pairs and dtype in NARROW_FLOATS and self.ctype == "float":
            return self.from_bits(self._masked_bits(index, width, aligned, inside), width)
        if inside is not None:
            return or_zero(inside, self.load(index, width, aligned), vector(self.ctype, width))
        if self.ctype == "half" and width > 1 and not aligned:  # NVIDIA has no vload of half
            return f"(half{width})({', '.join(f'{self.ptr}[{grouped(index)} + {at}]' for at in range(width))})"
        if self.ctype == "half":
            return self._raw_load("half", index, width, aligned)
        if dtype == "float16" and width == 1:
            return f"vload_half(0, {self._at(index)})"
        if dtype in NARROW_FLOATS:
            # One wide integer load; some compilers split vload_halfN into scalar loads, and PoCL's needs alignment.
            return self.from_bits(self._raw_load("ushort", index, width, aligned), width)
        raw = self._raw_load(self.storage, index, width, aligned)
        return raw if self.storage == self.ctype else f"convert_{vector(self.ctype, width)}({raw})"

    def _masked_bits(self, index: str, width: int, aligned: bool, inside: str) -> str:
        """A bare load can be predicated. With its conversion it would need a branch, which holds up the next load."""
        if width == 1 or not aligned:
            return or_zero(inside, self._raw_load("ushort", index, width, aligned), vector("ushort", width))
        words = vector("uint", width // 2)
        return f"as_ushort{width}({or_zero(inside, f'*(__global const {words} *)({self._at(index)})', words)})"

    def load_broadcast(self, index: object, shape: Shape, width: int = 1, aligned: bool = False, axis: int = -1) -> str:
        """The elements that broadcast to `index` of `shape`."""
        own = (1,) * (len(shape) - self.tensor.rank) + self.tensor.shape
        # An open size is taken for 1 only where it has to be, to broadcast.
        own = tuple(1 if same(mine, 1) or mine != full else full for mine, full in zip(own, shape, strict=True))
        if isinstance(index, tuple | list):
            lacking, along = len(shape) - self.tensor.rank, axis % max(len(shape), 1)
            at = ["0" if same(extent, 1) else place for place, extent in zip(index, own, strict=True)][lacking:]
            if width > 1 and same(own[along], 1):
                return f"({self.ctype}{width})({self.load(at)})"
            return self.load(at, width, aligned, axis=along - lacking if width > 1 else -1)
        if same(own, shape):
            return self.load(index, width, aligned)
        strides = [0 if same(extent, 1) else step for extent, step in zip(own, Tensor(own).strides, strict=True)]
        offset = strided_index(str(index), shape, strides)
        if width == 1:
            return self.load(offset)
        # The innermost run of axes that this tensor either wholly has, or wholly lacks.
        axes = [(size, not same(step, 0)) for size, step in zip(shape, strides, strict=True) if not same(size, 1)]
        run, has = axes.pop()
        while axes and axes[-1][1] == has:
            run *= axes.pop()[0]
        if same(self.tensor.size, 1) or (aligned and is_multiple(run, width)):
            return self.load(offset, width, True) if has else f"({self.ctype}{width})({self.load(offset)})"
        lanes = (self.load(strided_index(f"{index} + {at}", shape, strides)) for at in range(width))
        return f"({self.ctype}{width})({', '.join(lanes)})"

    def finish(
        self,
        index: object,
        value: str,
        width: int = 1,
        aligned: bool = False,
        column: object | None = None,
        axis: int = -1,
    ) -> str:
        """`value` after the epilogue, for a kernel that must do its own storing.

        `column` is the position on the last axis, which saves a division; a vector must then stay in its row.
        """
        if not self.finisher:
            return value
        if isinstance(index, tuple | list) and index:
            return self.finisher.at_coordinates(value, list(map(str, index)), width, aligned, axis % len(index))
        return self.finisher.at_index(value, _flat(index), width, aligned, None if column is None else str(column))

    def store(
        self,
        index: object,
        value: str,
        width: int = 1,
        aligned: bool = False,
        column: object | None = None,
        axis: int = -1,
    ) -> str:
        """A statement, without its semicolon, that applies the epilogue and writes `width` elements."""
        value = self.finish(index, value, width, aligned, column, axis)
        if self.layout or (isinstance(index, tuple | list) and index):
            pieces = self._pieces(index, width, aligned, axis)
            self.leaves_padding |= not pieces[0][1].fills_padding
            parts = [value] if len(pieces) == 1 else [lane(f"({value})", at, width) for at in range(width)]
            return ", ".join(access.store(at, part) for (at, access), part in zip(pieces, parts, strict=True))
        index, dtype, suffix = _flat(index), self.tensor.dtype, vector("", width)
        if dtype == "float16" and width == 1:
            return f"vstore_half({value}, 0, {self._at(index)})"
        storage = self.storage
        if self._converts_pairs and dtype in NARROW_FLOATS and aligned and width > 1:
            return f"*(__global {vector('uint', width // 2)} *)({self._at(index)}) = {self.to_pairs(width)}({value})"
        if dtype in NARROW_FLOATS:
            value, storage = self.to_bits(value, width), "ushort"
        elif storage != self.ctype:
            value = f"convert_{storage}{suffix}({value})"
        if width == 1:
            return f"{self.ptr}[{index}] = {value}"
        if aligned:
            return f"*(__global {storage}{width} *)({self._at(index)}) = {value}"
        cast = "" if storage == self.storage else f"(__global {storage} *)"
        return f"vstore{width}({value}, 0, {cast}{self._at(index)})"

    def _at(self, index: str) -> str:
        return self.ptr if index == "0" else f"{self.ptr} + {grouped(index)}"

    def _raw_load(self, storage: str, index: str, width: int, aligned: bool) -> str:
        if width == 1 and storage == self.storage:
            return f"{self.ptr}[{index}]"
        if aligned or width == 1:
            return f"(*(__global const {vector(storage, width)} *)({self._at(index)}))"
        cast = "" if storage == self.storage else f"(__global const {storage} *)"
        return f"vload{width}(0, {cast}{self._at(index)})"

    def from_bits(self, bits: str, width: int) -> str:
        """The floats that ushorts hold in this tensor's 16-bit type."""
        if self.tensor.dtype == "float16":
            return f"{self.from_half(width)}({bits})"
        return f"as_{vector('float', width)}(convert_{vector('uint', width)}({bits}) << 16)"

    def to_bits(self, value: str, width: int) -> str:
        suffix = vector("", width)
        if self.tensor.dtype == "float16":
            name, body = "to_half", f"ushort{suffix} bits; vstore_half{suffix}(value, 0, (half *)&bits); return bits;"
        else:
            # Rounds to nearest even; the carry would turn some NaNs into infinities or zeros.
            name, body = (
                "to_bfloat",
                f"uint{suffix} bits = as_uint{suffix}(value);\n"
                f"bits = isnan(value) ? (uint{suffix})(0x7fc00000u) : bits + 0x7fffu + (bits >> 16 & 1u);\n"
                f"return convert_ushort{suffix}(bits >> 16);",
            )
        return f"{self.helper(f'ushort{suffix}', name + suffix, f'float{suffix} value', body)}({value})"

    def from_half(self, width: int) -> str:
        """The name of a C function from a vector of ushorts to the floats that they hold as halves."""
        suffix = vector("", width)
        body = f"return vload_half{suffix}(0, (const half *)&bits);"
        if self._converts_pairs:
            one = self.helper(
                "float",
                "from_half",
                "ushort bits",
                'float v;\nasm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"(bits));\nreturn v;',
            )
            if width == 1:
                return one
            body = f"return (float{width})({', '.join(f'{one}(bits.s{at:x})' for at in range(width))});"
        return self.helper(f"float{suffix}", f"from_half{suffix}", f"ushort{suffix} bits", body)

    def to_pairs(self, width: int) -> str:
        """The name of a C function from floats to words that each hold two in this type. It is for NVIDIA."""
        kind = "f16" if self.tensor.dtype == "float16" else "bf16"
        convert = (
            f'uint bits;\nasm("cvt.rn.{kind}x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));\nreturn bits;'
        )
        pair = self.helper("uint", f"pair_{kind}", "float low, float high", convert)
        pairs = ", ".join(f"{pair}(value.s{at:x}, value.s{at + 1:x})" for at in range(0, width, 2))
        returns = vector("uint", width // 2)
        return self.helper(returns, f"to_{kind}x{width}", f"float{width} value", f"return ({returns})({pairs});")

    def helper(self, returns: str, name: str, parameters: str, body: str) -> str:
        self.helpers.setdefault(name, f"static inline {returns} {name}({parameters}) {{\n{body}\n}}")
        return name


def or_zero(inside: str | None, value: str, ctype: str) -> str:
    return value if inside is None else f"({grouped(inside)} ? {value} : ({ctype})(0))"


def _flat(index: object) -> str:
    """A scalar has no coordinates."""
    return "0" if isinstance(index, tuple | list) else str(index)
