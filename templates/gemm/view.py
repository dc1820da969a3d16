"""Ops seen as matrix products, so that one set of kernels serves them all.

An op's shape function returns one of these as `gemm`. Rows of A are gathered from an image, which for a plain
matrix has one pixel a row; B is read through strides; the output is row-major.
"""

from dataclasses import dataclass, replace

from kreg.core.size import common_factor, is_open, same
from kreg.core.window import Window

POINT = Window(size=1, taps=1, stride=1, dilation=1, before=0, after=0)


@dataclass(frozen=True)
class Gemm:
    """y[batch, m, n] = sum over k of A[batch, m, k] B[batch, k, n], where k runs over (r, s, channel)."""

    a: str  # the tensors' names
    b: str
    images: int
    channels: int
    n: int
    rows: Window = POINT
    cols: Window = POINT
    pixel_stride: int = 0  # between pixels of A, in elements
    channel_stride: int = 1
    b_strides: tuple[int, int] = (0, 1)  # along k and n
    batch: int = 1
    batch_strides: tuple[int, int] = (0, 0)  # of A and B
    side_by_side: bool = False  # the batches' outputs share rows, as a grouped convolution's do

    @staticmethod
    def of_matrices(
        m: int, n: int, k: int, transpose_a: bool, transpose_b: bool, batch: int = 1, shared: str = ""
    ) -> "Gemm":
        """For tensors named a and b. `shared` names the one, if any, that every batch uses."""
        pixel_stride, channel_stride = (1, m) if transpose_a else (k, 1)
        b_strides = (1, k) if transpose_b else (n, 1)
        batch_strides = (0 if shared == "a" else m * k, 0 if shared == "b" else k * n)
        return Gemm("a", "b", m, k, n, POINT, POINT, pixel_stride, channel_stride, b_strides, batch, batch_strides)

    @property
    def m(self) -> int:
        return self.images * self.rows.out * self.cols.out

    @property
    def taps(self) -> int:
        return self.rows.taps * self.cols.taps

    @property
    def k(self) -> int:
        return self.taps * self.channels

    @property
    def is_batched(self) -> bool:
        return is_open(self.batch) or self.batch > 1

    @property
    def padded(self) -> bool:
        return self.rows.padded or self.cols.padded

    @property
    def dense(self) -> bool:
        """Whether row m of A is simply pixel m."""
        return self.taps == 1 and self.rows.stride == self.cols.stride == 1 and not self.padded

    @property
    def narrow(self) -> bool:
        """Whether these are groups of so few columns that a matrix product's tiles would be nearly empty."""
        return self.side_by_side and self.batch > 1 and self.n <= 8

    @property
    def run(self) -> int:
        """The widest aligned vector, up to 16, that a row of A can be read in."""
        if not same(self.channel_stride, 1):
            return 1
        return common_factor(16, self.channels, self.pixel_stride, self.batch_strides[0] if self.is_batched else 0)

    @property
    def b_run(self) -> int:
        """The same for a row of B."""
        if not same(self.b_strides[1], 1):
            return 1
        return common_factor(16, self.n, self.b_strides[0], self.batch_strides[1] if self.is_batched else 0)

    @property
    def pixels(self) -> int:
        return self.images * self.rows.size * self.cols.size

    @property
    def y_row(self) -> int:
        return self.n * self.batch if self.side_by_side else self.n

    def restaged(self, channels: int) -> "Gemm":
        """The same product, once A is copied to dense pixels of `channels` elements for each batch."""
        strides = (self.pixels * channels, self.batch_strides[1])
        return replace(self, channels=channels, pixel_stride=channels, channel_stride=1, batch_strides=strides)

    # The rest give C expressions. A row's origin is the pixel under its first tap, which may be in the padding.

    def top(self, m: str) -> str:
        return f"(int)((uint)({m}) / {self.cols.out} % {self.rows.out}) * {self.rows.stride} - {self.rows.before}"

    def left(self, m: str) -> str:
        return f"(int)((uint)({m}) % {self.cols.out}) * {self.cols.stride} - {self.cols.before}"

    def origin(self, m: str) -> str:
        if self.dense:
            return f"({m}) * {self.pixel_stride}"
        image = f"(int)((uint)({m}) / {self.rows.out * self.cols.out})"
        return (
            f"(({image} * {self.rows.size} + {self.top(m)}) * {self.cols.size} + {self.left(m)}) * {self.pixel_stride}"
        )

    def tap_offset(self, r: str, s: str) -> str:
        """From a row's origin to its tap (r, s)."""
        down, across = self.rows.dilation * self.cols.size * self.pixel_stride, self.cols.dilation * self.pixel_stride
        return f"{r} * {down} + {s} * {across}" if self.taps > 1 else "0"

    def inside(self, top: str, left: str, r: str, s: str) -> str:
        """Whether tap (r, s) of the row at (top, left) is in the image."""
        tests = [
            f"(uint)({start} + {tap} * {axis.dilation}) < {axis.size}"
            for start, tap, axis in ((top, r, self.rows), (left, s, self.cols))
            if axis.padded
        ]
        return " && ".join(tests) or "true"

    def a_start(self, batch: str) -> str:
        return f"{batch} * {self.batch_strides[0]} + " if self.is_batched else ""

    def y_column(self, n: str, batch: str) -> str:
        return f"{batch} * {self.n} + {n}" if self.side_by_side and self.batch > 1 else n

    def y_index(self, m: str, n: str, batch: str) -> str:
        row = f"{batch} * {self.m} + {m}" if self.is_batched and not self.side_by_side else m
        return f"({row}) * {self.y_row} + {self.y_column(n, batch)}"

    def b_index(self, k: str, n: str, batch: str = "0") -> str:
        offset = f"{batch} * {self.batch_strides[1]} + " if self.is_batched else ""
        return f"{offset}({k}) * {self.b_strides[0]} + ({n}) * {self.b_strides[1]}"
