"""Trains the digits network from scratch on kreg's own kernels: python examples/train_with_grad.py [EPOCHS]

The network and the data are those of train_digits.py, which trains them in TensorFlow. The data is scikit-learn's copy
of the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C. Kaynak.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import kreg
from kreg import ops

BATCH, HELD_OUT = 30, 297
FILTERS = {"stem": (3, 3, 1, 16), "block": (3, 3, 16, 16), "down": (3, 3, 16, 32), "depthwise": (3, 3, 32, 1)}
FILTERS |= {"pointwise": (1, 1, 32, 32), "wide": (3, 3, 32, 32), "deep": (3, 3, 64, 64)}
MATRICES = {"squeeze": (64, 16), "excite": (16, 64), "hidden": (1024, 64), "logits": (64, 10)}
NORMS = {"stem": 16, "block": 16, "depthwise": 32, "deep": 64}


def first_weights(rng):
    weights = {k: rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape) for k, shape in (FILTERS | MATRICES).items()}
    weights |= {f"{name}/bias": np.zeros(weights[name].shape[-1]) for name in ("down", *MATRICES)}
    for name, channels in NORMS.items():
        weights |= {f"{name}/scale": np.ones(channels), f"{name}/bias": np.zeros(channels)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def network(weights, image, moments):
    """A batch norm that is not in `moments` takes them from the batch, and puts them there."""

    def conv(x, name, stride=1, padding="SAME"):
        return ops.Conv2D(x, weights[name], strides=[1, stride, stride, 1], padding=padding)

    def dense(x, name):
        return ops.BiasAdd(ops.MatMul(x, weights[name]), weights[f"{name}/bias"])

    def norm(x, name):
        if name not in moments:
            mean = ops.Mean(x, [0, 1, 2])
            moments[name] = mean, ops.Mean(ops.Square(ops.Sub(x, mean)), [0, 1, 2])
        mean, variance = moments[name]
        gain = ops.Mul(weights[f"{name}/scale"], ops.Rsqrt(ops.AddV2(variance, 1e-3)))
        return ops.AddV2(ops.Mul(ops.Sub(x, mean), gain), weights[f"{name}/bias"])

    x = ops.ResizeBilinear(ops.Mul(ops.Sub(image, 8.0), 0.125), [32, 32], half_pixel_centers=True)
    x = ops.Relu(norm(conv(x, "stem"), "stem"))
    x = ops.Relu(ops.AddV2(x, norm(conv(x, "block"), "block")))
    x = ops.Pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]])
    x = ops.Relu(ops.BiasAdd(conv(x, "down", 2, "VALID"), weights["down/bias"]))

    separable = ops.DepthwiseConv2dNative(x, weights["depthwise"], padding="SAME")
    separable = conv(ops.Relu6(norm(separable, "depthwise")), "pointwise")
    x = ops.ConcatV2([conv(x, "wide"), separable], 3)
    x = ops.MaxPool(x, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="SAME")

    gate = ops.Sigmoid(dense(ops.Relu(dense(ops.Mean(x, [1, 2]), "squeeze")), "excite"))
    x = ops.Relu(norm(conv(ops.Mul(x, ops.Reshape(gate, [-1, 1, 1, 64])), "deep"), "deep"))
    x = ops.AvgPool(x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1])
    return dense(ops.Tanh(dense(ops.Reshape(x, [-1, 1024]), "hidden")), "logits")


def loss(weights, images, one_hot):
    scores = ops.LogSoftmax(network(weights, images, {}))
    return ops.Neg(ops.Mean(ops.Sum(ops.Mul(scores, one_hot), [1]), [0]))


@kreg.fuse
def classify(weights, seen, images):
    """The batch norms' statistics come from digits that were trained on."""
    moments = {}
    network(weights, seen, moments)
    return ops.ArgMax(network(weights, images, moments), 1)


def train(images, labels, epochs):
    """Adam, with a rate that falls to zero."""
    rng, gradient, one_hot = np.random.default_rng(0), kreg.grad(loss), np.eye(10, dtype=np.float32)[labels]
    weights = first_weights(rng)
    means, squares = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    batches = np.concatenate([rng.permutation(len(images)) for _ in range(epochs)]).reshape(-1, BATCH)
    for step, rows in enumerate(batches, 1):
        rate = 2e-3 * (1 - step / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for name, slope in gradient(weights, images[rows], one_hot[rows]).items():
            means[name], squares[name] = 0.9 * means[name] + 0.1 * slope, 0.999 * squares[name] + 0.001 * slope**2
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return weights


def main(epochs):
    digits = load_digits()
    images, labels = digits.images[..., None].astype(np.float32), digits.target
    weights = train(images[:-HELD_OUT], labels[:-HELD_OUT], epochs)
    accuracy = np.mean(classify(weights, images[:HELD_OUT], images[-HELD_OUT:]) == labels[-HELD_OUT:])
    print(f"accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
