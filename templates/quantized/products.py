"""Quantised convolutions and matrix products: y = requantize(sum((x - x_zero) * (w - w_zero)) + bias)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Quant, Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import broadcast_shapes
from kreg.core.window import Window

from ..gemm.view import Gemm
from ..lib import windows
from . import picks
from .fixedpoint import Requantizer, grid, scales


def _terms(x: Tensor, w: Tensor, channel_axis: int, shape: Shape, op: dict[str, Any]) -> dict[str, Any]:
    """The names that all these ops share. `op` is the rest of a shape function's scope."""
    source, w_scales, bias = grid(x, "the input"), scales(w, "the weights"), op.get("bias")
    target = grid(Tensor(shape, x.dtype, quant=op["output_quant"]), "the output")
    assert w.quant
    if w_scales.size > 1 and (w.quant.axis != channel_axis or w_scales.size != shape[-1]):
        raise Unsupported(f"the weights must have one scale, or {shape[-1]} along axis {channel_axis}")
    if len(set(w.quant.zero_point)) > 1:
        raise Unsupported("the weights must have the same zero point in every channel")
    if bias and (bias.dtype != "int32" or bias.size != shape[-1]):
        raise Unsupported(f"the bias must be {shape[-1]} int32 values, not {bias} {bias.dtype}")
    factors = float(source.scale) * w_scales.astype(np.float64) / float(target.scale)
    requant = Requantizer.onto(target, factors, op["rounding"], op.get("activation", "NONE"))
    return {"y": shape, "x_zero": source.zero, "w_zero": w.quant.zero_point[0], "requant": requant}


def _centred(values: Array, zero: int) -> Array:
    """In float64, which holds every sum exactly and has a fast matrix product."""
    return values.astype(np.float64) - zero


def _finish(sums: Array, bias: Array | None, requant: Requantizer) -> Array:
    total = sums.astype(np.int64) + (0 if bias is None else bias.reshape(-1))
    return requant(total.astype(np.int32))


def _geometry(x: Shape, w: Tensor, op: dict[str, Any]) -> dict[str, Any]:
    if w.rank != 4 or not all(w.shape):
        raise KregError(f"the filter must have 4 axes, none empty, not the shape {w.shape}")
    return windows.geometry(x, w.shape[:2], op["strides"], op["padding"], op["explicit_paddings"], op["dilations"])


def conv_shape(x: Tensor, w: Tensor, **op: Any) -> dict[str, Any]:
    sizes = _geometry(x.shape, w, op)
    (images, _, _, channels), (_, _, depth, filters) = x.shape, w.shape
    groups = channels // depth
    if not groups or channels % depth or filters % groups:
        raise KregError(f"{channels} input channels do not make whole groups for the filter {w}")
    gemm = Gemm("x", "w", images, depth, filters, sizes["rows"], sizes["cols"], channels, b_strides=(filters, 1))
    terms = _terms(x, w, 3, (images, sizes["P"], sizes["Q"], filters), op)
    return sizes | terms | {"K": filters, "groups": groups, "gemm": gemm}


def conv(x: Array, w: Array, y: Tensor, rows: Window, cols: Window, groups: int, **op: Any) -> Array:
    weights, depth, filters = _centred(w, op["w_zero"]), w.shape[2], w.shape[3] // groups
    total = np.zeros((groups, math.prod(y.shape[:3]), filters))
    for r, s, tap in windows.taps(_centred(x, op["x_zero"]), rows, cols):
        pixels = tap.reshape(total.shape[1], groups, depth).swapaxes(0, 1)
        total += pixels @ weights[r, s].reshape(depth, groups, filters).swapaxes(0, 1)
    return _finish(total.swapaxes(0, 1).reshape(y.shape), op["bias"], op["requant"])


def depthwise_shape(x: Tensor, w: Tensor, **op: Any) -> dict[str, Any]:
    sizes = _geometry(x.shape, w, op)
    if w.shape[2] != x.shape[3]:
        raise KregError(f"the input has {x.shape[3]} channels and the filter {w} expects {w.shape[2]}")
    filters = w.shape[2] * w.shape[3]
    terms = _terms(x, w, 2, (x.shape[0], sizes["P"], sizes["Q"], filters), op)
    return sizes | terms | {"K": filters, "multiplier": w.shape[3]}


def depthwise(x: Array, w: Array, y: Tensor, rows: Window, cols: Window, **op: Any) -> Array:
    weights = _centred(w, op["w_zero"])
    total = np.zeros((*y.shape[:3], *w.shape[2:]))
    for r, s, tap in windows.taps(_centred(x, op["x_zero"]), rows, cols):
        total += tap[..., None] * weights[r, s]
    return _finish(total.reshape(y.shape), op["bias"], op["requant"])


def transposed_shape(x: Tensor, w: Tensor, input_sizes: Sequence[int], **op: Any) -> dict[str, Any]:
    """N, H, W and C describe the output, and P, Q and K the input, as in the convolution that this reverses."""
    sizes = _geometry(tuple(input_sizes), w, op)
    if x.shape != (sizes["N"], sizes["P"], sizes["Q"], w.shape[3]) or w.shape[2] != sizes["C"]:
        raise Unsupported(f"convolving {tuple(input_sizes)} with the filter {w} does not give the input's shape {x}")
    return sizes | _terms(x, w, 2, tuple(input_sizes), op) | {"K": w.shape[3]}


def transposed(x: Array, w: Array, y: Tensor, rows: Window, cols: Window, **op: Any) -> Array:
    pixels, weights = _centred(x, op["x_zero"]), _centred(w, op["w_zero"])
    extents = [axis.before + axis.size + axis.after for axis in (rows, cols)]
    total = np.zeros((y.shape[0], *extents, y.shape[3]))
    for r, s in np.ndindex(w.shape[:2]):
        reached = total[:, r * rows.dilation :: rows.stride, s * cols.dilation :: cols.stride]
        reached[:, : rows.out, : cols.out] += pixels @ weights[r, s].T
    inside = total[:, rows.before : rows.before + rows.size, cols.before : cols.before + cols.size]
    return _finish(inside, op["bias"], op["requant"])


def matmul_shape(a: Tensor, b: Tensor, **op: Any) -> dict[str, Any]:
    """Also serves BatchMatMulV2, where one operand may be shared by every batch."""
    flip_a, flip_b = _flips(op)
    if min(a.rank, b.rank) < 2:
        raise KregError(f"a and b must be matrices, not {a} and {b}")
    m, k = a.shape[:-3:-1] if flip_a else a.shape[-2:]
    inner, n = b.shape[:-3:-1] if flip_b else b.shape[-2:]
    if k != inner:
        raise KregError(f"the inner sizes of a ({a}) and b ({b}) are {k} and {inner}")
    counts = {"a": math.prod(a.shape[:-2]), "b": math.prod(b.shape[:-2])}
    shared = next((name for name, count in counts.items() if count == 1), "")
    if not shared and a.shape[:-2] != b.shape[:-2]:
        raise Unsupported(f"the batches of a ({a}) and b ({b}) must be equal, or one of them a single matrix")
    batches = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    gemm = Gemm.of_matrices(m, n, k, flip_a, flip_b, math.prod(batches), shared)
    terms = _terms(a, b, b.rank - 1 - flip_b, (*batches, m, n), op)
    return terms | {"M": m, "N": n, "K": k, "groups": 1, "gemm": gemm}


def _flips(op: dict[str, Any]) -> tuple[bool, bool]:
    return (op["adj_x"], op["adj_y"]) if "adj_x" in op else (op["transpose_a"], op["transpose_b"])


def matmul(a: Array, b: Array, **op: Any) -> Array:
    left, right = (array.mT if flip else array for array, flip in zip((a, b), _flips(op), strict=True))
    return _finish(_centred(left, op["x_zero"]) @ _centred(right, op["w_zero"]), op.get("bias"), op["requant"])


def _sample(pick: Picker, shapes: Mapping[str, Shape], axis: int, channels: int, attrs: dict[str, Any]) -> Sample:
    """`shapes` holds the input and the weights, which have `channels` output channels from `axis` on."""
    (x_name, x_shape), (w_name, w_shape) = shapes.items()
    x = picks.activations(pick, "x", x_shape)
    assert x.quant
    spread = x.quant.scale[0] * 128 * math.sqrt(math.prod(w_shape) / channels)
    w_quant = picks.quant(pick, 2.0 ** round(math.log2(0.03 / spread)), pick.choice("w_zero", [0, 0, -7]))
    if pick.choice("per_channel", [True, False]):
        factors = np.float32(w_quant.scale[0]) * np.resize(np.array([1, 0.37, 1.9, 0.61, 0.09], np.float32), channels)
        w_quant = Quant(tuple(factors.tolist()), w_quant.zero_point * channels, axis)
    const = pick.choice("const", [True, True, False])
    inputs = {x_name: x, w_name: Tensor(w_shape, pick.dtype, const, w_quant)}
    if "adj_x" not in attrs:
        attrs = attrs | picks.activation(pick)
        if pick.choice("bias", [True, True, False]):
            inputs["bias"] = Tensor((channels,), "int32", const)
    return Sample(inputs, attrs | picks.rounding(pick), picks.output(pick, 0.047))


def conv_samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick)
    groups = pick.choice("groups", [1, 1, 1, 2])
    depth, filters = pick.size("channels", most=66), pick.size("filters", most=130) * groups
    shapes = {"x": (pick.size("batch", most=2), *extents, depth * groups), "w": (*taps, depth, filters)}
    return _sample(pick, shapes, 3, filters, attrs)


def depthwise_samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick)
    channels, multiplier = pick.size("channels", most=66), pick.choice("multiplier", [1, 1, 1, 2, 3])
    shapes = {"x": (pick.size("batch", most=2), *extents, channels), "w": (*taps, channels, multiplier)}
    return _sample(pick, shapes, 2, channels * multiplier, attrs)


def transposed_samples(pick: Picker) -> Sample:
    extents, taps, attrs = windows.pick_window(pick, dilated=False, explicit=False)
    result = (pick.size("batch", most=2), *extents, pick.size("channels", most=34))
    sizes, depth = windows.geometry(result, taps, attrs["strides"], attrs["padding"]), pick.size("depth", most=34)
    shapes = {"x": (result[0], sizes["P"], sizes["Q"], depth), "w": (*taps, result[3], depth)}
    return _sample(pick, shapes, 2, result[3], attrs | {"input_sizes": result})


def _matrices(pick: Picker, flips: tuple[str, str], batches: tuple[Shape, Shape]) -> Sample:
    m, n, k = pick.size("m", most=34), pick.size("n", most=130), pick.size("k", long=1100)
    flip_a, flip_b = pick.choice(flips[0], [False, False, True]), pick.choice(flips[1], [True, False])
    a, b = batches[0] + ((k, m) if flip_a else (m, k)), batches[1] + ((n, k) if flip_b else (k, n))
    return _sample(pick, {"a": a, "b": b}, len(b) - 1 - flip_b, n, dict(zip(flips, (flip_a, flip_b), strict=True)))


def matmul_samples(pick: Picker) -> Sample:
    return _matrices(pick, ("transpose_a", "transpose_b"), ((), ()))


def batch_matmul_samples(pick: Picker) -> Sample:
    options: list[tuple[Shape, Shape]] = [((3,), (3,)), ((2, 2), ()), ((1,), (3,)), ((), ())]
    return _matrices(pick, ("adj_x", "adj_y"), pick.choice("batches", options))
