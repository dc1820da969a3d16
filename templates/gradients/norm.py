"""FusedBatchNormGradV3. As on TensorFlow's CPUs, the first two reserve spaces hold the mean and the variance."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

from ..lib import channels


def shape(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, data_format: str) -> dict[str, Any]:
    if x.rank not in (4, 5) or (dy.shape, dy.dtype) != (x.shape, x.dtype):
        raise KregError(f"y_backprop and x must have one type and one shape of 4 or 5 axes, not {dy} and {x}")
    axis = channels.axis(x.shape, data_format)
    vector = Tensor((x.shape[axis],))
    for name, tensor in {"scale": scale, "reserve_space_1": mean, "reserve_space_2": variance}.items():
        if (tensor.shape, tensor.dtype) != (vector.shape, "float32"):
            raise KregError(f"{name} must be {vector} float32 values, one for each channel, not {tensor}")
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    sizes = {"C": vector.size, "inner": inner, "count": outer * inner, "stacked": (outer, vector.size, inner)}
    return sizes | {"y": x.shape, "scale_gradient": vector, "offset_gradient": vector}


def _gradients(names: dict[str, Any], dy: Array, centred: Array, scale: Array, sign: int) -> dict[str, Array]:
    """Tensors are outer x channels x inner. With a `sign` of 1 no term cancels another."""
    inverse = 1 / np.sqrt(names["variance"][:, None] + names["epsilon"])
    total, moment = dy.sum((0, 2))[:, None], (dy * centred).sum((0, 2))[:, None] * inverse
    if names["is_training"]:
        dy = dy + sign * (total + centred * inverse * moment) / names["count"]
    dx = (dy * inverse * scale[:, None]).reshape(names["x"].shape)
    return {"y": dx, "scale_gradient": moment.ravel(), "offset_gradient": total.ravel()}


def _stacked(names: dict[str, Any]) -> tuple[Array, Array]:
    stacked: Shape = names["stacked"]
    return names["dy"].reshape(stacked), names["x"].reshape(stacked) - names["mean"][:, None]


def reference(**names: Any) -> dict[str, Array]:
    return _gradients(names, *_stacked(names), names["scale"], sign=-1)


def magnitude(**names: Any) -> dict[str, Array]:
    dy, centred = _stacked(names)
    return _gradients(names, np.abs(dy), np.abs(centred), np.abs(names["scale"]), sign=1)


def samples(pick: Picker) -> Sample:
    extents, count, data_format = channels.pick_tensor(pick, ranks=[4, 4, 4, 5])
    attrs = {
        "data_format": data_format.replace("HW", "DHW") if len(extents) == 5 else data_format,
        "epsilon": pick.choice("epsilon", [0.001, 1.001e-5]),
        "is_training": pick.choice("is_training", [True, False]),
    }
    vectors = dict.fromkeys(("scale", "mean", "variance"), (count,))
    return Sample({"dy": extents, "x": extents, **vectors, "reserve": (1,)}, attrs)
