"""TensorFlow and Keras models. `reading` and `variables` run in the TensorFlow process, and the rest need none."""
