"""Small models in every format. Each function saves one, and returns its path, an input and TensorFlow's result."""

import contextlib

import keras
import numpy as np
import tensorflow as tf
import tf_keras

v1 = tf.compat.v1
KERAS = {2: tf_keras, 3: keras}


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def weight(name, *shape):
    return v1.get_variable(name, initializer=noise(*shape) * 0.3)


@contextlib.contextmanager
def tf1_graph():
    """With TensorFlow 1's own variables, branches and loops."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.variable_scope("", use_resource=False), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def save_checkpoint(session, folder, variables=None):
    session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
    v1.train.Saver(variables).save(session, str(folder / "model"), global_step=7)
    return folder


def convnet(version):
    layers = KERAS[version].layers
    stem = [layers.Conv2D(4, 3, name="first"), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.5)]
    image = layers.Input((8, 8, 2), name="image")
    x = layers.Conv2D(4, 1, groups=2, name="grouped")(KERAS[version].Sequential(stem)(image))
    return KERAS[version].Model(image, layers.Dense(3, name="scores")(layers.GlobalAveragePooling2D()(x)))


def keras_file(folder, version, name):
    model, x = convnet(version), noise(2, 8, 8, 2)
    if name == "exported":
        model.export(str(folder / name)) if version == 3 else model.save(str(folder / name))
    else:
        model.save(str(folder / name))
    return folder / name, x, model(x).numpy()


def keras_gradients(folder):
    model, x = convnet(2), noise(1, 8, 8, 2)
    model.save(folder / "model.h5")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(image := tf.constant(x))
        y = model(image)
    return folder / "model.h5", x, tape.jacobian(y, image, experimental_use_pfor=False).numpy()


def recurrent(folder, version):
    layers = KERAS[version].layers
    stack = [layers.Input((5,), dtype="int32"), layers.Embedding(50, 4), layers.LSTM(3, return_sequences=True)]
    model, x = KERAS[version].Sequential([*stack, layers.GRU(2)]), np.array([[4, 9, 49, 1, 0]], np.int32)
    model.save(folder / "model.keras")
    return folder / "model.keras", x, model(x).numpy()


def with_lambda(folder, version, name):
    layers = KERAS[version].layers
    model = KERAS[version].Sequential([layers.Input((3,)), layers.Lambda(lambda x: x * 2, output_shape=(3,))])
    model.save(folder / name)
    return folder / name, noise(1, 3), noise(1, 3) * 2


def rescaling(folder):
    layers = keras.layers
    standardize = layers.Normalization(mean=[124, 116, 104], variance=[58**2] * 3)
    keras.Sequential([layers.Input((8, 8, 3)), standardize, layers.Conv2D(2, 1)]).save(folder / "m.keras")
    return folder / "m.keras"


def object_checkpoint(folder, key):
    model, x = convnet(3), noise(2, 8, 8, 2)
    root = tf.train.Checkpoint(**{key: model}, step=tf.Variable(3)) if key else tf.train.Checkpoint(model)
    root.save(str(folder / "ckpt"))
    return folder, x, model(x).numpy()


def weights_file(folder):
    model, x = convnet(3), noise(2, 8, 8, 2)
    model.save_weights(folder / "model.weights.h5")
    return folder / "model.weights.h5", x, model(x).numpy()


def build_convnet():
    return convnet(3)


class Affine(tf.Module):
    def __init__(self):
        self.kernel, self.shift = tf.Variable(noise(3, 2)), tf.constant(noise(2))

    @tf.function
    def __call__(self, x):
        y = tf.matmul(x, self.kernel) + self.shift
        return tf.cond(tf.reduce_sum(x * x) > 0, lambda: tf.tanh(y), lambda: tf.exp(y))


def module_without_signature(folder):
    model, x = Affine(), noise(2, 3)
    expected = model(tf.constant(x)).numpy()
    tf.saved_model.save(model, str(folder), signatures={})
    return folder, x, expected


def module_checkpoint(folder):
    model, x = Affine(), noise(2, 3)
    model.kernel.assign_add(tf.ones((3, 2)))
    tf.train.Checkpoint(net=model).write(str(folder / "ckpt"))
    return folder / "ckpt", x, model(tf.constant(x)).numpy()


def trainer(folder, pipeline, rate_name):
    """A classifier with all that surrounds one in training: flags, dropout, a loss, metrics, summaries, a device."""
    with tf1_graph() as session:
        if pipeline == "iterator":
            data = v1.data.Dataset.from_tensor_slices((noise(4, 6, 6, 1), np.arange(4) % 3)).batch(2)
            x, labels = v1.data.make_one_shot_iterator(data).get_next()
        elif pipeline == "queue":
            x, labels = v1.FIFOQueue(8, [tf.float32, tf.int64], [(6, 6, 1), ()]).dequeue_many(2)
        else:
            x, labels = v1.placeholder(tf.float32, (None, 6, 6, 1), "x"), v1.placeholder(tf.int64, (None,), "truth")
        training, rate = v1.placeholder(tf.bool, name="is_training"), v1.placeholder(tf.float32, name=rate_name)
        hidden = tf.nn.conv2d(x, weight("filter", 3, 3, 1, 4), 1, "SAME")
        hidden = tf.cond(training, lambda: tf.sigmoid(hidden), lambda: tf.nn.relu(hidden))
        hidden *= tf.cond(training, lambda: tf.constant(3.0), lambda: tf.constant(2.0))
        hidden = tf.nn.dropout(hidden, 1 - rate if rate_name == "keep_prob" else rate)
        v1.summary.scalar("spread", tf.math.reduce_std(hidden))
        logits = tf.matmul(tf.reshape(hidden, [2, -1]), weight("kernel", 144, 3), name="logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32), name="accuracy")
        v1.train.AdamOptimizer().minimize(loss + tf.nn.l2_loss(v1.trainable_variables()[0]))
        save_checkpoint(session, folder)
        feed = {x: noise(2, 6, 6, 1), training: False, rate: float(rate_name == "keep_prob")}
        expected = session.run(logits, feed)
        for op in session.graph.get_operations():
            op._set_device("/job:worker/gpu:3")
        v1.train.export_meta_graph(str(folder / "model-7.meta"), saver_def=v1.train.Saver().saver_def)
    return folder, feed[x], expected


def autoencoder(folder):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, (None, 6))
        y = tf.sigmoid(tf.matmul(tf.nn.relu(tf.matmul(x, weight("down", 6, 2))), weight("up", 2, 6)))
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.square(y - x)))
        return save_checkpoint(session, folder), noise(2, 6), session.run(y, {x: noise(2, 6)})


def benchmark(folder):
    """Its batch is a local variable, as in the checkpoints that MOKT was written for."""
    with tf1_graph() as session:
        x = v1.get_variable("images", initializer=noise(2, 6), collections=[v1.GraphKeys.LOCAL_VARIABLES])
        y = tf.nn.relu(tf.matmul(x, weight("kernel", 6, 2), name="product"), name="Relu")
        return save_checkpoint(session, folder), noise(2, 6), session.run(y)


def tf1_loop(folder):
    with tf1_graph() as session:
        x, kernel = v1.placeholder(tf.float32, (4, 3)), weight("kernel", 3, 3)
        y = tf.scan(lambda state, row: tf.tanh(tf.linalg.matvec(kernel, state) + row), x, tf.zeros(3))
        y = tf.matmul(y, kernel)
        return save_checkpoint(session, folder, {"renamed": kernel}), noise(4, 3), session.run(y, {x: noise(4, 3)})


def tf1_saved_model(folder):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, (None, 3))
        y = tf.matmul(x, v1.get_variable("kernel", (3, 2), partitioner=v1.fixed_size_partitioner(2)))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "saved"), {"features": x}, {"scores": y})
        return folder / "saved", noise(2, 3), session.run(y, {x: noise(2, 3)})


def frozen(folder, shape=(None, None, None, 2), name="graph.pb"):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, shape, "x")
        y = tf.raw_ops.Add(x=tf.nn.conv2d(x, noise(3, 3, 2, 2), 1, "SAME", name="conv"), y=x, name="y")
        tf.io.write_graph(session.graph_def, str(folder), name, as_text=name.endswith("txt"))
        return folder / name, noise(1, 5, 5, 2), session.run(y, {x: noise(1, 5, 5, 2)})


def dilated_depthwise(folder):
    x, kernel = noise(1, 7, 7, 2), noise(3, 3, 2, 1)
    with tf1_graph() as session:
        image = v1.placeholder(tf.float32, x.shape)
        v1.nn.depthwise_conv2d_native(image, kernel, [1, 1, 1, 1], "VALID", dilations=[1, 2, 2, 1])
        tf.io.write_graph(session.graph_def, str(folder), "graph.pb", as_text=False)
    taps = [x[:, 2 * r : 2 * r + 3, 2 * s : 2 * s + 3] * kernel[r, s, :, 0] for r in range(3) for s in range(3)]
    return folder / "graph.pb", x, sum(taps)


def channels_first(folder):
    x, kernel, statistics = noise(2, 3, 6, 6), noise(3, 3, 3, 4), [noise(4), noise(4), noise(4), noise(4) ** 2]

    def network(x, layout):
        x = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME", layout), noise(4), layout)
        x = v1.nn.fused_batch_norm(x, *statistics, data_format=layout, is_training=False)[0]
        return tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 2, 1, "SAME", layout), 2, 2, "VALID", layout)

    with tf1_graph() as session:
        network(v1.placeholder(tf.float32, x.shape), "NCHW")
        tf.io.write_graph(session.graph_def, str(folder), "graph.pb", as_text=False)
    return folder / "graph.pb", x, network(x.transpose(0, 2, 3, 1), "NHWC").numpy().transpose(0, 3, 1, 2)


def with_side_effects(folder, feeds_output):
    with tf1_graph() as session:
        x = v1.placeholder(tf.float32, (1, 3), "x")
        with tf.control_dependencies([tf.io.write_file(str(folder / "written"), "text")]):
            y = tf.nn.relu(x)
        if feeds_output:
            y += tf.strings.to_number(tf.io.read_file(str(folder / "secret")))
        tf.identity(y, "y")
        tf.io.write_graph(session.graph_def, str(folder), "graph.pb", as_text=False)
    return folder / "graph.pb"
