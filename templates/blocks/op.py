"""Products with block-quantised weights, and look-ups in them. Each row of `w` is a row of blocks, as stored."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.expr import round_up
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import same

from .formats import CHUNK, GGUF_FORMATS, BlockFormat, dequantized, format_named, reach, with_finite_scales
from .packing import Packing

TURNED_RUN = 16  # so that a kernel rotates whole vectors
_SAMPLED_FORMATS = [*(block.name for block in GGUF_FORMATS), "INT4_32", "UINT4_16", "UINT4_128", "INT8_64"]


def _weights(w: Tensor, format: str) -> dict[str, Any]:
    block = format_named(format)
    span_size = block.size_of(block.span)
    if w.dtype != "uint8" or w.rank != 2 or not w.shape[1] or w.shape[1] % span_size:
        needed = f"a uint8 matrix whose rows are whole runs of {span_size} bytes, each {block.span} weights"
        raise KregError(f"weights in {format} must be {needed}, not {w} {w.dtype}")
    return {"block": block, "N": w.shape[0], "K": block.weights_in(w.shape[1])}


def product_shape(
    x: Tensor,
    w: Tensor,
    format: str,
    activations: str,
    gain: Tensor | None = None,
    up: Tensor | None = None,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
) -> dict[str, Any]:
    sizes = _weights(w, format)
    length, rows = sizes["K"], math.prod(x.shape[:-1])
    if activations not in ("float", "int8"):
        raise KregError(f'activations must be "float" or "int8", not {activations!r}')
    if x.shape[-1:] != (length,):
        raise KregError(f"a row of w ({w}) holds {length} weights in {format}, which is not the last size of x ({x})")
    if gain and (gain.shape != (length,) or gain.dtype != x.dtype):
        raise KregError(f"gain needs {length} values of type {x.dtype}, not {gain} {gain.dtype}")
    if up and (up.shape, up.dtype) != (w.shape, w.dtype):
        raise KregError(f"up ({up} {up.dtype}) must have the shape and type of w ({w} {w.dtype})")
    y = (*x.shape[:-1], sizes["N"])
    if cosines or sines:
        if up or sizes["N"] % TURNED_RUN:
            raise KregError(f"cos and sin need a multiple of {TURNED_RUN} outputs in a row, and no up")
        if not all(table and (table.shape, table.dtype) == (y, x.dtype) for table in (cosines, sines)):
            raise KregError(f"cos and sin must both have the result's shape and type, {Tensor(y)} {x.dtype}")
    packing = Packing(sizes["block"], sizes["N"], length, bool(up))
    sizes |= {"M": rows, "is_one_row": same(rows, 1), "packing": packing, "gain": gain, "up": up}
    return sizes | {"y": y, "cosines": cosines, "sines": sines}


def valid_blocks(w: Array, block: BlockFormat, up: Array | None = None) -> dict[str, Array]:
    return {name: with_finite_scales(rows, block) for name, rows in (("w", w), ("up", up)) if rows is not None}


def _stored(rows: int, length: int, block: BlockFormat, const: bool = True) -> Tensor:
    return Tensor((rows, block.size_of(length)), "uint8", const)


def _pick_weights(pick: Picker, rows: int) -> tuple[Tensor, int, str]:
    block = format_named(pick.choice("format", _SAMPLED_FORMATS))
    length = -(-pick.size("chunks", most=20, long=130) * CHUNK // block.span) * block.span
    return _stored(rows, length, block, pick.choice("const", [True, False])), length, block.name


def product_samples(pick: Picker) -> Sample:
    rows = (*pick.choice("batch", [(), (2,)]), pick.size("m", most=34))
    w, length, name = _pick_weights(pick, pick.size("n", long=1100))
    attrs = {"format": name, "activations": pick.choice("activations", ["float", "int8"])}
    return Sample({"x": (*rows, length), "w": w}, attrs)


def normed_samples(pick: Picker) -> Sample:
    plain = product_samples(pick)
    inputs: dict[str, Any] = dict(plain.inputs)
    inputs["gain"], w = inputs["x"][-1:], inputs["w"]
    match pick.choice("ending", ["plain", "gated", "turned"]):
        case "gated":
            inputs["up"] = w
        case "turned":
            outputs = round_up(max(w.shape[0], 1), TURNED_RUN)
            inputs["w"] = replace(w, shape=(outputs, w.shape[1]))
            inputs |= dict.fromkeys(("cosines", "sines"), (*inputs["x"][:-1], outputs))
    return Sample(inputs, {**plain.attrs, "epsilon": pick.choice("epsilon", [1e-5, 1e-3])})


def product_from_row(m: int, n: int, k: int, batch: int, format: str) -> Sample:
    block = format_named(format)
    if k % block.span:
        raise KregError(f"k is {k}, and {format} needs a multiple of {block.span}")
    return Sample({"x": (m * batch, k), "w": _stored(n, k, block)}, {"format": format})


def lookup_shape(w: Tensor, indices: Tensor, format: str, out_type: str) -> dict[str, Any]:
    sizes = _weights(w, format)
    if not sizes["N"] or indices.dtype not in ("int32", "int64") or out_type not in FLOATS:
        found = f"{w}, {indices.dtype} and {out_type}"
        raise KregError(f"needs a table with rows, int32 or int64 indices and a float out_type, not {found}")
    packing = Packing(sizes["block"], sizes["N"], sizes["K"], is_gated=False)
    return sizes | {"y": (*indices.shape, sizes["K"]), "lookups": indices.size, "packing": packing, "up": None}


def _rows(w: Array, indices: Array) -> Array:
    """A negative index counts from the end, and one outside the table gives zeros, as in Lookup."""
    inside = (indices >= -len(w)) & (indices < len(w))
    return w[np.where(inside, indices, 0)] * inside[..., None]


def lookup(w: Array, indices: Array, block: BlockFormat) -> Array:
    return dequantized(_rows(w, indices), block)


def lookup_magnitude(w: Array, indices: Array, block: BlockFormat) -> Array:
    return np.repeat(reach(_rows(w, indices), block), 16, axis=-1)


def lookup_samples(pick: Picker) -> Sample:
    indices = Tensor((2, pick.size("lookups", most=9)), pick.choice("type", ["int32", "int64"]))
    w, _, name = _pick_weights(pick, pick.size("entries", most=70))
    return Sample({"w": w, "indices": indices}, {"format": name, "out_type": pick.choice("out_type", FLOATS)})
