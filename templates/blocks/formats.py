"""The formats of block-quantised weights, and their values in NumPy.

Every format is a case of one formula. Weight i of a block, in group g of that block, is

    scale * multiplier[g] * (code[i] - zero) + offset * offset_multiplier[g]
"""

from dataclasses import dataclass

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import Unsupported, suggestion

CHUNK = 32  # a row's length is a multiple of this, whatever its blocks' length is


@dataclass(frozen=True)
class BlockFormat:
    name: str
    length: int  # weights in a block
    size: int  # its bytes
    bits: int  # of a code
    zero: int
    scale_at: int = 0  # in bytes
    offset_at: int | None = None
    group: int = 0  # the weights that share a multiplier, if there are multipliers
    scale_type: str = "float16"  # of the offset too
    stores_zero: bool = False  # a zero point stands in the offset's place, which is then -scale times that

    @property
    def has_offset(self) -> bool:
        return self.offset_at is not None

    @property
    def scale_size(self) -> int:
        return DTYPES[self.scale_type].itemsize

    @property
    def span(self) -> int:
        """A row's length is a multiple of this."""
        return max(self.length, CHUNK)

    def weights_in(self, size: int) -> int:
        return size // self.size * self.length

    def size_of(self, weights: int) -> int:
        return weights // self.length * self.size


GGUF_FORMATS = (
    BlockFormat("Q4_0", 32, 18, 4, 8),
    BlockFormat("Q4_1", 32, 20, 4, 0, offset_at=2),
    BlockFormat("Q5_0", 32, 22, 5, 16),
    BlockFormat("Q5_1", 32, 24, 5, 0, offset_at=2),
    BlockFormat("Q8_0", 32, 34, 8, 128),
    BlockFormat("Q4_K", 256, 144, 4, 0, offset_at=2, group=32),
    BlockFormat("Q5_K", 256, 176, 5, 0, offset_at=2, group=32),
    BlockFormat("Q6_K", 256, 210, 6, 32, scale_at=208, group=16),
)
ONNX_LENGTHS = (16, 32, 64, 128, 256)


def onnx_format(bits: int, length: int, has_offset: bool) -> BlockFormat:
    """A float32 scale, any float32 zero point, and the codes in ONNX's order."""
    name, size = f"{'U' * has_offset}INT{bits}_{length}", 4 + 4 * has_offset + length * bits // 8
    zero, offset_at = (0, 4) if has_offset else (2 ** (bits - 1), None)
    return BlockFormat(
        name, length, size, bits, zero, offset_at=offset_at, scale_type="float32", stores_zero=has_offset
    )


_ONNX_FORMATS = [onnx_format(bits, n, offset) for bits in (4, 8) for n in ONNX_LENGTHS for offset in (False, True)]
FORMATS = {block.name: block for block in (*GGUF_FORMATS, *_ONNX_FORMATS)}


def format_named(name: str) -> BlockFormat:
    if name not in FORMATS:
        known = f"; the formats are {', '.join(block.name for block in GGUF_FORMATS)}, and ONNX's such as INT4_32"
        raise Unsupported(f'the block format "{name}" is not supported{suggestion(str(name), FORMATS)}{known}')
    return FORMATS[name]


def bit_fields(data: Array, bits: int, run: int) -> Array:
    """Takes bytes `run` at a time, and gives their lowest `bits` bits, then their next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8).reshape(-1, 1)
    runs = data.reshape(len(data), data.shape[1] // run, 1, run)
    return (runs >> shifts & 2**bits - 1).reshape(len(data), data.shape[1] * 8 // bits)


def _codes(blocks: Array, block: BlockFormat) -> Array:
    match block.name:
        case "Q4_0" | "Q4_1":
            return bit_fields(blocks[:, -16:], 4, 16)
        case "Q5_0" | "Q5_1":
            return bit_fields(blocks[:, -16:], 4, 16) | bit_fields(blocks[:, -20:-16], 1, 1) << 4
        case "Q8_0":
            return blocks[:, 2:] ^ 128
        case "Q4_K":
            return bit_fields(blocks[:, 16:], 4, 32)
        case "Q5_K":
            return bit_fields(blocks[:, 48:], 4, 32) | bit_fields(blocks[:, 16:48], 1, 32) << 4
        case "Q6_K":
            return bit_fields(blocks[:, :128], 4, 64) | bit_fields(blocks[:, 128:192], 2, 32) << 4
    return bit_fields(blocks[:, -block.length * block.bits // 8 :], block.bits, 1)


def _floats_at(blocks: Array, block: BlockFormat, start: int) -> Array:
    return blocks[:, start : start + block.scale_size].copy().view(block.scale_type).astype(np.float64)


def _scales_and_offsets(blocks: Array, block: BlockFormat) -> tuple[Array, Array]:
    """Each group's, with its multipliers applied."""
    scales = _floats_at(blocks, block, block.scale_at)
    offsets = np.zeros_like(scales) if block.offset_at is None else _floats_at(blocks, block, block.offset_at)
    if block.stores_zero:
        return scales, -scales * offsets
    if block.name == "Q6_K":
        return scales * blocks[:, 192:208].view(np.int8), offsets
    if block.group:
        # Eight bytes hold the 6-bit multipliers of the first four groups, and the top bits of the others'.
        first = blocks[:, 4:12]
        last = bit_fields(blocks[:, 12:16], 4, 4) | first >> 6 << 4
        scales = scales * np.hstack([first[:, :4] & 63, last[:, :4]])
        offsets = -offsets * np.hstack([first[:, 4:] & 63, last[:, 4:]])
    return scales, offsets


def _row_shape(w: Array, block: BlockFormat) -> tuple[int, ...]:
    return (*w.shape[:-1], block.weights_in(w.shape[-1]))


def dequantized(w: Array, block: BlockFormat) -> Array:
    """The float64 weights that rows of blocks stand for."""
    blocks = w.reshape(-1, block.size)
    scales, offsets = _scales_and_offsets(blocks, block)
    values = _codes(blocks, block).reshape(*scales.shape, block.group or block.length) - float(block.zero)
    values *= scales[..., None]
    values += offsets[..., None]
    return values.reshape(_row_shape(w, block))


def reach(w: Array, block: BlockFormat) -> Array:
    """For each 16 weights, a bound on their terms: a kernel may multiply by the codes and by the zero apart."""
    scales, offsets = _scales_and_offsets(w.reshape(-1, block.size), block)
    bounds = np.abs(scales) * (2**block.bits - 1) + np.abs(offsets)
    *rows, length = _row_shape(w, block)
    return np.repeat(bounds, (block.group or block.length) // 16, axis=1).reshape(*rows, length // 16)


def with_finite_scales(w: Array, block: BlockFormat) -> Array:
    """Makes any bytes into valid blocks whose weights are about 1 at most. One float16 scale in 16 is subnormal."""
    blocks = w.reshape(-1, block.size).copy()
    for start, bits in ((block.scale_at, block.bits), (block.offset_at, 1 - block.bits * block.stores_zero)):
        if start is not None:
            low, high = blocks[:, start].astype(np.uint16), blocks[:, start + 1].astype(np.uint16)
            exponent = np.where(high >> 3 & 15 == 15, 0, 15 - bits - 5 * bool(block.group) - (high >> 2 & 1))
            scales = (low | (high & 0x83) << 8 | exponent << 10).astype(np.uint16).view(np.float16)
            wide = scales if block.scale_type == "float16" else scales.astype(np.float32) / np.float32(0.9)
            blocks[:, start : start + block.scale_size] = wide.reshape(-1, 1).view(np.uint8)
    return blocks.reshape(w.shape)
