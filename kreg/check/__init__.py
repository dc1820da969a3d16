"""Judges kernels: expected values, error allowances, and checked runs in worker processes."""
