"""A product of narrow elements, seen as one of 32-bit words that each hold neighbours along k."""

import math
from dataclasses import dataclass, replace
from typing import Any

from kreg.codegen.ctext import vector
from kreg.core.expr import round_up
from kreg.core.size import is_open, same

from .view import Gemm


@dataclass(frozen=True)
class Words:
    source: Gemm
    per_word: int  # elements in a word
    padding: int = 0  # the word that stands for zeros in A
    flip: int = 0  # bits to invert in A's words, to change their signedness
    carry: int = 0  # words of k after which the sums go into float totals; 0 if there are none
    partial_dtype: str = "float32"  # of the sums that groups which share k hand on

    @property
    def in_place(self) -> bool:
        """Whether A's own memory is whole words already."""
        gemm = self.source
        return same(gemm.channel_stride, 1) and gemm.run % self.per_word == 0

    @property
    def channels(self) -> int:
        """Of A as it is read. A copy with many is padded to whole vectors of words."""
        count = self.source.channels
        return round_up(count, self.per_word * (1 if self.in_place or count <= 16 else 4))

    @property
    def b_copies(self) -> int:
        return self.source.batch if self.source.batch_strides[1] else 1

    @property
    def gemm(self) -> Gemm:
        """The product in words. B is packed row by row, with whole vectors of columns."""
        rows, size = self.source if self.in_place else self.source.restaged(self.channels), self.per_word
        n, channels = round_up(rows.n, 4), self.channels // size
        strides = (
            rows.batch_strides[0] // size,
            rows.taps * channels * n if is_open(self.b_copies) or self.b_copies > 1 else 0,
        )
        pixel_stride = rows.pixel_stride // size
        return replace(rows, channels=channels, n=n, pixel_stride=pixel_stride, b_strides=(n, 1), batch_strides=strides)

    @property
    def a_words(self) -> int:
        return math.prod((self.source.batch, self.source.pixels, self.gemm.channels))

    @property
    def b_words(self) -> int:
        return self.b_copies * self.gemm.k * self.gemm.n

    @property
    def bits(self) -> str:
        """The unsigned C type of an element's size."""
        return "uchar" if self.per_word == 4 else "ushort"

    @staticmethod
    def load(tensor: Any, index: str, width: int) -> str:
        """`width` aligned words of a buffer of any type."""
        return f"(*(__global const {vector('uint', width)} *)((__global const uint *){tensor.ptr} + ({index})))"
