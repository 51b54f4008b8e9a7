"""Kernels that move values: windows, padding, mirroring, transposing and joining."""
