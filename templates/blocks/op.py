"""Products with block-quantised weights, and look-ups in them. Each row of `w` is a row of blocks, as stored."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.graph.builder import Builder, Value

from .formats import CHUNK, GGUF_FORMATS, BlockFormat, dequantized, format_named, reach, with_finite_scales

_SAMPLED_FORMATS = [*(block.name for block in GGUF_FORMATS), "INT4_32", "UINT4_16", "UINT4_128", "INT8_64"]
_SLAB = 1 << 20  # the weights that a reference holds as floats at a time
_NEAR_TIE = 2.0**-13  # of a step: what float32 can move a quotient of up to 127 by, with room to spare


def _weights(w: Tensor, format: str) -> dict[str, Any]:
    block = format_named(format)
    span_size = block.span // block.length * block.size
    if w.dtype != "uint8" or w.rank != 2 or not w.shape[1] or w.shape[1] % span_size:
        needed = f"a uint8 matrix whose rows are whole runs of {span_size} bytes, each {block.span} weights"
        raise KregError(f"weights in {format} must be {needed}, not {w} {w.dtype}")
    return {"block": block, "N": w.shape[0], "K": w.shape[1] // block.size * block.length}


def product_shape(x: Tensor, w: Tensor, format: str, activations: str) -> dict[str, Any]:
    sizes = _weights(w, format)
    if activations not in ("float", "int8"):
        raise KregError(f'activations must be "float" or "int8", not {activations!r}')
    if x.shape[-1:] != (sizes["K"],):
        raise KregError(
            f"a row of w ({w}) holds {sizes['K']} weights in {format}, which is not the last size of x ({x})"
        )
    return sizes | {"y": (*x.shape[:-1], sizes["N"]), "M": math.prod(x.shape[:-1])}


def _times(x: Array, w: Array, decode: Callable[[Array], Array]) -> Array:
    step = max(_SLAB // w.shape[1], 1)
    return np.concatenate([x @ decode(w[n : n + step]).T for n in range(0, max(len(w), 1), step)], axis=-1)


def product(x: Array, w: Array, block: BlockFormat) -> Array:
    return _times(x, w, lambda rows: dequantized(rows, block))


def product_magnitude(x: Array, w: Array, block: BlockFormat, K: int) -> Array:
    return _times(np.abs(x).reshape(*x.shape[:-1], K // 16, 16).sum(axis=-1), w, lambda rows: reach(rows, block))


def rounding_margin(x: Array, w: Array, block: BlockFormat, activations: str, K: int) -> Array | None:
    """How far rounding these very activations moves each result. One that lies on a tie may go either way."""
    if activations == "float":
        return None
    chunks = x.reshape(*x.shape[:-1], K // CHUNK, CHUNK)
    steps = np.abs(chunks).max(axis=-1, keepdims=True) / 127
    quotients = np.divide(chunks, steps, out=np.zeros_like(chunks), where=steps > 0)
    moves = np.rint(quotients) - quotients
    ties = (np.abs(moves) > 0.5 - _NEAR_TIE) * steps
    either_way = _times(ties.reshape(x.shape), w, lambda rows: np.abs(dequantized(rows, block)))
    return np.abs(product((moves * steps).reshape(x.shape), w, block)) + either_way


def valid_blocks(w: Array, block: BlockFormat) -> dict[str, Array]:
    return {"w": with_finite_scales(w, block)}


def _stored(rows: int, length: int, block: BlockFormat, const: bool = True) -> Tensor:
    return Tensor((rows, length // block.length * block.size), "uint8", const)


def _pick_weights(pick: Picker, rows: int) -> tuple[Tensor, int, str]:
    block = format_named(pick.choice("format", _SAMPLED_FORMATS))
    length = -(-pick.size("chunks", most=20, long=130) * CHUNK // block.span) * block.span
    return _stored(rows, length, block, pick.choice("const", [True, False])), length, block.name


def product_samples(pick: Picker) -> Sample:
    rows = (*pick.choice("batch", [(), (2,)]), pick.size("m", most=34))
    w, length, name = _pick_weights(pick, pick.size("n", long=1100))
    attrs = {"format": name, "activations": pick.choice("activations", ["float", "int8"])}
    return Sample({"x": (*rows, length), "w": w}, attrs)


def product_from_row(m: int, n: int, k: int, batch: int, format: str = "Q4_0") -> Sample:
    block = format_named(format)
    if k % block.span:
        raise KregError(f"k is {k}, and {format} needs a multiple of {block.span}")
    return Sample({"x": (m * batch, k), "w": _stored(n, k, block)}, {"format": format})


def lookup_shape(w: Tensor, indices: Tensor, format: str, out_type: str) -> dict[str, Any]:
    sizes = _weights(w, format)
    if not sizes["N"] or indices.dtype not in ("int32", "int64") or out_type not in FLOATS:
        found = f"{w}, {indices.dtype} and {out_type}"
        raise KregError(f"needs a table with rows, int32 or int64 indices and a float out_type, not {found}")
    return sizes | {"y": (*indices.shape, sizes["K"])}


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


def examples(g: Builder, activation: Callable, weights: Callable) -> Iterator[Value]:
    block = format_named("Q4_0")
    w = g.constant(with_finite_scales(np.random.default_rng(0).integers(256, size=(40, 36), dtype=np.uint8), block))
    yield g.AddV2(g.BlockMatMul(activation((3, 64)), w, format=block.name), activation((3, 40)))
