"""Devices, programs, buffers and timing. The only layer that imports pyopencl."""
