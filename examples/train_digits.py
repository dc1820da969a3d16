"""Trains kreg's default model, and writes its checkpoint and its pack: python examples/train_digits.py [FOLDER]

The data is scikit-learn's copy of the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and
C. Kaynak. The network is far more varied than the task needs, so that one small pack has real tensors for many ops.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

v1 = tf.compat.v1
EPOCHS, BATCH, HELD_OUT = 8, 32, 297


def weight(name, *shape):
    return v1.get_variable(name, shape, initializer=v1.variance_scaling_initializer(2.0))


def vector(name, size, value=0.0, trainable=True):
    return v1.get_variable(name, [size], initializer=v1.constant_initializer(value), trainable=trainable)


def conv(x, name, size, channels, stride=1, padding="SAME"):
    return tf.nn.conv2d(x, weight(f"{name}/filter", size, size, x.shape[-1], channels), stride, padding, name=name)


def bias(x, name):
    return tf.nn.bias_add(x, vector(f"{name}/bias", x.shape[-1]), name=f"{name}_biased")


def dense(x, name, units):
    return bias(tf.matmul(x, weight(f"{name}/kernel", x.shape[-1], units), name=name), name)


def norm(x, name, training):
    channels = x.shape[-1]
    scale, offset = vector(f"{name}/scale", channels, 1.0), vector(f"{name}/offset", channels)
    moving = [vector(f"{name}/mean", channels, 0.0, False), vector(f"{name}/variance", channels, 1.0, False)]
    if not training:
        return v1.nn.fused_batch_norm(x, scale, offset, *moving, is_training=False, name=f"{name}_norm")[0]
    y, *statistics = v1.nn.fused_batch_norm(x, scale, offset)
    for average, current in zip(moving, statistics, strict=True):
        v1.add_to_collection("updates", average.assign(0.9 * average + 0.1 * current))
    return y


def network(image, training):
    x = tf.image.resize((image - 8.0) * 0.125, (32, 32))
    x = tf.nn.relu(norm(conv(x, "stem", 3, 16), "stem", training), name="stem_relu")
    x = tf.nn.relu(tf.add(x, norm(conv(x, "block", 3, 16), "block", training), name="block_add"), name="block_relu")
    x = tf.pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]])
    x = tf.nn.relu(bias(conv(x, "down", 3, 32, stride=2, padding="VALID"), "down"), name="down_relu")

    separable = tf.nn.depthwise_conv2d(x, weight("depthwise/filter", 3, 3, 32, 1), [1, 1, 1, 1], "SAME")
    separable = conv(tf.nn.relu6(norm(separable, "depthwise", training)), "pointwise", 1, 32)
    x = tf.nn.max_pool2d(tf.concat([conv(x, "wide", 3, 32), separable], axis=3), 3, 2, "SAME")

    gate = tf.sigmoid(dense(tf.nn.relu(dense(tf.reduce_mean(x, axis=[1, 2]), "squeeze", 16)), "excite", 64))
    x = x * tf.reshape(gate, [-1, 1, 1, 64])
    x = tf.nn.relu(norm(conv(x, "deep", 3, 64), "deep", training), name="deep_relu")
    x = tf.reshape(tf.transpose(tf.nn.avg_pool2d(x, 2, 2, "VALID"), [0, 3, 1, 2]), [-1, 1024])
    return dense(tf.tanh(dense(x, "hidden", 64)), "logits", 10)


def train(images, labels):
    """Returns the trained variables by name."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        image, label = v1.placeholder(tf.float32, [None, 8, 8, 1]), v1.placeholder(tf.int64, [None])
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, network(image, training=True)))
        variables, rate = v1.global_variables(), v1.placeholder(tf.float32, [])
        step = [v1.train.AdamOptimizer(rate).minimize(loss), v1.get_collection("updates")]
        session.run(v1.global_variables_initializer())
        rng = np.random.default_rng(0)
        for epoch in range(EPOCHS):
            for rows in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
                session.run(step, {image: images[rows], label: labels[rows], rate: 1e-3 * (1 - epoch / EPOCHS)})
        return {variable.name: session.run(variable) for variable in variables}


def save(trained, prefix, images, labels):
    """Saves the inference graph alone, which keeps the optimiser's state out, and returns its accuracy."""
    with tf.Graph().as_default(), v1.Session() as session:
        image = v1.placeholder(tf.float32, [None, 8, 8, 1], name="image")
        probabilities = tf.nn.softmax(network(image, training=False), name="probabilities")
        digit = tf.argmax(probabilities, axis=1, name="digit")
        for variable in v1.global_variables():
            session.run(variable.initializer, {variable.initializer.inputs[1]: trained[variable.name]})
        v1.train.Saver().save(session, str(prefix), write_state=False)
        return np.mean(session.run(digit, {image: images}) == labels)


def main(folder):
    digits = load_digits()
    images, labels = digits.images[..., None].astype(np.float32), digits.target
    (folder / "digits").mkdir(parents=True, exist_ok=True)
    trained = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    accuracy = save(trained, folder / "digits" / "model", images[-HELD_OUT:], labels[-HELD_OUT:])
    print(f"accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}; the pack's digit is a {labels[-1]}")
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch) / "digit.npy", images[-1:])
        command = [sys.executable, "-m", "kreg", "capture", folder / "digits", "-o", folder / "digits.pack"]
        outputs = ["--output", "probabilities", "--output", "digit"]
        subprocess.run([*command, *outputs, "--compress", "--input", f"image={scratch}/digit.npy"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent / "kreg" / "data")
