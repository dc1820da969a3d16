"""ONNX's block-quantised weights, which stay in blocks on the device."""

import math
from collections.abc import Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.expr import cdiv, round_up
from kreg.frameworks.onnx_model import type_name
from kreg.graph.builder import Builder, Value

from ..blocks.formats import FORMATS, ONNX_LENGTHS, BlockFormat, bit_fields, onnx_format
from .axes import axis_of, padded, sliced

_CODES = {"int4": (4, 8), "uint4": (4, 0), "int8": (8, 128), "uint8": (8, 0)}  # bits, and what makes them unsigned
_CODEBOOKS = {
    "IQ4_NL": (18, [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]),
    "MXFP4": (17, [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]),
}


def _blocks(codes: Array, scales: Array, zeros: Array, bits: int, block_size: int) -> tuple[Array, BlockFormat]:
    """Rows of blocks from a matrix of unsigned codes, and each row's scales and zero points. Short rows are padded."""
    (rows, length), step = codes.shape, math.gcd(block_size, ONNX_LENGTHS[-1])
    if step < ONNX_LENGTHS[0]:
        raise Unsupported(f"its blocks have {block_size} weights, which is not a multiple of {ONNX_LENGTHS[0]}")
    if scales.shape != (rows, cdiv(length, block_size)) or zeros.shape not in ((), scales.shape):
        needed = f"{rows} rows of {length} weights need {cdiv(length, block_size)} scales and zero points each"
        raise KregError(f"{needed}, not the shapes {scales.shape} and {zeros.shape}")
    bits = max(bits, 4)
    block = onnx_format(bits, step, has_offset=bool((zeros != 2 ** (bits - 1)).any()))
    count = round_up(length, block.span) // step
    own = np.minimum(np.arange(count) * step // block_size, scales.shape[1] - 1)
    floats = [np.broadcast_to(each, scales.shape)[:, own] for each in (scales, zeros)[: 1 + block.has_offset]]
    header = np.ascontiguousarray(np.stack(floats, axis=-1), np.float32).view(np.uint8)
    codes = np.pad(codes.astype(np.uint8), ((0, 0), (0, count * step - length))).reshape(rows, count, step)
    body = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
    return np.concatenate([header, body], axis=-1).reshape(rows, count * block.size), block


def _typed_blocks(x: Value, scale: Value, zero: Value | None, block_size: int) -> tuple[Array, BlockFormat]:
    """For a matrix that has one code an element, with its blocks along the rows."""
    bits, bias = _CODES[x.dtype]
    zeros = zero.array.astype(np.int16) if zero else np.int16(0)
    return _blocks(x.array.astype(np.int16) + bias, scale.array, np.asarray(zeros + bias), bits, block_size)


def _byte_blocks(
    data: Value, scales: Value, zero: Value | None, bits: int, block_size: int
) -> tuple[Array, BlockFormat]:
    """For ONNX Runtime's bytes of several codes. Zero points are packed alike, or are floats."""
    if bits not in (2, 4, 8) or not data.size:
        raise Unsupported(f"it takes weights of 2, 4 or 8 bits that are not empty, not {bits} bits in {data.shape}")
    rows = data.shape[0]
    by_row = scales.array.reshape(rows, -1)
    zeros = zero.array.reshape(rows, -1) if zero else np.asarray(2 ** (bits - 1))
    if zero and zero.dtype == "uint8":
        zeros = bit_fields(zeros, bits, 1)[:, : by_row.shape[1]]
    return _blocks(bit_fields(data.array.reshape(rows, -1), bits, 1), by_row, zeros, bits, block_size)


def _every_row(g: Builder, w: Value, block: BlockFormat, dtype: str) -> Value:
    return g.BlockLookup(w, g.constant(np.arange(w.shape[0]), "int32"), format=block.name, out_type=dtype)


def blocks_behind(rows: Value) -> tuple[Value, str] | None:
    """The blocks and their format, if a matrix is all their rows."""
    made = rows.made_by("BlockLookup")
    if not (made and rows.rank == 2 and rows == rows.stored and made.inputs[1].const):
        return None
    w, indices = made.inputs
    return (w, made.attrs["format"]) if np.array_equal(indices.array, np.arange(w.shape[0])) else None


def dequantized_blocks(
    g: Builder, x: Value, scale: Value, zero: Value | None, axis: int, block_size: int, dtype: str
) -> Value | None:
    """DequantizeLinear of a constant matrix in whole blocks, in a form that `blocks_behind` knows."""
    given = [each for each in (x, scale, zero) if each]
    if not (x.dtype in _CODES and x.size and all(each.const and each.rank == 2 for each in given)):
        return None
    order = (0, 1) if axis_of(axis, 2) else (1, 0)
    if block_size % ONNX_LENGTHS[0] or x.shape[order[1]] % math.lcm(block_size, 32):
        return None
    w, block = _typed_blocks(x.transpose(order), scale.transpose(order), zero and zero.transpose(order), block_size)
    return _every_row(g, g.constant(w, name=f"{x.name}/blocks"), block, dtype).transpose(order)


def matmul_bits(
    g: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    if weight_prepacked or (groups and not np.array_equal(groups.array[:K], np.arange(K) // block_size)):
        raise Unsupported("its weights are in another order, by weight_prepacked or g_idx")
    expected = N * cdiv(K, block_size) * block_size * bits // 8
    if a.shape[-1] != K or (b.size and (b.shape[0], b.size) != (N, expected)):
        raise KregError(f"K = {K} and N = {N} do not fit the shapes of A and B, {a.shape} and {b.shape}")
    w, block = _byte_blocks(b, scales, zero, bits, block_size)
    a = padded(g, a, [*[(0, 0)] * (a.rank - 1), (0, block.weights_in(w.shape[1]) - K)])
    activations = "int8" if accuracy_level == 4 else "float"
    y = g.BlockMatMul(a, g.constant(w, name=f"{b.name}/blocks"), format=block.name, activations=activations)
    return y + bias if bias else y


def gather_blocks(
    g: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if data.rank != 2 or data.dtype not in _CODES or (axis_of(gather_axis, 2), axis_of(quantize_axis, 2)) != (0, 1):
        raise Unsupported("it takes only rows of a matrix of integers, with the blocks along those rows")
    if data.dtype == "uint8":
        (w, block), length = _byte_blocks(data, scales, zero, bits, block_size), data.shape[1] * 8 // bits
    else:
        (w, block), length = _typed_blocks(data, scales, zero, block_size), data.shape[1]
    y = g.BlockLookup(g.constant(w, name=f"{data.name}/blocks"), indices, format=block.name, out_type=scales.dtype)
    return padded(g, y, [*[(0, 0)] * indices.rank, (0, length - y.shape[-1])])


def dequantize(g: Builder, x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 0) -> Value:
    """DequantizePacked, whose input is GGUF's blocks."""
    name, dtype = format.removeprefix("gguf:").upper(), type_name(output_dtype) if output_dtype else "float32"
    if not x.size:
        return g.constant(np.zeros(shape), dtype)
    if name in FORMATS:
        return _every_row(g, x.reshape((math.prod(shape[:-1]), -1)), FORMATS[name], dtype).reshape(shape)
    if name not in _CODEBOOKS:
        raise Unsupported(f"the format {format} is supported only for constants")
    return _from_codebook(g, x, name).reshape(shape).astype(dtype)


def _from_codebook(g: Builder, x: Value, name: str) -> Value:
    """A block holds its scale and 16 bytes, whose low halves come before their high ones."""
    size, codebook = _CODEBOOKS[name]
    blocks = x.astype("int32").reshape((-1, size))

    def field(start: int, count: int = 1) -> Value:
        return sliced(g, blocks, [range(blocks.shape[0]), range(start, start + count)])

    if name == "MXFP4":
        scale = g.GatherV2(g.constant(2.0 ** (np.arange(256) - 128), "float32"), field(0), 0)
    else:
        scale = g.Bitcast((field(0) + field(1) * 256).astype("uint16"), type="float16").astype("float32")
    codes = g.ConcatV2([g.BitwiseAnd(field(size - 16, 16), 15), g.RightShift(field(size - 16, 16), 4)], 1)
    return g.GatherV2(g.constant(codebook, "float32"), codes, 0) * scale
