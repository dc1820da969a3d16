"""Parses and validates registries, and turns requests into problems."""

from kreg.registry.catalog import Registry
from kreg.registry.entries import Kernel, Op
from kreg.registry.loader import load_registry

__all__ = ["Kernel", "Op", "Registry", "load_registry"]
