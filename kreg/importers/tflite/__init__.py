"""LiteRT (.tflite) models."""
