"""How templates read and write tensors: storage types, vectors and broadcasting."""

from collections.abc import Callable
from typing import Any

from kreg.codegen.ctext import grouped, strided_index, vector
from kreg.core.dtypes import DTYPES, NARROW_FLOATS
from kreg.core.problem import Shape, Tensor

# (value, index, width, aligned, column) to the expression that is stored in its place.
Finisher = Callable[[str, str, int, bool, str | None], str]


class Accessor:
    """A tensor as a template sees it. It also has its Tensor's attributes: shape, size, dtype and so on.

    Indices are flat and count elements. `aligned` promises that the index is a multiple of `width`.
    """

    def __init__(self, name: str, tensor: Tensor, writable: bool, helpers: dict[str, str], sm: int = 0) -> None:
        self.ptr, self.tensor, self.writable = name, tensor, writable
        self.ctype = DTYPES[tensor.dtype].compute  # what `load` gives and `store` takes
        self.storage = DTYPES[tensor.dtype].storage
        self.finisher: Finisher | None = None
        self._helpers = helpers
        self._converts_pairs = sm >= 80  # NVIDIA's instructions for two 16-bit floats at once

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name)

    def __str__(self) -> str:
        return self.ptr

    @property
    def parameter(self) -> str:
        return f"__global {'' if self.writable else 'const '}{self.storage} *restrict {self.ptr}"

    def load(self, index: object, width: int = 1, aligned: bool = False) -> str:
        """An expression for `width` consecutive elements."""
        index, dtype, suffix = str(index), self.tensor.dtype, vector("", width)
        if dtype == "float16" and width == 1:
            return f"vload_half(0, {self._at(index)})"
        if dtype == "float16":
            # One wide integer load; some compilers split vload_halfN into scalar loads, and PoCL's needs alignment.
            return f"{self._from_half(width)}({self._raw_load('ushort', index, width, aligned)})"
        raw = self._raw_load(self.storage, index, width, aligned)
        if dtype == "bfloat16":
            return f"as_float{suffix}(convert_uint{suffix}({raw}) << 16)"
        return raw if self.storage == self.ctype else f"convert_{self.ctype}{suffix}({raw})"

    def load_broadcast(self, index: object, shape: Shape, width: int = 1, aligned: bool = False) -> str:
        """The elements that broadcast to the flat `index` of `shape`."""
        own = (1,) * (len(shape) - self.tensor.rank) + self.tensor.shape
        if own == tuple(shape):
            return self.load(index, width, aligned)
        strides = [0 if extent == 1 else step for extent, step in zip(own, Tensor(own).strides, strict=True)]
        offset = strided_index(str(index), shape, strides)
        if width == 1:
            return self.load(offset)
        # The innermost run of axes that this tensor either wholly has, or wholly lacks.
        axes = [(extent, stride > 0) for extent, stride in zip(shape, strides, strict=True) if extent != 1]
        run, has = axes.pop()
        while axes and axes[-1][1] == has:
            run *= axes.pop()[0]
        if self.tensor.size == 1 or (aligned and run % width == 0):
            return self.load(offset, width, True) if has else f"({self.ctype}{width})({self.load(offset)})"
        lanes = (self.load(strided_index(f"{index} + {lane}", shape, strides)) for lane in range(width))
        return f"({self.ctype}{width})({', '.join(lanes)})"

    def finish(
        self, index: object, value: str, width: int = 1, aligned: bool = False, column: object | None = None
    ) -> str:
        """`value` after the epilogue, for a kernel that must do its own storing.

        `column` is the position on the last axis, which saves a division; a vector must then stay in its row.
        """
        if not self.finisher:
            return value
        return self.finisher(value, str(index), width, aligned, None if column is None else str(column))

    def store(
        self, index: object, value: str, width: int = 1, aligned: bool = False, column: object | None = None
    ) -> str:
        """A statement, without its semicolon, that applies the epilogue and writes `width` elements."""
        value = self.finish(index, value, width, aligned, column)
        index, dtype, suffix = str(index), self.tensor.dtype, vector("", width)
        if dtype == "float16" and width == 1:
            return f"vstore_half({value}, 0, {self._at(index)})"
        storage = self.storage
        if self._converts_pairs and dtype in NARROW_FLOATS and aligned and width > 1:
            return f"*(__global {vector('uint', width // 2)} *)({self._at(index)}) = {self._to_pairs(width)}({value})"
        if dtype == "float16":
            body = f"ushort{width} bits; vstore_half{width}(value, 0, (half *)&bits); return bits;"
            value = f"{self._helper(f'ushort{width}', f'to_half{width}', f'float{width} value', body)}({value})"
            storage = "ushort"
        elif dtype == "bfloat16":
            # Rounds to nearest even; the carry would turn some NaNs into infinities or zeros.
            body = (
                f"uint{suffix} bits = as_uint{suffix}(value);\n"
                f"bits = isnan(value) ? (uint{suffix})(0x7fc00000u) : bits + 0x7fffu + (bits >> 16 & 1u);\n"
                f"return convert_ushort{suffix}(bits >> 16);"
            )
            value = f"{self._helper(f'ushort{suffix}', f'to_bfloat{suffix}', f'float{suffix} value', body)}({value})"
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
        if width == 1:
            return f"{self.ptr}[{index}]"
        if aligned:
            return f"(*(__global const {storage}{width} *)({self._at(index)}))"
        cast = "" if storage == self.storage else f"(__global const {storage} *)"
        return f"vload{width}(0, {cast}{self._at(index)})"

    def _from_half(self, width: int) -> str:
        body = f"return vload_half{width}(0, (const half *)&bits);"
        if self._converts_pairs:
            one = self._helper(
                "float",
                "from_half",
                "ushort bits",
                'float v;\nasm("cvt.f32.f16 %0, %1;" : "=f"(v) : "h"(bits));\nreturn v;',
            )
            body = f"return (float{width})({', '.join(f'{one}(bits.s{lane:x})' for lane in range(width))});"
        return self._helper(f"float{width}", f"from_half{width}", f"ushort{width} bits", body)

    def _to_pairs(self, width: int) -> str:
        kind = "f16" if self.tensor.dtype == "float16" else "bf16"
        convert = (
            f'uint bits;\nasm("cvt.rn.{kind}x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));\nreturn bits;'
        )
        pair = self._helper("uint", f"pair_{kind}", "float low, float high", convert)
        pairs = ", ".join(f"{pair}(value.s{lane:x}, value.s{lane + 1:x})" for lane in range(0, width, 2))
        returns = vector("uint", width // 2)
        return self._helper(returns, f"to_{kind}x{width}", f"float{width} value", f"return ({returns})({pairs});")

    def _helper(self, returns: str, name: str, parameters: str, body: str) -> str:
        self._helpers.setdefault(name, f"static inline {returns} {name}({parameters}) {{\n{body}\n}}")
        return name
