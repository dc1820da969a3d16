"""TensorFlow models with branches, loops, state and draws. Each gives its path, and calls with TensorFlow's results."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
ROWS = [np.float32([[1, -2, 3]]), np.float32([[-4, 1, 0], [-1, 2, -3]]), np.float32([[2, 2, 2]])]


class Program(tf.Module):
    """It keeps a running total, takes a branch on its input and loops until a value is small."""

    def __init__(self):
        self.total = tf.Variable(tf.zeros(3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([])])
    def __call__(self, x, gain):
        before = self.total + 0
        if tf.reduce_sum(x) > 0:
            self.total.assign_add(tf.reduce_sum(x, 0))
            x = tf.tanh(x) * 9
        while tf.reduce_max(tf.abs(x)) > 1:
            x = x * 0.5
        return {"y": x * gain + self.total - 2 * before}


def program(folder, lite):
    module, path = Program(), folder / "saved"
    tf.saved_model.save(module, str(path), signatures=module.__call__)
    if lite:
        (path := folder / "model.tflite").write_bytes(
            tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert()
        )
    feeds = [{"x": x, "gain": np.float32(index + 2)} for index, x in enumerate(ROWS)]
    return path, [(feed, module(**feed)["y"].numpy()) for feed in feeds]


def old_program(folder):
    """The same kinds of thing with TensorFlow 1's Switch and Merge, and a list that a loop fills."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x, training = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.bool, [], "is_training")
            chosen = v1.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x), lambda: tf.ones_like(x) * 5)
            y = tf.identity(v1.cond(training, lambda: -chosen, lambda: tf.scan(tf.add, chosen)), "y")
            tf.io.write_graph(graph.as_graph_def(), str(folder), "graph.pb", as_text=False)
            feeds = [{"x": ROWS[0]}, {"x": ROWS[1]}, {"x": ROWS[2], "is_training": True}]
            results = [session.run(y, {x: feed["x"], training: feed.get("is_training", False)}) for feed in feeds]
    finally:
        v1.enable_control_flow_v2()
    return folder / "graph.pb", list(zip(feeds, results, strict=True))


def frozen(folder, kind):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        tf.identity(x + tf.random.uniform(tf.shape(x)) if kind == "noisy" else x * tf.stop_gradient(x), "y")
    tf.io.write_graph(graph.as_graph_def(), str(folder), "graph.pb", as_text=False)
    return folder / "graph.pb"
