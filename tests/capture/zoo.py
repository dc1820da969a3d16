"""Writes the large models of the slow suite: python tests/capture/zoo.py FOLDER NAME...

The pretrained ones need keras-hub 0.32 with Keras 3.15.1, and download their weights from Hugging Face.
"""

import sys
from pathlib import Path

import numpy as np

PRETRAINED = {
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "vit": "hf://google/vit-base-patch16-224",
    "minilm": "hf://sentence-transformers/all-MiniLM-L6-v2",
}
# The side of the picture for each; these have no trained weights, since Keras keeps them on a host of its own.
APPLICATIONS = {
    "ResNet50V2": 64,
    "MobileNet": 64,
    "MobileNetV2": 64,
    "MobileNetV3Small": 64,
    "EfficientNetB0": 64,
    "InceptionV3": 107,
    "DenseNet121": 64,
    "ConvNeXtTiny": 64,
}


def export_pretrained(name, folder):
    """As a SavedModel, which kreg reads without keras-hub."""
    import keras
    import keras_hub
    import tensorflow as tf
    from sklearn.datasets import load_sample_image

    if name == "minilm":
        model = keras_hub.models.Backbone.from_preset(PRETRAINED[name])
        specs = {key: tf.TensorSpec((None, None), tensor.dtype, key) for key, tensor in model.input.items()}
    else:
        model = keras_hub.models.ImageClassifier.from_preset(PRETRAINED[name])
        specs = tf.TensorSpec((None, 224, 224, 3), "float32", "image")
        photograph = tf.image.resize(load_sample_image("flower.jpg")[None, :, 106:533], (224, 224))
        np.save(folder / f"{name}.npy", np.asarray(model.preprocessor(photograph)))
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda inputs: model(inputs, training=False), input_signature=[specs])
    archive.write_out(str(folder / name), verbose=False)


def save_application(name, folder):
    """Batch norm is calibrated and layer scales are opened up; activations would otherwise decay to nothing."""
    import keras

    from kreg.frameworks.synthetic import picture

    keras.utils.set_random_seed(0)
    shape = (APPLICATIONS[name], APPLICATIONS[name], 3)
    model = getattr(keras.applications, name)(weights=None, input_shape=shape, classes=100)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum, layer.epsilon = 0.0, 1e-2
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(np.full(layer.gamma.shape, 0.5))
    takes_pixels = name.startswith(("MobileNetV3", "EfficientNet", "ConvNeXt"))
    model(
        picture(np.random.default_rng(0), (8, *shape)).astype("float32") * (255 if takes_pixels else 1), training=True
    )
    model.save(folder / f"{name}.keras")


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        (export_pretrained if wanted in PRETRAINED else save_application)(wanted, Path(sys.argv[1]))
