"""Writes a model or an op as a C library that needs only OpenCL. The C itself is in library/."""
