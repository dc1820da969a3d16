"""Loads TensorFlow and Keras files, and runs single ops. It is imported only in the TensorFlow process."""
