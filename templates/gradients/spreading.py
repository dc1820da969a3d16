"""The transpose of a sliding window, for references."""

from collections.abc import Iterable

import numpy as np

from kreg.core.case import Array
from kreg.core.window import Window


def spread(shares: Iterable[Array], images: int, channels: int, rows: Window, cols: Window) -> Array:
    """Adds each tap's N x P x Q x C shares, given row by row, to the inputs that the tap meets."""
    height, width = (axis.before + axis.size + axis.after for axis in (rows, cols))
    padded = np.zeros((images, height, width, channels))
    for (r, s), share in zip(np.ndindex(rows.taps, cols.taps), shares, strict=True):
        shifted = padded[:, r * rows.dilation :: rows.stride, s * cols.dilation :: cols.stride]
        shifted[:, : rows.out, : cols.out] += share
    return padded[:, rows.before : rows.before + rows.size, cols.before : cols.before + cols.size]
