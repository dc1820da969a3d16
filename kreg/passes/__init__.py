"""Passes from graph to graph, one job each."""
