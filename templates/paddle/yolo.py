"""YoloBox: a YOLOv3 head's channels, decoded into corner boxes and class scores. It does no suppression."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample


def shape(x: Tensor, sizes: Tensor, anchors: Shape, class_num: int, iou_aware: bool) -> dict[str, Any]:
    """x is N x channels x H x W, `sizes` each image's height and width, and `anchors` widths and heights in turn."""
    count = len(anchors) // 2
    if not count or len(anchors) % 2 or class_num < 1:
        raise KregError(f"it needs pairs of anchors and at least one class, not {list(anchors)} and {class_num}")
    channels = count * (5 + class_num + bool(iou_aware))
    if x.rank != 4 or x.shape[1] != channels or sizes.shape != (x.shape[0], 2):
        raise KregError(f"x must be N x {channels} x H x W and img_size N x 2, not {x} and {sizes}")
    images, _, rows, cols = x.shape
    cells = (images, count * rows * cols)
    return {"boxes": (*cells, 4), "scores": (*cells, class_num), "A": count, "H": rows, "W": cols}


def _sigmoid(values: Array) -> Array:
    return 1 / (1 + np.exp(-values))


def _decoded(x: Array, sizes: Array, op: dict[str, Any]) -> tuple[Array, Array, Array, Array]:
    """Centres, half sizes, the images' sizes and scores, as N x A x H x W x values. Each pair is x and then y."""
    count, cells, stretch = op["A"], np.array([op["W"], op["H"]]), op["scale_x_y"]
    heads = x[:, count * bool(op["iou_aware"]) :].reshape(len(x), count, 5 + op["class_num"], *x.shape[2:])
    heads, image = np.moveaxis(heads, 2, -1), sizes[:, None, None, None, ::-1]
    confidence = _sigmoid(heads[..., 4:5])
    if op["iou_aware"]:
        share = op["iou_aware_factor"]
        confidence = confidence ** (1 - share) * _sigmoid(x[:, :count, :, :, None]) ** share
    kept, places = ~(confidence < op["conf_thresh"]), np.moveaxis(np.indices(x.shape[2:])[::-1], 0, -1)
    centres = (places + stretch * _sigmoid(heads[..., :2]) - (stretch - 1) / 2) * image / cells
    anchors = np.reshape(op["anchors"], (count, 1, 1, 2))
    halves = np.exp(heads[..., 2:4]) * anchors * image / (2 * op["downsample_ratio"] * cells)
    return centres * kept, halves * kept, image, confidence * _sigmoid(heads[..., 5:]) * kept


def reference(x: Array, sizes: Array, **op: Any) -> dict[str, Array]:
    centres, halves, image, scores = _decoded(x, sizes, op)
    low, high = centres - halves, centres + halves
    if op["clip_bbox"]:
        low, high = np.maximum(low, 0), np.minimum(high, image - 1)
    boxes = np.concatenate([low, high], -1)
    return {"boxes": boxes.reshape(op["boxes"].shape), "scores": scores.reshape(op["scores"].shape)}


def magnitude(x: Array, sizes: Array, **op: Any) -> dict[str, Array]:
    centres, halves, image, _ = _decoded(x, sizes, op)
    terms = np.abs(centres) + halves + image / [op["W"], op["H"]]
    return {"boxes": np.tile(terms, 2).reshape(op["boxes"].shape), "scores": op["scores"]}


def samples(pick: Picker) -> Sample:
    anchors = pick.choice("anchors", [[10, 13], [10, 13, 16, 30, 33, 23]])
    attrs: dict[str, Any] = {
        "anchors": anchors,
        "class_num": pick.size("classes", most=34),
        "conf_thresh": pick.choice("conf_thresh", [0.01, 0.37]),
        "downsample_ratio": pick.choice("downsample_ratio", [32, 8]),
        "clip_bbox": pick.choice("clip_bbox", [True, False]),
        "scale_x_y": pick.choice("scale_x_y", [1.0, 1.2]),
        "iou_aware": pick.choice("iou_aware", [False, True]),
        "iou_aware_factor": 0.4,
    }
    batch, channels = pick.size("batch", most=2), len(anchors) // 2 * (5 + attrs["class_num"] + attrs["iou_aware"])
    x = (batch, channels, pick.size("height", most=9), pick.size("width", most=9))
    return Sample({"x": x, "sizes": (batch, 2)}, attrs)
