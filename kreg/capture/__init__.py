"""Capture runs a model in its framework, to get real tensors for tests and checks."""
