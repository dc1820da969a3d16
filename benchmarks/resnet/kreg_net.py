"""ResNet-50 as a framework would capture it: separate padding, batch norm, additions and activations."""

from resnet.model import EPSILON, SIZE, Conv, ResNet50

from kreg.core.case import Array
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Graph
from kreg.registry import Registry


class _Ops:
    def __init__(self, builder: Builder) -> None:
        self.g = builder

    def _padded(self, x: Value, pad: int) -> Value:
        return self.g.Pad(x, [[0, 0], [pad, pad], [pad, pad], [0, 0]]) if pad else x

    def conv(self, x: Value, conv: Conv, relu: bool, residual: Value | None = None) -> Value:
        g, strides = self.g, [1, conv.stride, conv.stride, 1]
        y = g.Conv2D(self._padded(x, conv.pad), conv.filter, strides=strides, padding="VALID", name=conv.name)
        y = g.FusedBatchNormV3(
            y, conv.scale, conv.offset, conv.mean, conv.variance, epsilon=EPSILON, is_training=False
        )[0]
        y = g.AddV2(y, residual) if residual else y
        return g.Relu(y) if relu else y

    def pool(self, x: Value) -> Value:
        return self.g.MaxPool(self._padded(x, 1), ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="VALID")

    def classify(self, x: Value, weights: Array, bias: Array) -> Value:
        return self.g.BiasAdd(self.g.MatMul(self.g.Mean(x, [1, 2]), weights), bias)


def build(registry: Registry, model: ResNet50, batch: int) -> Graph:
    builder = Builder(registry)
    return builder.finish({"logits": model(_Ops(builder), builder.input("images", (batch, SIZE, SIZE, 3)))})
