"""Importers read a model file into a graph, and never run it."""
