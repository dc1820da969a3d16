"""Keras's own networks with seeded weights, as TFLite's converter writes them."""

from pathlib import Path
from typing import Any

import numpy as np

NETWORKS = {
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3": "MobileNetV3Large",
    "efficientnet_b0": "EfficientNetB0",
    "resnet50": "ResNet50",
}


def _encoder(x: Any, layers: int, heads: int, norm_first: bool) -> Any:
    from keras.layers import Dense, LayerNormalization, MultiHeadAttention

    width = x.shape[-1]

    def attended(rows: Any) -> Any:
        return MultiHeadAttention(heads, width // heads)(rows, rows)

    def widened(rows: Any) -> Any:
        return Dense(width)(Dense(4 * width, activation="gelu")(rows))

    for block in (attended, widened) * layers:
        x = x + block(LayerNormalization()(x)) if norm_first else LayerNormalization()(x + block(x))
    return x


def _transformer(name: str, rng: np.random.Generator) -> Any:
    """MiniLM-L6 on 128 tokens, or ViT-B/16."""
    import keras

    if name == "minilm":
        given = keras.Input(batch_shape=(1, 128), dtype="int32")
        rows = keras.layers.Embedding(30522, 384)(given) + rng.normal(0, 0.02, (1, 128, 384)).astype(np.float32)
        return keras.Model(given, _encoder(keras.layers.LayerNormalization()(rows), 6, 12, norm_first=False))
    given = keras.Input(batch_shape=(1, 224, 224, 3))
    patches = keras.layers.Reshape((196, 768))(keras.layers.Conv2D(768, 16, strides=16)(given))
    token, places = (rng.normal(0, 0.02, (1, count, 768)).astype(np.float32) for count in (1, 197))
    rows = _encoder(keras.ops.concatenate([token, patches], axis=1) + places, 12, 12, norm_first=True)
    return keras.Model(given, keras.layers.Dense(1000)(keras.layers.LayerNormalization()(rows)[:, 0]))


def export(name: str, quantized: bool, path: Path) -> None:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    if name not in NETWORKS:
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(_transformer(name, rng)).convert())
        return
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
