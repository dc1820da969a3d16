"""Turns a kernel, a problem and a configuration into a plan."""

from kreg.codegen.lowering import locate, lower

__all__ = ["locate", "lower"]
