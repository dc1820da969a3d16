"""Keras's own networks with seeded weights, as TFLite's converter writes them."""

from pathlib import Path

import numpy as np

NETWORKS = {
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3": "MobileNetV3Large",
    "efficientnet_b0": "EfficientNetB0",
    "resnet50": "ResNet50",
}


def export(name: str, quantized: bool, path: Path) -> None:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    images = rng.standard_normal((4, 1, 224, 224, 3), np.float32)
    model = getattr(keras.applications, NETWORKS[name])(
        weights=None, input_shape=images.shape[2:], classifier_activation=None
    )
    # Untrained batch norms let activations decay to nothing, so they are given the statistics of some images.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(np.full(layer.gamma.shape, 0.5))
            layer.beta.assign(rng.normal(0.5, 0.1, layer.beta.shape))
    model(images[:, 0], training=True)
    one = keras.Input(batch_shape=images.shape[1:])
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(one, model(one)))
    if quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image] for image in images)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
