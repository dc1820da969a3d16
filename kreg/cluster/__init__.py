"""Spreads jobs over Dask distributed workers. docs/cluster.md describes it."""
