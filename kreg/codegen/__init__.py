"""Turns a kernel, a problem and a configuration into a plan."""

from kreg.codegen.lowering import lower

__all__ = ["lower"]
