"""Ops seen as matrix products, so that one set of kernels serves them all.

An op's shape function returns one of these as `gemm`. Rows of A are gathered from an image, which for a plain
matrix has one pixel a row; B is read through strides; the output is row-major.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from kreg.core.size import common_factor, is_open, same
from kreg.core.window import Window

POINT = Window(size=1, taps=1, stride=1, dilation=1, before=0, after=0)


class Prologue(Protocol):
    """Computes a plain matrix A as it is loaded. `plan` is the template's."""

    @property
    def work(self) -> int:
        """Roughly, how many more loads it makes for each one of a plain A."""

    def sources(self, plan: Any) -> list[Any]:
        """The accessors that it reads."""

    def load(self, plan: Any, m: str, k: str, width: int, aligned: bool, moments: str = "") -> str:
        """C for `width` elements of row m. A norm needs the row's mean and inverse deviation, as a float2."""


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
    feed: Prologue | None = None
    # These three differ only where A is a view.
    a_offset: int = 0
    image_stride: int = 0  # 0: an image follows straight on from the last
    addressable: bool = True  # whether A's pointer gives its elements as they are; if not, only its accessor does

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
        return self.taps == 1 and self.rows.stride == self.cols.stride == 1 and not (self.padded or self.image_stride)

    @property
    def narrow(self) -> bool:
        """Whether these are groups of so few columns that a matrix product's tiles would be nearly empty."""
        return self.side_by_side and self.batch > 1 and self.n <= 8

    @property
    def run(self) -> int:
        """The widest aligned vector, up to 16, that a row of A can be read in."""
        if not same(self.channel_stride, 1):
            return 1
        strides = self.pixel_stride, self.image_stride, self.batch_strides[0] if self.is_batched else 0
        return common_factor(16, self.channels, self.a_offset, *strides)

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
        plain = replace(self, a_offset=0, image_stride=0, addressable=True)
        return replace(plain, channels=channels, pixel_stride=channels, channel_stride=1, batch_strides=strides)

    def reading(self, plan: Any) -> tuple["Gemm", Any]:
        """The product as a kernel should see it, and A's accessor. A view's strides become the product's own."""
        a, plane = plan.tensors[self.a], self.rows.size * self.cols.size
        if not a.view or self.feed:
            return self, a
        is_image = (
            self.channel_stride == 1
            and a.size == self.pixels * self.pixel_stride
            and (self.batch == 1 or self.side_by_side)
        )
        if not (strides := is_image and a.view.strides_as((self.images, plane, self.pixel_stride))):
            return replace(self, addressable=False), a
        image, pixel, channel = strides[0], strides[1] or strides[0], strides[2] or 1
        return replace(
            self,
            a_offset=a.view.start,
            image_stride=0 if image == plane * pixel else image,
            pixel_stride=pixel,
            channel_stride=channel,
            batch_strides=(self.batch_strides[0] * channel, self.batch_strides[1]),
            addressable=a.view.dtype == a.dtype,
        ), a.unviewed

    def sources(self, plan: Any) -> list[Any]:
        """The accessors that A is read from."""
        return self.feed.sources(plan) if self.feed else [plan.tensors[self.a]]

    # The rest give C expressions. A row's origin is the pixel under its first tap, which may be in the padding.

    def top(self, m: str) -> str:
        return f"(int)((uint)({m}) / {self.cols.out} % {self.rows.out}) * {self.rows.stride} - {self.rows.before}"

    def left(self, m: str) -> str:
        return f"(int)((uint)({m}) % {self.cols.out}) * {self.cols.stride} - {self.cols.before}"

    def origin(self, m: str) -> str:
        if self.dense:
            return f"({m}) * {self.pixel_stride}"
        image = f"(int)((uint)({m}) / {self.rows.out * self.cols.out})"
        return self.pixel(image, self.top(m), self.left(m))

    def pixel(self, image: str, row: str, column: str) -> str:
        if self.image_stride:
            return f"{image} * {self.image_stride} + (({row}) * {self.cols.size} + {column}) * {self.pixel_stride}"
        return f"(({image} * {self.rows.size} + {row}) * {self.cols.size} + {column}) * {self.pixel_stride}"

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
        return f"{self.a_offset} + " * bool(self.a_offset) + self.batch_start(batch)

    def batch_start(self, batch: str) -> str:
        return f"{batch} * {self.batch_strides[0]} + " * self.is_batched

    def y_column(self, n: str, batch: str) -> str:
        return f"{batch} * {self.n} + {n}" if self.side_by_side and self.batch > 1 else n

    def y_index(self, m: str, n: str, batch: str) -> str:
        row = f"{batch} * {self.m} + {m}" if self.is_batched and not self.side_by_side else m
        return f"({row}) * {self.y_row} + {self.y_column(n, batch)}"

    def b_index(self, k: str, n: str, batch: str = "0") -> str:
        offset = f"{batch} * {self.batch_strides[1]} + " if self.is_batched else ""
        return f"{offset}({k}) * {self.b_strides[0]} + ({n}) * {self.b_strides[1]}"
