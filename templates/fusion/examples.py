"""Chains for each rule's test. `activation` gives a model's tensor at a shape, and `weights` a seeded constant."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from kreg.core.problem import Quant
from kreg.graph.builder import Builder, Value

Maker = Callable[..., Value]
IMAGE = (2, 9, 7, 8)
UNIT = [1, 1, 1, 1]


def _products(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    yield g.Conv2D(activation(IMAGE), weights((3, 3, 8, 20)), strides=UNIT, padding="SAME")
    yield g.DepthwiseConv2dNative(activation(IMAGE), weights((3, 3, 8, 2)), strides=[1, 2, 2, 1], padding="SAME")
    yield g.MatMul(activation((5, 24)), weights((17, 24)), transpose_b=True)


def _normalised(g: Builder, x: Value, weights: Maker) -> Value:
    scale, offset, mean, spread = (weights(x.shape[-1:]) for _ in range(4))
    return g.FusedBatchNormV3(x, scale, offset, mean, g.constant(spread.array**2 + 0.1), is_training=False)[0]


def batch_norm(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    yield g.Relu(_normalised(g, activation(IMAGE), weights))
    convolved = g.BiasAdd(next(_products(g, activation, weights)), weights((20,)))
    yield g.Relu(g.AddV2(_normalised(g, convolved, weights), activation(convolved.shape)))


def affine(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    for y in _products(g, activation, weights):
        row = y.shape[-1:]
        yield g.AddV2(g.Mul(weights(row), g.BiasAdd(y, weights(row))), weights(row))
    yield g.Sub(g.RealDiv(g.Sub(g.MatMul(activation((3, 9)), weights((9, 4))), weights((1, 4))), 3.0), 0.5)


def pad(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    paddings = [[0, 0], [1, 2], [3, 0], [0, 0]]
    yield g.Conv2D(g.Pad(activation(IMAGE), paddings), weights((3, 3, 8, 5)), strides=[1, 2, 2, 1], padding="SAME")
    yield g.DepthwiseConv2dNative(g.Pad(activation(IMAGE), paddings), weights((3, 3, 8, 1)), padding="VALID")


def integer_pad(g: Builder, activation: Maker) -> Iterator[Value]:
    quant, values = Quant((0.03,), (-5,)), np.random.default_rng(0).integers(-127, 128, (3, 3, 8, 8))
    bias = g.constant(values[0, 0, 0].astype(np.int32))
    for op, filters in (("Conv2D", values), ("DepthwiseConv2dNative", values[..., :1])):
        padded = g.Pad(activation(IMAGE, "int8", quant), [[0, 0], [1, 2], [3, 0], [0, 0]], output_quant=quant)
        w = g.constant(filters.astype(np.int8), quant=Quant((0.002,), (0,)))
        yield g.call(op, padded, w, bias, strides=[1, 2, 2, 1], padding="SAME", output_quant=Quant((0.04,), (3,)))


def padded_pool(g: Builder, activation: Maker) -> Iterator[Value]:
    padded = g.Pad(g.Relu(activation(IMAGE)), [[0, 0], [1, 1], [2, 1], [0, 0]])
    yield g.MaxPool(padded, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="VALID")


def epilogue(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    for y in _products(g, activation, weights):
        yield g.Relu6(g.AddV2(activation(y.shape), g.BiasAdd(y, weights(y.shape[-1:]))))
    dense = g.BiasAdd(g.Reshape(g.MatMul(activation((6, 16)), weights((16, 12))), [2, 3, 12]), weights((12,)))
    yield g.Mul(dense, g.Sigmoid(dense))
    yield g.AddV2(g.Einsum([activation((2, 5, 9)), weights((9, 3, 4))], equation="abc,cde->abde"), weights((3, 4)))
    yield g.Tanh(g.BatchMatMulV2(activation((2, 5, 9)), activation((2, 9, 6))))
    yield g.Relu(
        g.Conv2DBackpropInput(
            input_sizes=[2, 18, 14, 5],
            filter=weights((3, 3, 5, 8)),
            out_backprop=activation(IMAGE),
            strides=[1, 2, 2, 1],
            padding="SAME",
        )
    )
    for pool in (g.MaxPool, g.AvgPool):
        yield g.Sub(pool(activation(IMAGE), ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"), weights((8,)))
    for reduction in (g.Mean, g.Sum):
        yield g.Sigmoid(reduction(activation(IMAGE), [1, 2]))


def chain(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    x = activation(IMAGE)
    yield g.Mul(g.Mul(x, g.Relu6(g.AddV2(x, 2.0))), 1 / 6)
    shifted = g.Sub(activation((3, 5, 7)), weights((5, 1)))
    yield g.AddV2(g.Tanh(shifted), g.Mul(shifted, activation((3, 1, 7))))


def _norms(g: Builder, x: Value, axes: list[int], weights: Maker) -> Iterator[Value]:
    """As tf.nn.batch_normalization, Keras and ONNX exporters spell it."""
    gamma, beta = weights(x.shape[-1:]), weights(x.shape[-1:])
    mean = g.Mean(x, axes, keep_dims=True)
    gain = g.Mul(g.Rsqrt(g.AddV2(g.Mean(g.SquaredDifference(x, mean), axes, keep_dims=True), 1e-3)), gamma)
    yield g.AddV2(g.Mul(x, gain), g.Sub(beta, g.Mul(mean, gain)))
    yield g.AddV2(g.Mul(x, gain), g.AddV2(g.Mul(g.Neg(mean), gain), beta))
    centred = g.Sub(x, mean)
    square, residue = (g.Mean(part, axes, keep_dims=True) for part in (g.Square(centred), centred))
    estimate = g.Sub(square, g.Square(residue))
    for corrected in (g.Maximum(estimate, 0.0), g.Relu(estimate)):
        yield g.Mul(g.Sub(x, mean), g.Mul(g.Rsqrt(g.AddV2(corrected, 1e-6)), gamma))
    deviation = g.Sqrt(g.AddV2(g.Mean(g.Pow(centred, 2.0), axes, keep_dims=True), 1e-5))
    yield g.AddV2(g.Mul(g.RealDiv(centred, deviation), gamma), beta)


def layer_norm(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    return _norms(g, activation((2, 5, 48)), [-1], weights)


def instance_norm(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    return _norms(g, activation(IMAGE), [1, 2], weights)


def rms_norm(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    x = activation((2, 5, 48))
    yield g.Mul(g.Mul(x, g.Rsqrt(g.AddV2(g.Mean(g.Square(x), [-1], keep_dims=True), 1e-6))), weights((48,)))
    yield g.RealDiv(x, g.Sqrt(g.AddV2(g.Mean(g.Mul(x, x), [1, 2], keep_dims=True), 1e-5)))


def widened_norm(g: Builder, activation: Maker) -> Iterator[Value]:
    yield g.Cast(g.RMSNorm(g.Cast(activation((5, 48), "float16"), DstT="float32")), DstT="float16")


def squeeze_excite(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    x = activation(IMAGE)
    hidden = g.BiasAdd(g.Conv2D(g.Mean(x, [1, 2], keep_dims=True), weights((1, 1, 8, 3))), weights((3,)))
    yield g.Mul(g.Sigmoid(g.Conv2D(g.Mul(hidden, g.Sigmoid(hidden)), weights((1, 1, 3, 8)))), x)
    level = g.AddV2(g.MatMul(g.Relu(g.MatMul(g.Mean(x, [1, 2]), weights((8, 4)))), weights((4, 8))), 3.0)
    yield g.Mul(x, g.Reshape(g.Mul(g.Relu6(level), 1 / 6), (2, 1, 1, 8)))


def hard_swish(g: Builder, activation: Maker) -> Iterator[Value]:
    x = g.Mul(activation(IMAGE), 3.0)
    yield x * g.Maximum(g.Minimum(x * (1 / 6) + 0.5, 1), 0)
    yield x * g.Relu6(x + 3) / 6


def embedding(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    indices = g.Cast(g.Mul(activation((2, 9)), 4.0), DstT="int32")
    rows = g.GatherV2(weights((7, 12)), g.SelectV2(g.Less(indices, 0), g.AddV2(indices, 7), indices), 0)
    yield g.AddV2(rows, weights((9, 12)))


def dense(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    yield g.BiasAdd(g.BatchMatMulV2(activation((2, 5, 9)), weights((1, 6, 9)), adj_y=True), weights((6,)))


def bias_by_head(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    yield g.AddV2(g.Reshape(g.MatMul(activation((10, 9)), weights((9, 12))), (2, 5, 3, 4)), weights((3, 4)))


def transposed_rows(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    rows = g.Transpose(activation((2, 3, 5, 8)), (2, 0, 1, 3))
    hidden = g.AddV2(g.BatchMatMulV2(g.LayerNorm(rows), weights((8, 8))), weights((8,)))
    yield g.Transpose(g.AddV2(g.Mul(hidden, g.Sigmoid(hidden)), rows), (1, 2, 0, 3))


def gelu(g: Builder, activation: Maker) -> Iterator[Value]:
    x = activation((7, 33))
    yield g.Mul(g.Mul(0.5, x), g.AddV2(1.0, g.Erf(g.RealDiv(x, math.sqrt(2)))))
    yield g.Mul(g.Mul(0.5, x), g.Erfc(g.Mul(g.Neg(x), math.sqrt(0.5))))
    inner = g.Mul(math.sqrt(2 / math.pi), g.AddV2(x, g.Mul(0.044715, g.Pow(x, 3.0))))
    yield g.Mul(x, g.Mul(0.5, g.AddV2(1.0, g.Tanh(inner))))


def transposes(g: Builder, activation: Maker) -> Iterator[Value]:
    yield g.Transpose(g.Transpose(activation(IMAGE), [0, 3, 1, 2]), [2, 0, 1, 3])
    yield g.Relu(g.Transpose(g.Transpose(activation(IMAGE), [0, 3, 1, 2]), [0, 2, 3, 1]))


def idle_transpose(g: Builder, activation: Maker) -> Iterator[Value]:
    yield g.Relu(g.Transpose(activation((3, 1, 1, 8)), [0, 3, 1, 2]))


def detection_head(g: Builder, activation: Maker) -> Iterator[Value]:
    maps = [g.Transpose(activation((2, 12, size, size)), [0, 2, 3, 1]) for size in (5, 3, 2)]
    yield g.ConcatV2([g.Reshape(part, [2, -1]) for part in maps], 1)
    yield g.ConcatV2([g.Reshape(part, [2, -1, 4]) for part in maps], -2)


def _shuffled(g: Builder, x: Value, groups: int) -> Value:
    return g.Reshape(g.Transpose(g.Reshape(x, [*x.shape[:3], groups, -1]), [0, 1, 2, 4, 3]), x.shape)


def shuffle(g: Builder, activation: Maker) -> Iterator[Value]:
    yield _shuffled(g, activation((2, 3, 5, 12)), 3)
    yield g.Reshape(g.Transpose(g.Reshape(activation((2, 6, 4, 5)), [2, 2, 3, 4, 5]), [0, 2, 1, 3, 4]), [2, 6, 4, 5])


def shuffled_concat(g: Builder, activation: Maker) -> Iterator[Value]:
    yield _shuffled(g, g.ConcatV2([activation(IMAGE), g.Relu(activation(IMAGE))], -1), 2)


def shuffled_convolution(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    yield g.Conv2D(_shuffled(g, activation((2, 3, 5, 12)), 3), weights((1, 1, 12, 7)))


def quantized(g: Builder, activation: Maker, weights: Maker) -> Iterator[Value]:
    def stored(shape: tuple[int, ...]) -> Value:
        scales = tuple(0.002 + 0.0001 * channel for channel in range(shape[-1]))
        integers = np.clip(np.rint(weights(shape).array * 300), -127, 127).astype(np.int8)
        return g.Dequantize(g.constant(integers, quant=Quant(scales, (0,) * len(scales), len(shape) - 1)))

    def image(shape: tuple[int, ...]) -> Value:
        return g.Dequantize(activation(shape, "int8", Quant((0.03,), (-5,))))

    output = Quant((0.04,), (-20,))
    convolved = g.Conv2D(image(IMAGE), stored((3, 3, 8, 6)), padding="SAME")
    yield g.Quantize(g.Relu(g.BiasAdd(convolved, weights((6,)))), output_quant=output)
    yield g.Quantize(g.Relu6(g.DepthwiseConv2dNative(image(IMAGE), stored((3, 3, 8, 1)))), output_quant=output)
    yield g.Quantize(g.MatMul(image((3, 20)), stored((20, 9))), output_quant=output)
