"""Capture and the raw-op oracle. The only layer that imports TensorFlow, LiteRT or ONNX."""
