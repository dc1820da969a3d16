"""DequantizePacked, for the GGUF formats whose blocks are 32 codes of four or five bits."""

from collections.abc import Sequence

import numpy as np

from kreg.core.errors import Unsupported
from kreg.frameworks.onnx_model import type_name
from kreg.graph.builder import Builder, Value

from .axes import sliced

_BLOCK_BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "iq4_nl": 18, "mxfp4": 17}
_CODEBOOKS = {
    "iq4_nl": [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
    "mxfp4": [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
}


def dequantize(g: Builder, x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 0) -> Value:
    """A block holds its scale, any offset, any fifth bits, and 16 bytes: the low halves come before the high ones."""
    name, dtype = format.removeprefix("gguf:"), type_name(output_dtype) if output_dtype else "float32"
    if not x.size:
        return g.constant(np.zeros(shape), dtype)
    if name not in _BLOCK_BYTES:
        raise Unsupported(f"the format {format} is supported only for constants")
    size = _BLOCK_BYTES[name]
    blocks = x.astype("int32").reshape((-1, size))

    def field(start: int, count: int = 1) -> Value:
        return sliced(g, blocks, [range(blocks.shape[0]), range(start, start + count)])

    def half(start: int) -> Value:
        return g.Bitcast((field(start) + field(start + 1) * 256).astype("uint16"), type="float16").astype("float32")

    codes = g.ConcatV2([g.BitwiseAnd(field(size - 16, 16), 15), g.RightShift(field(size - 16, 16), 4)], 1)
    if name.startswith("q5"):
        holders = g.GatherV2(field(size - 20, 4), np.arange(32) // 8, 1)
        codes = codes + g.BitwiseAnd(g.RightShift(holders, np.arange(32) % 8), 1) * 16
    if name in _CODEBOOKS:
        powers = g.constant(2.0 ** (np.arange(256) - 128), "float32")
        scale = g.GatherV2(powers, field(0), 0) if name == "mxfp4" else half(0)
        y = g.GatherV2(g.constant(_CODEBOOKS[name], "float32"), codes, 0) * scale
    elif name.endswith("_1"):
        y = codes.astype("float32") * half(0) + half(2)
    else:
        y = (codes - (16 if name == "q5_0" else 8)).astype("float32") * half(0)
    return y.reshape(shape).astype(dtype)
