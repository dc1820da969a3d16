"""TensorFlow's ops on images and volumes that come down to other ops."""

from collections.abc import Sequence

import numpy as np

from kreg.core.errors import KregError, Unsupported
from kreg.core.window import window
from kreg.graph.builder import Builder, Value

from ..onnx import windows


def transposed_3d(
    g: Builder,
    sizes: Value,
    w: Value,
    x: Value,
    *,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int] = (1,) * 5,
    data_format: str = "NDHWC",
) -> Value:
    if data_format != "NDHWC":
        raise Unsupported(f"only the layout NDHWC is supported, not {data_format}")
    walks = zip(sizes.array.tolist()[1:4], w.shape[:3], strides[1:4], dilations[1:4], strict=True)
    axes = [window(*walk, padding) for walk in walks]
    if tuple(axis.out for axis in axes) != x.shape[1:4]:
        raise KregError(f"a convolution of {sizes.array.tolist()} would not give the shape {x.shape}")
    return windows.transposed_3d(g, x.moveaxis(4, 1), w.transpose((4, 3, 0, 1, 2)), axes, 1)


def crop_and_resize(
    g: Builder, x: Value, boxes: Value, images: Value, size: Value, *, method: str, extrapolation_value: float
) -> Value:
    """The batch is sampled as one tall image."""
    (count, height, width, channels), shape = x.shape, (boxes.shape[0], *size.array.tolist())

    def places(axis: int) -> tuple[Value, Value]:
        """Of each box's samples along that axis, and whether they are in the image."""
        start, end = (g.GatherV2(boxes, [corner + axis], 1) for corner in (0, 2))
        last, steps = x.shape[1 + axis] - 1, shape[1 + axis] - 1
        at = start * last + (end - start) * last / steps * np.arange(steps + 1) if steps else (start + end) * 0.5 * last
        at = at.reshape((shape[0], 1, steps + 1) if axis else (shape[0], steps + 1, 1))
        inside = g.LogicalAnd(g.GreaterEqual(at, 0), g.LessEqual(at, last))
        return g.Floor(at + 0.5) if method == "nearest" else at, inside

    (rows, rows_inside), (columns, columns_inside) = places(0), places(1)
    rows = rows + images.astype("float32").reshape((shape[0], 1, 1)) * height
    grid = g.Pack([g.BroadcastTo(at, shape) for at in (columns, rows)], axis=3)
    tall = x.astype("float32").reshape((1, count * height, width, channels))
    crops = g.GridSample(tall, grid.reshape((1, *grid.shape)), in_pixels=True).reshape((*shape, channels))
    return g.SelectV2(g.LogicalAnd(rows_inside, columns_inside).reshape((*shape, 1)), crops, extrapolation_value)
