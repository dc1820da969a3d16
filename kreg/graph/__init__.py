"""Whole models: building graphs, fusion, buffer reuse, checked runs."""
