"""Runs a graph in a worker process, and holds its layers to their references and to the framework."""
