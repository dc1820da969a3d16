"""ONNX's Resize. It becomes one of TensorFlow's resizes where that reads the same pixels, and else a gather an axis."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError, Unsupported
from kreg.graph.builder import Builder, Value

from ..resize.op import Scaling
from .axes import along, axes_of, combined, ints, taken

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TF_MODES = [(False, False), (False, True), (True, False)]  # align_corners and half_pixel_centers


def _places(size: int, index: Array, scale: float, mode: str, region: Sequence[float]) -> Array:
    """Where each output falls on the input, worked out in the type of `index`."""
    out = len(index)
    if mode in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"):
        offset = size / 2 * (1 - out / (scale * size)) if mode == "half_pixel_symmetric" else 0
        return index if mode == "pytorch_half_pixel" and out == 1 else offset + (index + 0.5) / scale - 0.5
    if mode == "align_corners":
        return index * (size - 1) / max(out - 1, 1)
    if mode == "tf_crop_and_resize":
        start, end = region
        return start * (size - 1) + (index / (out - 1) if out > 1 else index + 0.5) * (end - start) * (size - 1)
    if mode not in ("asymmetric", "tf_half_pixel_for_nn"):
        raise Unsupported(f"the coordinate_transformation_mode {mode} is not supported")
    return (index + 0.5 * (mode != "asymmetric")) / scale


def _filter(places: Array, size: int, cubic: float | None, stretch: float, inside_only: bool) -> tuple[Array, Array]:
    """Each output's positions and weights, for a linear filter or a cubic with that coefficient."""
    reach = math.ceil((1 if cubic is None else 2) / stretch)
    positions = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(positions - places[:, None]) * stretch
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, cubic * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if inside_only:
        weights = weights * ((positions >= 0) & (positions < size))
    total = weights.sum(axis=1, keepdims=True)
    return np.clip(positions, 0, size - 1), weights / np.where(total == 0, 1, total)


def _as_tensorflow(g: Builder, x: Value, places: dict[int, Array], nearest: bool) -> Value | None:
    """For nearest neighbours `places` are whole positions."""
    spatial = next((pair for pair in ((2, 3), (1, 2)) if places.keys() <= set(pair)), None)
    if x.rank != 4 or not spatial or not x.size or x.dtype not in (FLOATS if nearest else ("float32",)):
        return None
    wanted = [np.clip(places.get(axis, np.arange(x.shape[axis])), 0, x.shape[axis] - 1) for axis in spatial]

    def agrees(scaling: Scaling, target: Array) -> bool:
        if nearest:
            return np.array_equal(scaling.nearest(), target)
        before, after, share = scaling.neighbours()
        return np.allclose(before + (after - before) * share, target, rtol=3e-7, atol=3e-7)

    for corners, centres in _TF_MODES:
        pairs = zip(spatial, wanted, strict=True)
        if all(agrees(Scaling(x.shape[axis], len(target), corners, centres), target) for axis, target in pairs):
            op, channels = "ResizeNearestNeighbor" if nearest else "ResizeBilinear", 1 if spatial == (2, 3) else 3
            size = [len(target) for target in wanted]
            y = g.call(op, x.moveaxis(channels, 3), size, align_corners=corners, half_pixel_centers=centres)
            return y.moveaxis(3, channels)
    return None


def _targets(
    sizes: Sequence[int], scales: Sequence[float], wanted: Sequence[int], policy: str
) -> tuple[Sequence[int], Sequence[float]]:
    """Each axis's new extent and its scale."""
    if not wanted:
        return [int(size * np.float32(scale)) for size, scale in zip(sizes, scales, strict=True)], scales
    scales = [out / size for out, size in zip(wanted, sizes, strict=True)]
    if policy == "stretch":
        return wanted, scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [int(size * scale + 0.5) for size in sizes], [scale] * len(sizes)


def resize(
    g: Builder,
    x: Value,
    *given: Value | None,
    mode: str,
    opset: int,
    scales: Sequence[float] = (),
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    """Also Upsample. The defaults here are those of the opsets that lack the attribute."""
    roi, factors, wanted = [*([None] if opset < 11 else []), *given, None, None][:3]
    named, crops = axes_of(axes or range(x.rank), x.rank), coordinate_transformation_mode == "tf_crop_and_resize"
    scales = factors.array.tolist() if factors and factors.size else scales
    outs, scales = _targets([x.shape[axis] for axis in named], scales, ints(wanted), keep_aspect_ratio_policy)
    if min(outs) < 1 or mode not in ("nearest", "linear", "cubic"):
        raise KregError(f"it cannot resize to {list(outs)} in the mode {mode}")
    if mode != "nearest" and x.dtype not in FLOATS:
        raise Unsupported(f"the mode {mode} is not supported for {x.dtype}")
    regions: list[list[float]] = [[0, 1]] * len(named)
    if roi and crops:
        regions = roi.array.astype(np.float64).reshape(2, -1).T.tolist()
    places, stretches, roundings = {}, {}, {}
    for axis, out, scale, region in zip(named, outs, scales, regions, strict=True):
        if out != x.shape[axis] or scale != 1 or region != [0, 1]:
            # Which neighbour is nearest can hang on a rounding, and ONNX Runtime's are float32's.
            index = np.arange(out, dtype=np.float32 if mode == "nearest" else np.float64)
            places[axis] = _places(x.shape[axis], index, scale, coordinate_transformation_mode, region)
            roundings[axis] = _ROUNDINGS["ceil" if opset < 11 and scale < 1 else nearest_mode]
            stretches[axis] = min(scale, 1) if antialias else 1
    read = {axis: roundings[axis](place) for axis, place in places.items()} if mode == "nearest" else places
    plain = mode == "nearest" or (mode == "linear" and set(stretches.values()) == {1})
    y = _as_tensorflow(g, x, read, mode == "nearest") if places and plain else None
    if y is None:
        y = x
        for axis, place in read.items():
            if mode == "nearest":
                y = taken(g, y, axis, np.clip(place, 0, x.shape[axis] - 1))
            else:
                cubic = cubic_coeff_a if mode == "cubic" else None
                taps = _filter(place, x.shape[axis], cubic, stretches[axis], bool(exclude_outside))
                y = combined(g, "Sum", y, axis, *taps)
    for axis, place in places.items() if crops else ():
        inside = (place >= 0) & (place <= x.shape[axis] - 1)
        y = y if inside.all() else g.SelectV2(g.constant(inside.reshape(along(axis, x.rank))), y, extrapolation_value)
    return y
