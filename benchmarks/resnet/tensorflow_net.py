"""TensorFlow on the CPU: a frozen graph with batch norm folded, oneDNN on, and Grappler's fusions."""

import os
from collections.abc import Iterator
from typing import Any

from contest import Entrant
from resnet.model import Conv, ResNet50

from kreg.core.case import Array
from kreg.core.device import Device
from kreg.runtime.timing import Stopwatch


class _Ops:
    def __init__(self, tf: Any) -> None:
        self.tf = tf

    def _padded(self, x: Any, pad: int) -> Any:
        return self.tf.pad(x, [[0, 0], [pad, pad], [pad, pad], [0, 0]])

    def conv(self, x: Any, conv: Conv, relu: bool, residual: Any = None) -> Any:
        (weights, bias), nn = conv.folded(), self.tf.nn
        # SAME is the form that oneDNN fuses, and at stride 1 it means the same.
        x, padding = (self._padded(x, conv.pad), "VALID") if conv.stride > 1 and conv.pad else (x, "SAME")
        y = nn.bias_add(nn.conv2d(x, weights, conv.stride, padding), bias)
        y = y if residual is None else y + residual
        return nn.relu(y) if relu else y

    def pool(self, x: Any) -> Any:
        return self.tf.nn.max_pool2d(self._padded(x, 1), 3, 2, "VALID")

    def classify(self, x: Any, weights: Array, bias: Array) -> Any:
        return self.tf.nn.bias_add(self.tf.matmul(self.tf.reduce_mean(x, [1, 2]), weights), bias)


def entrants(model: ResNet50, images: Array, device: Device, precision: str) -> Iterator[Entrant]:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="1")
    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, images.shape)
        logits = model(_Ops(tf), x)
    for setting, threads in (("one op at a time", 1), ("default threads", 0)):
        config = v1.ConfigProto(inter_op_parallelism_threads=threads, use_per_session_threads=True)
        call = v1.Session(graph=graph, config=config).make_callable(logits, [x])
        yield Entrant("tensorflow", setting, call(images), Stopwatch(lambda call=call: call(images), lambda: None))
