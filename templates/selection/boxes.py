"""Non-max suppression, for each image and class. A box is two opposite corners, in either order."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample

from ..movement.axes import scalar


def shape(
    boxes: Tensor, scores: Tensor, iou_threshold: Tensor, score_threshold: Tensor | None, limit: int
) -> dict[str, Any]:
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise KregError(f"the boxes must be images x N x 4 and the scores images x classes x N, not {boxes}, {scores}")
    if limit < 0:
        raise KregError(f"limit must not be negative, and is {limit}")
    scalar(iou_threshold, "iou_threshold")
    scalar(score_threshold or iou_threshold, "score_threshold")
    images, classes, length = scores.shape
    outputs = {"y": Tensor((images, classes, limit), "int32"), "count": Tensor((images, classes), "int32")}
    return outputs | {"classes": classes, "length": length}


def _overlaps(boxes: Array, chosen: Array) -> Array:
    """Intersection over union, in the kernel's float32 steps, since a rounding can decide it."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    own_low, own_high = np.minimum(chosen[:2], chosen[2:]), np.maximum(chosen[:2], chosen[2:])
    common = np.maximum(np.minimum(high, own_high) - np.maximum(low, own_low), 0).prod(axis=1)
    return np.where(common > 0, common / ((high - low).prod(axis=1) + (own_high - own_low).prod() - common), 0)


def reference(
    boxes: Array, scores: Array, iou_threshold: Array, score_threshold: Array | None, y: Tensor, limit: int
) -> dict[str, Array]:
    """Takes the best score that is above its threshold, drops the boxes that overlap it by more, and repeats."""
    chosen, corners = np.full(y.shape, -1), boxes.astype(np.float32)
    for image, kind in np.ndindex(y.shape[:2]):
        row = scores[image, kind]
        left = np.flatnonzero(~np.isnan(row) if score_threshold is None else row > score_threshold.item())
        left = left[np.argsort(-row[left], kind="stable")]
        for slot in range(limit):
            if not left.size:
                break
            chosen[image, kind, slot], left = left[0], left[1:]
            overlaps = _overlaps(corners[image, left], corners[image, chosen[image, kind, slot]])
            left = left[~(overlaps > iou_threshold.item())]
    return {"y": chosen, "count": (chosen >= 0).sum(axis=-1)}


def samples(pick: Picker) -> Sample:
    images, classes, length = pick.size("images", most=2), pick.size("classes", most=3), pick.size("boxes", most=300)
    inputs = {"boxes": (images, length, 4), "scores": (images, classes, length), "iou_threshold": ()}
    threshold = {"score_threshold": ()} if pick.choice("score_threshold", [False, True]) else {}
    return Sample(inputs | threshold, {"limit": pick.choice("limit", [40, 3, 1])})
