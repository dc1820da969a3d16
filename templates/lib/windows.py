"""What convolution and pooling share: window geometry, taps for references, and drawing windows for tests."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.core.problem import Shape
from kreg.core.sample import Picker
from kreg.core.window import Window, window


def spatial(values: Sequence[int], name: str) -> tuple[int, int]:
    """The height and width entries of an NHWC attribute."""
    if len(values) != 4:
        raise KregError(f"{name} must have 4 values, not {len(values)}")
    if values[0] != 1 or values[3] != 1:
        raise Unsupported(f"{name} must be 1 over batch and channels, not {tuple(values)}")
    return values[1], values[2]


def geometry(
    shape: Shape,
    taps: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> dict[str, Any]:
    """Named sizes for an R x S window over an N x H x W x C input, giving P x Q positions."""
    if len(shape) != 4:
        raise KregError(f"the input must have 4 axes, not the shape {shape}")
    if explicit_paddings and (padding != "EXPLICIT" or any((*explicit_paddings[:2], *explicit_paddings[6:]))):
        raise KregError("explicit_paddings needs EXPLICIT padding, and cannot pad batch or channels")
    stride, dilation = spatial(strides, "strides"), spatial(dilations, "dilations")
    rows, cols = (
        window(shape[1 + axis], taps[axis], stride[axis], dilation[axis], padding, explicit_paddings[start : start + 2])
        for axis, start in enumerate((2, 4))
    )
    sizes = dict(zip("NHWCRSPQ", (*shape, *taps, rows.out, cols.out), strict=True))
    pads = (rows.before, rows.after, cols.before, cols.after)
    return sizes | {"stride": stride, "dilation": dilation, "pads": pads, "rows": rows, "cols": cols}


def taps(x: Array, rows: Window, cols: Window, fill: float = 0) -> Iterator[tuple[int, int, Array]]:
    """For each tap (r, s), the N x P x Q x C inputs that it meets."""
    padding = ((0, 0), (rows.before, rows.after), (cols.before, cols.after), (0, 0))
    padded = np.pad(x, padding, constant_values=fill) if np.any(padding) else x
    for r in range(rows.taps):
        for s in range(cols.taps):
            shifted = padded[:, r * rows.dilation :: rows.stride, s * cols.dilation :: cols.stride]
            yield r, s, shifted[:, : rows.out, : cols.out]


def pick_window(
    pick: Picker, dilated: bool = True, explicit: bool = True, square_stride: bool = False
) -> tuple[tuple[int, int], tuple[int, int], dict[str, Any]]:
    """An input's height and width, a window's, and the attributes that go with them."""
    size = pick.choice("window", [(1, 1), (3, 3), (2, 2), (3, 3), (1, 4), (5, 2), (7, 7)])
    stride = pick.choice("stride", [(1, 1), (2, 2), (1, 1), *([(3, 3)] if square_stride else [(1, 3), (2, 1)])])
    dilation = pick.choice("dilation", [(1, 1), (1, 1), (2, 2), (1, 1), (3, 1)]) if dilated else (1, 1)
    padding = pick.choice("padding", ["VALID", "SAME", *(["EXPLICIT"] if explicit else [])])
    attrs: dict[str, Any] = {"strides": (1, *stride, 1), "padding": padding}
    if dilated:
        attrs["dilations"] = (1, *dilation, 1)
    pads = [0, 0, 0, 0]
    if padding == "EXPLICIT":
        # Pooling refuses padding as wide as its window.
        chosen = pick.choice("pads", [(1, 1, 1, 1), (0, 2, 1, 0), (3, 0, 0, 2)])
        pads = [pad if dilated else min(pad, size[index // 2] - 1) for index, pad in enumerate(chosen)]
        attrs["explicit_paddings"] = (0, 0, *pads, 0, 0)
    extents = [pick.size("height", most=18), pick.size("width", most=34)]
    for axis in (0, 1) if padding != "SAME" else ():
        extents[axis] += max((size[axis] - 1) * dilation[axis] - pads[2 * axis] - pads[2 * axis + 1], 0)
    return (extents[0], extents[1]), size, attrs


def table_attrs(stride: int, pad: int) -> dict[str, Any]:
    """A shape table pads every side alike."""
    padding = {"padding": "EXPLICIT", "explicit_paddings": (0, 0, pad, pad, pad, pad, 0, 0)} if pad else {}
    return {"strides": (1, stride, stride, 1), "padding": "VALID"} | padding
